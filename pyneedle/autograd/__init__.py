"""The tape: values, the nodes that link them, ops, and the backward sweep."""

from pyneedle.autograd.autocasting import autocast, get_autocast_dtype, is_autocast_enabled
from pyneedle.autograd.gradients import grad
from pyneedle.autograd.modes import is_grad_enabled, no_grad
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import OUTPUT, Op
from pyneedle.autograd.value import Value
from pyneedle.runtime.habits import course_mode, set_course_mode

__all__ = [
    "OUTPUT",
    "Node",
    "Op",
    "Value",
    "autocast",
    "course_mode",
    "get_autocast_dtype",
    "grad",
    "is_autocast_enabled",
    "is_grad_enabled",
    "no_grad",
    "set_course_mode",
]
