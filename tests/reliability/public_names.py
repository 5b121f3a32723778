"""Lists the names that the docs show, with their parameters, and the command's flags.

Run it to write public_names.txt afresh, after documenting more.
"""

import argparse
import functools
import importlib
import inspect
import re
from pathlib import Path

from pyneedle import CapturedStep, cli, memory
from pyneedle.autograd import Op
from pyneedle.capture import PlanSummary
from pyneedle.memory.report.profile import Profile
from pyneedle.memory.tracer import LiveTrace
from pyneedle.ops import TensorOp, TensorTupleOp

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public_names.txt")
PARTS = ("data", "distributed", "dpex", "init", "memory", "nn", "ops", "optim", "torch_backend")
MODULES = ["pyneedle", *(f"pyneedle.{name}" for name in PARTS), "needle", "needle.backend_ndarray"]
# What calls return. The docs show their members, and do not name their classes.
RESULTS = {"step": CapturedStep, "plan": PlanSummary, "profile()": Profile, "trace()": LiveTrace}
RESULTS |= {"stats()": memory.MemoryStats, "allocations()": memory.Allocation}
RESULTS |= {"findings()": memory.Finding, "exchanges()": memory.Exchange}
ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul", "and", "or", "xor")
OTHERS = "neg abs invert lt le gt ge getitem setitem len iter call float int array dlpack enter"
OPERATORS = {f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r", "i")}
OPERATORS |= {f"__{name}__" for name in OTHERS.split()}


@functools.cache
def words_in_code(is_needles):
    """Those in the code blocks and spans of the pages for users, or of needle's page alone."""
    pages = {ROOT / "README.md", *(ROOT / "docs").glob("*.md")}
    pages -= {ROOT / "docs/architecture.md", ROOT / "docs/kernels.md"}
    texts = [page.read_text() for page in pages if not is_needles or page.name == "needle.md"]
    code = " ".join(each for text in texts for each in re.findall(r"(?s)```.*?```|`[^`]+`", text))
    return {*re.findall(r"\w+", code), *re.findall(r"(?<![\w-])-[-\w]+", code)}


def is_shown(path):
    """The docs write an operator as a symbol, so it counts as shown if its class is."""
    *_, name = (part for part in re.findall(r"[-\w]+", path) if part not in OPERATORS)
    return name in words_in_code(path.startswith("needle."))


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is the extension's, or no function
        return []
    kinds = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "keyword "}
    simple = (int, float, str, tuple, type(None))
    return [
        kinds.get(each.kind.name, "")
        + each.name
        + ("" if each.default is each.empty else "=")
        + (repr(each.default) if isinstance(each.default, simple) else "")
        for each in listed
    ]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").split(".")[0] in ("pyneedle", "needle")


def members(kind):
    """Its attributes, fields and operators, but for those of a base that has lines of its own."""
    if kind is Op:
        return ["gradient_as_tuple"]
    if issubclass(kind, Op) and kind not in (TensorOp, TensorTupleOp):
        return []  # a built-in op promises its constructor, its call and the method above
    own = [
        base
        for base in filter(is_ours, kind.__mro__)
        if base is kind
        or not is_shown(base.__name__)
        or not any(base is vars(m).get(base.__name__) for m in modules())
    ]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names -= {"of"}  # the library's own way to construct it
    return sorted(name for name in names if not name.startswith("_") or name in OPERATORS)


def offered():
    for path, module in zip(MODULES, modules(), strict=True):
        names = vars(module)
        for name in sorted(names.get("__all__", names)):
            is_offered = not name.startswith("_") and ("__all__" in names or is_ours(names[name]))
            if is_offered and is_shown(f"{path}.{name}"):
                yield f"{path}.{name}", names[name]
    yield from RESULTS.items()


def current():
    """An object that has several names is spelt out under the first."""
    found, first_names = {}, {}
    for path, value in offered():
        is_new = first_names.setdefault(id(value), path) == path and is_ours(value)
        found[path] = parameters(value) if is_new and path not in RESULTS else []
        for member in members(value) if is_new and inspect.isclass(value) else ():
            found[f"{path}.{member}"] = parameters(getattr(value, member, None))
    for name, command in cli._COMMANDS.items():
        command.configure(parser := argparse.ArgumentParser())
        for action in parser._actions:
            found |= {f"pyneedle {name} {flag}": [] for flag in action.option_strings}
    return {name: listed for name, listed in found.items() if is_shown(name)}


def modules():
    return map(importlib.import_module, MODULES)


if __name__ == "__main__":
    lines = ("\t".join([name, *listed]) + "\n" for name, listed in current().items())
    PINNED.write_text("".join(lines))
