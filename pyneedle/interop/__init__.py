"""Exchanging memory with dpctl, dpnp and any library that speaks DLPack."""

from pyneedle.interop.importing import asarray, from_dlpack

__all__ = ["asarray", "from_dlpack"]
