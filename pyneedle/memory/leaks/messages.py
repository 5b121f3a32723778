"""The message of a leak: how much, who holds it, the line that keeps it, and the fix."""

from __future__ import annotations

import ast
import dataclasses
import linecache
import re

from pyneedle._core import format_bytes
from pyneedle.memory.trace.findings import HOW_HELD, Finding, counted, printable, quoted
from pyneedle.memory.trace.origins import Frame, Stack

_STORING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_ADVICE = {
    "kept_graph": "Keep .detach() or .item() of the value, or compute it inside no_grad().",
    "container": "Keep .item() or .numpy() in place of the tensor, or bound the container.",
    "view": "Keep .clone() of the view, which copies only what it shows.",
    "cycle": "Break the cycle, for instance with weakref; else only gc.collect() frees this.",
    "export": "Drop that library's array, or give it a copy.",
    "unknown": "Look for a tensor inside an extension's object.",
}
_MAY_BE_SET_UP = (
    "No step ended in this loop, so its repetitions were counted. If this is set-up, it is no "
    "leak: run it before the trace, or call the trace's step() after it."
)


def _stores_into(statement: ast.AST, name: str, as_item: bool) -> bool:
    targets: list[ast.AST] = []
    match statement:
        case ast.Call(func=ast.Attribute(value=value, attr=method)) if method in _STORING_METHODS:
            targets = [value]
        case ast.Assign():
            targets = [t for t in statement.targets if not as_item or isinstance(t, ast.Subscript)]
        case ast.AugAssign():
            targets = [statement.target]
        case ast.AnnAssign() if not as_item:
            targets = [statement.target]
    parts = (part for target in targets for part in ast.walk(target))
    return any(getattr(part, f, None) == name for part in parts for f in ("id", "attr", "value"))


def _storing_line(holder: str, stack: Stack) -> Frame | None:
    """The first statement that stores into `holder`, from a line of `stack` to its block's end."""
    names = re.findall(r"[^\W\d]\w*", holder)
    for frame in stack if names else ():
        try:
            tree = ast.parse("".join(linecache.getlines(frame.file)))
        except (SyntaxError, ValueError):
            continue
        scope: ast.AST = tree
        for node in ast.walk(tree):  # outer ones come first
            if isinstance(node, ast.FunctionDef | ast.For | ast.While) and (
                node.lineno <= frame.line <= (node.end_lineno or 0)
            ):
                scope = node
        lines = [
            node.lineno
            for node in ast.walk(scope)
            if isinstance(node, ast.stmt | ast.Call)
            and (node.end_lineno or 0) >= frame.line
            and _stores_into(node, names[-1], holder.endswith("[*]"))
        ]
        if lines:
            return frame._replace(line=min(lines))
    return None


def describe(draft: Finding, stack: Stack, by_repetition: bool) -> Finding:
    """`draft` with its message, and with the line that keeps what `stack` made."""
    amounts = []
    if draft.blocks:
        amounts.append(f"{format_bytes(draft.bytes)} in {counted(draft.blocks, 'block')}")
    if draft.nodes:
        amounts.append(counted(draft.nodes, "graph node"))
    amount = " and ".join(amounts)
    step = "repetition" if by_repetition else "step"
    if draft.kind != "growth":
        headline = f"Wasted: {amount}."
    elif draft.bytes:
        rate = format_bytes(draft.bytes // draft.steps)
        headline = f"Memory grows by {rate} a {step}: {amount} after {draft.steps:,} {step}s."
    else:
        headline = f"A graph grows: {amount} after {draft.steps:,} {step}s."
    made = Frame(draft.file, draft.line, "")
    lines = [headline, f"held by {HOW_HELD[draft.cause].format(draft.holder)}"]
    lines.append(f"made at {quoted(made)}" if stack else "made before the trace, or outside Python")
    kept = (
        None
        if draft.cause in ("cycle", "export", "unknown")
        else _storing_line(draft.holder, stack)
    )
    if kept is not None:
        draft = dataclasses.replace(draft, kept_at_file=kept.file, kept_at_line=kept.line)
        if kept[:2] != made[:2]:
            lines.append(f"kept at {quoted(kept)}")
    lines.append(_ADVICE[draft.cause])
    if by_repetition and draft.kind == "growth":
        lines.append(_MAY_BE_SET_UP)
    return dataclasses.replace(draft, message=printable("\n  ".join(lines)))
