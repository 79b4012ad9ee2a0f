"""The *board*: memory that a training process shares with one set of a loader's workers.

The training process writes since when it has been waiting for a batch. Each worker keeps its sums
in a slot of its own, so they outlive a worker that is killed. Nobody ever waits for the board.
"""

from __future__ import annotations

import marshal
import math
import os
import struct
import zlib
from multiprocessing import current_process
from multiprocessing.heap import Arena
from typing import Any

_KEY = "devtimer"
_HEAD = struct.Struct("ddq")  # the start of the wait, that of the sums, and the number of workers
_SLOT_HEAD = struct.Struct("II")  # the length of the sums, and their checksum
_SLOT = 16384


def _settings_of(process: object) -> dict[str, Any]:
    """`multiprocessing` takes these along to the child, whatever the start method."""
    settings: dict[str, Any] = vars(process)["_config"]
    return settings


class Board:
    def __init__(self, arena: Any) -> None:
        self._arena, self._memory = arena, arena.buffer

    @classmethod
    def make(cls, workers: int, since: float) -> Board | None:
        """It needs Linux. The workers' sums are to cover the time from `since`."""
        try:
            descriptor = os.memfd_create("devtimer")  # a container's /dev/shm is often full
        except (AttributeError, OSError):
            return None
        try:
            os.ftruncate(descriptor, size := _HEAD.size + workers * _SLOT)
            board = cls(Arena(size, descriptor))
        except OSError:
            os.close(descriptor)
            return None
        _HEAD.pack_into(board._memory, 0, math.inf, since, workers)
        return board

    def give_to(self, process: object) -> None:
        """It is about to start."""
        _settings_of(process)[_KEY] = self._arena

    def close_descriptor(self) -> None:
        """All the workers have started."""
        os.close(self._arena.fd)

    def start_over(self, since: float) -> None:
        struct.pack_into("d", self._memory, struct.calcsize("d"), since)

    @classmethod
    def inherited(cls) -> Board | None:
        """In a worker. Its own children get none."""
        arena = _settings_of(current_process()).pop(_KEY, None)
        return None if arena is None else cls(arena)

    def note_waiting_since(self, moment: float) -> None:
        """Infinity says that it is not waiting."""
        struct.pack_into("d", self._memory, 0, moment)

    def head(self) -> tuple[float, float, int]:
        return _HEAD.unpack_from(self._memory)

    def write(self, worker: int, sums: dict[str, Any]) -> None:
        """Lines are left out until the rest fits."""
        while len(data := marshal.dumps(sums)) > _SLOT - _SLOT_HEAD.size:
            sums["lines"].pop()
        data, at = _SLOT_HEAD.pack(len(data), zlib.crc32(data)) + data, _HEAD.size + worker * _SLOT
        self._memory[at : at + len(data)] = data

    def read(self, worker: int) -> dict[str, Any] | None:
        """None if it has written nothing since the sums began, or is writing just now."""
        at = _HEAD.size + worker * _SLOT
        length, checksum = _SLOT_HEAD.unpack_from(self._memory, at)
        data = self._memory[at + _SLOT_HEAD.size : at + min(_SLOT, _SLOT_HEAD.size + length)]
        sums = marshal.loads(data) if length and zlib.crc32(data) == checksum else {}
        return sums if sums.pop("since", None) == self.head()[1] else None
