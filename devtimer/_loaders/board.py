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
_HEAD = struct.Struct("ddq")  # the start of the wait, the first start of such workers, their number
_SLOT_HEAD = struct.Struct("II")  # the length of the sums, and their checksum
_SLOT = 16384


def _inheritance() -> dict[str, Any]:
    """`multiprocessing` copies this to each child, whatever the start method."""
    settings: dict[str, Any] = vars(current_process())["_config"]
    return settings


class Board:
    def __init__(self, arena: Any) -> None:
        self._arena, self._memory = arena, arena.buffer

    @classmethod
    def offer(cls, workers: int, first_start: float) -> Board | None:
        """Make one for the processes that start before `stop_offering`. It needs Linux."""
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
        _HEAD.pack_into(board._memory, 0, math.inf, first_start, workers)
        _inheritance()[_KEY] = board._arena
        return board

    def stop_offering(self) -> None:
        _inheritance().pop(_KEY, None)
        os.close(self._arena.fd)

    @classmethod
    def inherited(cls) -> Board | None:
        """In a worker. Its own children get none."""
        arena = _inheritance().pop(_KEY, None)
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
        """None if it has written nothing, or is writing just now."""
        at = _HEAD.size + worker * _SLOT
        length, checksum = _SLOT_HEAD.unpack_from(self._memory, at)
        data = self._memory[at + _SLOT_HEAD.size : at + min(_SLOT, _SLOT_HEAD.size + length)]
        return marshal.loads(data) if length and zlib.crc32(data) == checksum else None
