"""The C library's heap, which the whole process shares."""

from __future__ import annotations

import ctypes


def release_free_pages() -> None:
    """By itself, glibc gives back no free page that lies below a live block."""
    ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
