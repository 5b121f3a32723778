"""Lists the public names with their parameters, and the command's flags.

Run it to write public_names.txt afresh, after adding to them.
"""

import argparse
import importlib
import inspect
from pathlib import Path

from pyneedle import cli

PINNED = Path(__file__).with_name("public_names.txt")
PARTS = ("data", "distributed", "dpex", "init", "memory", "nn", "ops", "optim")
MODULES = ["pyneedle", *(f"pyneedle.{name}" for name in PARTS), "needle"]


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


def current():
    """An object that has several names is spelt out under the first."""
    found, first_names = {}, {}
    for module in MODULES:
        names = vars(importlib.import_module(module))
        for name in sorted(names.get("__all__", names)):
            if name.startswith("_") or not is_ours(value := names[name]):
                continue
            path = f"{module}.{name}"
            is_new = first_names.setdefault(id(value), path) == path
            found[path] = parameters(value) if is_new else []
            if not (is_new and inspect.isclass(value)):
                continue
            for base in filter(is_ours, value.__mro__):
                # A public base class has lines of its own.
                if base is value or not any(base is vars(m).get(base.__name__) for m in modules()):
                    for member in sorted(vars(base)):
                        if not member.startswith("_"):
                            found[f"{path}.{member}"] = parameters(getattr(value, member))
    for name, command in cli._COMMANDS.items():
        command.configure(parser := argparse.ArgumentParser())
        for action in parser._actions:
            found |= {f"pyneedle {name} {flag}": [] for flag in action.option_strings}
    return found


def modules():
    return map(importlib.import_module, MODULES)


if __name__ == "__main__":
    lines = ("\t".join([name, *listed]) + "\n" for name, listed in current().items())
    PINNED.write_text("".join(lines))
