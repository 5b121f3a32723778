"""Optimisers. Each step is one fused kernel over many tensors, in place."""

from pyneedle.optim.adam import Adam
from pyneedle.optim.optimizer import Optimizer
from pyneedle.optim.sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer"]
