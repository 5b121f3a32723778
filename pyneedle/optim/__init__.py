"""Optimisers, whose step is one fused kernel over many tensors; clipping, scaling, schedules."""

from pyneedle.optim import lr_scheduler
from pyneedle.optim.adam import Adam, AdamW
from pyneedle.optim.clipping import clip_grad_norm
from pyneedle.optim.lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    StepLR,
)
from pyneedle.optim.optimizer import Optimizer
from pyneedle.optim.scaler import GradScaler
from pyneedle.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "ExponentialLR",
    "GradScaler",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "Optimizer",
    "StepLR",
    "clip_grad_norm",
    "lr_scheduler",
]
