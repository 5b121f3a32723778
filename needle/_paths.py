"""needle's module paths, as further names for pyneedle's modules."""

import sys
from types import ModuleType

from pyneedle import data, init, ndarray, nn, ops, optim

# Each of needle's packages, and the files in it. All of them name the one module of ours.
_LAYOUT: dict[str, tuple[ModuleType, tuple[str, ...]]] = {
    "backend_ndarray": (ndarray, ("ndarray",)),
    "data": (
        data,
        (
            "data_basic",
            "data_transforms",
            "datasets",
            "datasets.cifar10_dataset",
            "datasets.mnist_dataset",
            "datasets.ndarray_dataset",
            "datasets.ptb_dataset",
        ),
    ),
    "init": (init, ("init_basic", "init_initializers")),
    "nn": (nn, ("nn_basic", "nn_conv", "nn_sequence", "nn_transformer")),
    "ops": (ops, ("ops_logarithmic", "ops_mathematic", "ops_tuple")),
    "optim": (optim, ()),
}


def install() -> None:
    for package, (module, files) in _LAYOUT.items():
        sys.modules[f"needle.{package}"] = module
        for file in files:
            sys.modules[f"needle.{package}.{file}"] = module
            vars(module).setdefault(file.rpartition(".")[2], module)
