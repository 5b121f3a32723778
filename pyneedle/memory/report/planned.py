"""A planned step as a few lines of text."""

from __future__ import annotations

from pyneedle._core import format_bytes
from pyneedle.memory.trace.file import Result
from pyneedle.memory.trace.findings import counted
from pyneedle.memory.trace.origins import Frame
from pyneedle.memory.trace.plans import PlannedStep, Saving

_PLANS, _SAVINGS = 3, 5


def _row(saving: Saving) -> str:
    split = f"{format_bytes(saving.split_bytes)} in {saving.slices} slices" if saving.slices else ""
    again = format_bytes(saving.recomputed_bytes) if saving.recomputed_bytes else ""
    place = ", ".join(filter(None, (saving.module, str(Frame(saving.file, saving.line, "")))))
    return f"{again:>12} {split:>25}  {place}"


def _savings(step: PlannedStep) -> list[str]:
    if not (savings := step.savings()):
        return ["  Nothing is recomputed or split."]
    totals = {
        "recomputed": sum(each.recomputed_bytes for each in savings),
        "split by rows": sum(each.split_bytes for each in savings),
    }
    done = " and ".join(f"{format_bytes(size)} {how}" for how, size in totals.items() if size)
    rest = len(savings) - _SAVINGS
    return [
        f"  {done}, for about {max(step.extra_work, 0):.0%} more work:",
        f"{'recomputed':>12} {'split':>25}",
        *map(_row, savings[:_SAVINGS]),
        *([f"{'':40}({rest} more)"] if rest > 0 else []),
    ]


def _lines(step: PlannedStep) -> list[str]:
    budget = step.budget_bytes
    bound = "with no budget" if budget is None else f"of a budget of {format_bytes(budget)}"
    roles = ", ".join(f"{format_bytes(size)} {role}" for role, size in step.peak_by_role().items())
    return [
        "",
        f"Plan of {step.name}, run {counted(step.replays, 'time')}: "
        f"{format_bytes(step.step_bytes)} {bound}",
        f"  At its fullest: {roles or 'nothing'}.",
        *_savings(step),
    ]


def summarise(result: Result) -> list[str]:
    lines = [line for step in result.plans[:_PLANS] for line in _lines(step)]
    if rest := result.other_replays + sum(step.replays for step in result.plans[_PLANS:]):
        lines += ["", f"Smaller plans ran {counted(rest, 'time')}."]
    return lines
