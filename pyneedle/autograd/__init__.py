"""The tape: values, the nodes that link them, ops, and the backward sweep."""

from pyneedle.autograd.modes import course_mode, is_grad_enabled, no_grad, set_course_mode
from pyneedle.autograd.node import Node
from pyneedle.autograd.op import OUTPUT, Op
from pyneedle.autograd.value import Value

__all__ = [
    "OUTPUT",
    "Node",
    "Op",
    "Value",
    "course_mode",
    "is_grad_enabled",
    "no_grad",
    "set_course_mode",
]
