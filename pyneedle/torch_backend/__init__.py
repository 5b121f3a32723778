"""`torch.compile(fn, backend="pyneedle")`. PyTorch finds this package through an entry point."""

from pyneedle.torch_backend import releases as _releases

_releases.require_supported_torch()

from pyneedle.torch_backend.compiler import backend  # noqa: E402
from pyneedle.torch_backend.planning import plans  # noqa: E402

__all__ = ["backend", "plans"]
