"""The C++ sources include one another in the order that docs/architecture.md gives."""

import graphlib
import re

from support import ROOT

SOURCES = ROOT / "sycl_src"


def documented_layers():
    """From the top down."""
    diagram = (ROOT / "docs/architecture.md").read_text().split("```")[1]
    return re.findall(r"^sycl_src/(\w+)", diagram, re.MULTILINE)


def folders_in(parent):
    return {path.name for path in parent.iterdir() if path.is_dir()}


def includes_in(folder):
    """Pairs of a source and a header of ours that it names, both relative to sycl_src."""
    return [
        (str(path.relative_to(SOURCES)), header)
        for path in (SOURCES / folder).rglob("*.?pp")
        for header in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.MULTILINE)
    ]


def test_the_documented_layers_are_the_folders():
    assert sorted(documented_layers()) == sorted(folders_in(SOURCES))


def test_each_layer_includes_only_itself_and_those_below_it():
    layers = documented_layers()
    upward = [
        (source, header)
        for level, layer in enumerate(layers)
        for source, header in includes_in(layer)
        if header.split("/")[0] not in layers[level:] or ".." in header
    ]
    assert layers and not upward


def test_the_planner_includes_no_kernel():
    includes = includes_in("plan")
    assert includes
    assert not [(source, header) for source, header in includes if header.startswith("kernels/")]


def test_the_cuda_adapter_is_reached_only_through_sycl():
    users = {
        source.split("/")[0]
        for layer in folders_in(SOURCES)
        for source, header in includes_in(layer)
        if header.startswith("cuda_adapter/")
    }
    assert users == {"cuda_adapter"}


def test_kernel_families_include_one_another_one_way():
    assert not list(SOURCES.glob("kernels/*.?pp")), "a kernel belongs in its family's folder"
    needs = {
        family: {
            header.split("/")[1]
            for _, header in includes_in(f"kernels/{family}")
            if header.startswith("kernels/")
        }
        - {family}
        for family in folders_in(SOURCES / "kernels")
    }
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which names the cycle
    assert not needs["common"] and "gemm" in needs["conv"]
