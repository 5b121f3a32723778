"""Layers, with needle's names, weight layouts and initial values."""

from pyneedle.nn.activations import Dropout, Identity, ReLU, Tanh
from pyneedle.nn.containers import Residual, Sequential
from pyneedle.nn.conv import Conv, Conv2d
from pyneedle.nn.linear import Flatten, Linear
from pyneedle.nn.loss import SoftmaxLoss
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.norm import BatchNorm1d, BatchNorm2d
from pyneedle.nn.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d

__all__ = [
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv",
    "Conv2d",
    "Dropout",
    "Flatten",
    "Identity",
    "Linear",
    "MaxPool2d",
    "Module",
    "Parameter",
    "ReLU",
    "Residual",
    "Sequential",
    "SoftmaxLoss",
    "Tanh",
]
