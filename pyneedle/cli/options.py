"""The types of options that several commands take."""

from __future__ import annotations

import argparse

from pyneedle.memory.sizes import as_bytes


def size(text: str) -> int:
    try:
        return as_bytes(text, "a size")
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no size such as 200MB or 1.5GiB") from None
