"""The memory that crossed to or from other libraries during a trace, by line."""

from __future__ import annotations

import collections
import dataclasses

from pyneedle._core import Device, format_bytes
from pyneedle.interop import ledger
from pyneedle.memory.trace.findings import Count, counted
from pyneedle.memory.trace.origins import Frame, user_stack, users_frame

_Place = tuple[str, str, Frame]


@dataclasses.dataclass(frozen=True)
class Exchange:
    """What one line shared in one direction. Imported bytes are no part of `live_bytes`."""

    direction: str
    """Either "imported" or "exported"."""
    protocol: str
    file: str
    line: Count
    count: Count
    bytes: Count
    held_bytes: Count
    """Those that are still shared at the end."""

    def __str__(self) -> str:
        return (
            f"{format_bytes(self.bytes)} {self.direction} in {counted(self.count, 'array')} "
            f"through {self.protocol} at {Frame(self.file, self.line, '')}; "
            f"{format_bytes(self.held_bytes)} still shared"
        )


def _place(entry: ledger.Entry) -> _Place:
    return entry.direction, entry.protocol, users_frame(user_stack(entry.stack))


class Tally:
    """Starts with what is shared already."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._counts: collections.Counter[_Place] = collections.Counter()
        self._bytes: collections.Counter[_Place] = collections.Counter()
        for entry in ledger.still_held():
            self.add(entry)

    def add(self, entry: ledger.Entry) -> None:
        if entry.device is self._device:
            place = _place(entry)
            self._counts[place] += 1
            self._bytes[place] += entry.bytes

    def exchanges(self) -> list[Exchange]:
        """Largest first."""
        held: collections.Counter[_Place] = collections.Counter()
        for entry in ledger.still_held():
            if entry.device is self._device:
                held[_place(entry)] += entry.bytes
        return [
            Exchange(*place[:2], *place[2][:2], self._counts[place], size, held[place])
            for place, size in self._bytes.most_common()
        ]


def borrowers(device: Device) -> dict[int, str]:
    """For the id of each block that another library holds, words that say so."""
    return {
        entry.block: f"another library, since its export through {entry.protocol} at "
        f"{_place(entry)[2]}"
        for entry in ledger.still_held()
        if entry.device is device and entry.direction == ledger.EXPORTED
    }
