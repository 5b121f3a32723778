"""Dependencies run one way, in Python and in C++."""

import ast
import graphlib
import re

from support import ROOT

CPP_LAYERS = ("base", "memory", "runtime", "array", "launch", "kernels", "interop", "plan")


def imported_names(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield from ((child.module, alias.name) for alias in child.names)
        elif not (isinstance(child, ast.If) and "TYPE_CHECKING" in ast.dump(child.test)):
            yield from imported_names(child)


def test_no_python_module_imports_itself_by_any_route():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "pyneedle").rglob("*.py")
    }
    needs = {
        module: {
            f"{package}.{name}" if f"{package}.{name}" in files else package
            for package, name in imported_names(ast.parse(path.read_text()))
            if (package, name) != ("pyneedle", "_core")
        }
        for module, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("pyneedle.autograd.node") < order.index("pyneedle.tensor")


def test_each_cpp_folder_includes_only_those_below_it():
    for level, layer in enumerate(CPP_LAYERS):
        sources = "".join(path.read_text() for path in (ROOT / "sycl_src" / layer).rglob("*.?pp"))
        assert (
            {layer} <= set(re.findall(r'#include "(\w+)/', sources)) <= set(CPP_LAYERS[: level + 1])
        )
