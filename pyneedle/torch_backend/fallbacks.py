"""Tells the user what stays with PyTorch, and why a budget then cannot be promised."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from torch import fx

from pyneedle.errors import CaptureError, FallbackWarning
from pyneedle.memory.trace.origins import Frame, is_plumbing
from pyneedle.torch_backend.options import Options

_told: set[str] = set()


class Fallback(NamedTuple):
    what: str
    why: str
    frame: Frame

    def __str__(self) -> str:
        return f"{self.what} at {self.frame}" + (f" ({self.why})" if self.why else "")


def _error(message: str, frame: Frame) -> CaptureError:
    error = CaptureError(message)
    error.file, error.line = frame.file, frame.line
    return error


def _listed(fallbacks: Sequence[Fallback]) -> str:
    """Each op once, at its first line."""
    first = {each[:2]: each for each in reversed(fallbacks)}
    return "".join(f"\n  {each}" for each in sorted(first.values()))


def report(fallbacks: Sequence[Fallback], options: Options) -> None:
    if not fallbacks:
        return
    listed, frame = _listed(fallbacks), fallbacks[0].frame
    if options.strict:
        raise _error(f"strict is set, and pyneedle would leave these to PyTorch:{listed}", frame)
    if options.memory_budget is not None:
        raise _error(
            "pyneedle cannot promise the memory_budget, since it would leave these to PyTorch, "
            f"whose memory it does not plan:{listed}",
            frame,
        )
    # Dynamo compiles a function again for new shapes, and resets Python's own record of warnings.
    if listed not in _told:
        _told.add(listed)
        message = f"pyneedle leaves these to PyTorch, and runs the rest:{listed}"
        warnings.warn_explicit(message, FallbackWarning, frame.file or "<unknown>", frame.line)


def forget_warnings() -> None:
    _told.clear()


def graph_break(module: fx.GraphModule) -> Fallback | None:
    """While Dynamo compiles `module`: what keeps that from being the whole function."""
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is not None and reason.graph_break:
        frames = [Frame(x.filename, x.lineno, x.name) for x in reason.user_stack]
        why = reason.reason.strip().partition("\n")[0]
        return Fallback("a graph break", why, frames[-1] if frames else Frame("", 0, ""))
    # After a break with no tensor op before it, Dynamo compiles the functions that are called next.
    frame, running = inspect.currentframe(), None
    while frame is not None:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if name == "compile_wrapper" and is_plumbing(file):
            return running
        if not is_plumbing(file):
            place = Frame(file, frame.f_lineno, name)
            running = running or Fallback("a graph break", "this function runs uncompiled", place)
        frame = frame.f_back
    return None


def refuse_budget(cut: Fallback) -> CaptureError:
    return _error(
        f"pyneedle cannot promise the memory_budget across {cut}. A plan spans one graph, and "
        "what lies between two is PyTorch's. Remove the break, or compile a part that has none: "
        "fullgraph=True makes Dynamo explain it.",
        cut.frame,
    )
