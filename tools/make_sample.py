"""Write the Fashion-MNIST sample that ships in the package, from a folder with the full set."""

from __future__ import annotations

import gzip
import struct
import sys
from pathlib import Path

from pyneedle.data import FASHION_MNIST_SAMPLE, read_idx

COUNTS = {"train": 3300, "t10k": 1000}


def main(full_set: Path) -> None:
    for split, count in COUNTS.items():
        for name in (f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"):
            array = read_idx(full_set / name)[:count]
            header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
            packed = gzip.compress(header + array.tobytes(), mtime=0)
            (FASHION_MNIST_SAMPLE / name).write_bytes(packed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
