"""Layers, with needle's names, weight layouts and initial values."""

from pyneedle.nn.activations import (
    GELU,
    Dropout,
    Identity,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from pyneedle.nn.attention import AttentionLayer, MultiHeadAttention
from pyneedle.nn.containers import Residual, Sequential
from pyneedle.nn.conv import Conv, Conv2d, ConvTranspose2d
from pyneedle.nn.embedding import Embedding
from pyneedle.nn.linear import Flatten, Linear
from pyneedle.nn.loss import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    L1Loss,
    MSELoss,
    SoftmaxLoss,
)
from pyneedle.nn.module import Module, Parameter
from pyneedle.nn.norm import BatchNorm1d, BatchNorm2d, LayerNorm, LayerNorm1d
from pyneedle.nn.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from pyneedle.nn.recurrent import LSTM, RNN, LSTMCell, RNNCell
from pyneedle.nn.transformer import Transformer, TransformerLayer

__all__ = [
    "GELU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool2d",
    "AttentionLayer",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv",
    "Conv2d",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LayerNorm1d",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "MultiHeadAttention",
    "Parameter",
    "RNNCell",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SoftmaxLoss",
    "Tanh",
    "Transformer",
    "TransformerLayer",
]
