"""Python's imports follow the layers at the top of docs/architecture.md."""

import ast
import graphlib
import importlib.util

from support import ROOT

PACKAGES = ("pyneedle", "needle", "pytest_pyneedle", "accelerate_pyneedle")
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
} | {"pyneedle._core": ROOT / "pyneedle" / "_core.pyi"}


def documented_levels():
    """Each file or folder of the block's upper half, with its line's height above the bottom."""
    block = (ROOT / "docs" / "architecture.md").read_text().split("```")[1].split("\n---")[0]
    levels = {}
    for level, line in enumerate(reversed(block.strip().splitlines())):
        paths = line.split("  ")[0].split(", ")
        for path in paths:
            whole = path if "/" in path else f"{paths[0].rpartition('/')[0]}/{path}"
            levels[whole.removesuffix(".py").strip("/").replace("/", ".")] = level
    return levels


def is_within(module, layer):
    return f"{module}.".startswith(f"{layer}.")


def imported_names(node, package):
    """Also inside functions, but not those for the type checker alone, which never run."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{source}.{alias.name}" for alias in node.names)
    is_for_checker = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_checker else ast.iter_child_nodes(node):
        yield from imported_names(child, package)


def imports_of(module, source):
    found = set()
    for name in imported_names(ast.parse(source), module.rpartition(".")[0]):
        if name.partition(".")[0] in PACKAGES:
            owner = name.rpartition(".")[0]
            files = name, f"{name}.__init__", owner, f"{owner}.__init__"
            found.add(next(each for each in files if each in FILES))
    return found


def all_imports():
    sources = {module: path for module, path in FILES.items() if path.suffix == ".py"}
    return {module: imports_of(module, path.read_text()) for module, path in sources.items()}


def test_every_way_to_import_is_seen():
    source = """
import os, pyneedle.tensor
from pyneedle import nn, Tensor
from .unary import exp
if TYPE_CHECKING:
    from pyneedle.data import Dataset
else:
    def late():
        from ..ndarray import NDArray
"""
    names = "tensor", "nn.__init__", "__init__", "ops.unary", "ndarray.__init__"
    assert imports_of("pyneedle.ops.shape", source) == {f"pyneedle.{name}" for name in names}


def test_every_module_has_one_layer_and_every_layer_exists():
    layers = documented_levels()
    assert not [name for name in FILES if sum(is_within(name, each) for each in layers) != 1]
    assert not [each for each in layers if not any(is_within(name, each) for name in FILES)]


def test_each_module_imports_only_its_own_layer_and_lower_ones():
    layers = documented_levels()
    level = {name: layers[each] for name in FILES for each in layers if is_within(name, each)}
    upwards = [
        f"{module} imports {needed}"
        for module, needs in all_imports().items()
        for needed in needs
        if level[needed] > level[module]
    ]
    assert not upwards, "\n".join(upwards)


def test_no_python_module_imports_itself_by_any_route():
    needs = {name: needs for name, needs in all_imports().items() if is_within(name, "pyneedle")}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("pyneedle.autograd.node") < order.index("pyneedle.tensor")
