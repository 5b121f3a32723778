"""A model's folder, whose weights may be split over several files that an index lists."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

# In order of preference, where a folder has the weights in both formats.
_PATTERNS = ("*.safetensors.index.json", "*.safetensors", "*.bin.index.json", "pytorch_model.bin")


def weights_in(folder: Path) -> Path:
    """The folder's index, or its one file of weights."""
    for pattern in _PATTERNS:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) > 1 or (found and re.search(r"-\d+-of-0*(?!1\b)[1-9]", found[0].name)):
            names = ", ".join(path.name for path in found[:8])
            raise ValueError(f"no one file in it holds or lists all the weights: it has {names}")
        if found:
            return found[0]
    raise ValueError(f"it has no file named like {', '.join(_PATTERNS)}")


def read_shards(index: Path, read: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """Every tensor that the index lists, from the file that it names."""
    try:
        places = json.loads(index.read_bytes())["weight_map"]
        files = dict.fromkeys(places.values())
    except ValueError as error:
        raise ValueError(f"it is no JSON: {error}") from None
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError('it is no index: a JSON object with a "weight_map"') from None
    for name in files:
        if not isinstance(name, str) or Path(name).name != name:
            raise ValueError(f"it lists {name!r}, which is no name of a file beside it")
        if not (index.parent / name).is_file():
            raise ValueError(f"its shard {name} is missing")
    shards = {name: read(index.parent / name) for name in files}
    for tensor, name in places.items():
        if tensor not in shards[name]:
            raise ValueError(f"it lists tensor {tensor!r} in {name}, which does not hold it")
    state = {tensor: shards[name][tensor] for tensor, name in places.items()}
    return state | {
        key: shard[key] for shard in shards.values() for key in shard if key not in state
    }
