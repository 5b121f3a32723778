"""The releases of PyTorch that the back end works with."""

from __future__ import annotations

from pyneedle.runtime import extras

SUPPORTED = "2.13"
"""It reads parts of Dynamo and FX that change from one release to the next."""


def require_supported_torch() -> None:
    found = str(extras.require("torch", "torch").__version__)
    if not found.startswith(f"{SUPPORTED}."):
        raise ImportError(
            f"pyneedle's back end for torch.compile supports PyTorch {SUPPORTED}, and this is "
            f"{found}. Run `pip install 'torch=={SUPPORTED}.*'`."
        )
