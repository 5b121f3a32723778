"""Lets Hugging Face's Trainer take `torch_compile_backend="pyneedle"`.

Trainer hands the name to accelerate, which refuses any that is not in an enum of its own, and has
no way to add one. So `import torch` calls this package through an entry point, and the name joins
the enum when accelerate defines it. It imports neither pyneedle nor accelerate.
"""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

_MODULE, _ENUM, _NAME = "accelerate.utils.dataclasses", "DynamoBackend", "PYNEEDLE"


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        # A release without the enum must still import.
        backends = getattr(module, _ENUM, None)
        if isinstance(backends, type) and issubclass(backends, str):
            member = str.__new__(backends, _NAME)
            vars(member).update(_name_=_NAME, _value_=_NAME)
            vars(backends).get("_value2member_map_", {}).setdefault(_NAME, member)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != _MODULE:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


def watch_for_accelerate() -> None:
    sys.meta_path.insert(0, _Finder)
