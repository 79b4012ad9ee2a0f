"""Alternatives: other queues, devices and frameworks that may be doing a span's work.

A span that names no stream leaves that choice to devtimer, and it may leave the device and the
framework too. The program can put another to work at any time, even inside the span. So the ends of
such spans look at the choice again and again. Callers are inside the guard.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from .._errors import pass_on_if_from_signal_handler
from .._notices import Notices
from ..backends._registry import overrides
from ..backends._selection import Choice, Selector
from .device import Device
from .lane import Lane

_LOOKS_AT_EVERY_SPAN = 64
_LOOK_GAP = 0.02  # seconds; a look costs several spans
_NOT_LOOKED = (-math.inf, None)


class Schedule:
    """Says when to do again what is too dear for every span."""

    def __init__(self) -> None:
        self._times = 0

    def next_after(self, now: float) -> float:
        self._times += 1
        return now + _LOOK_GAP if self._times > _LOOKS_AT_EVERY_SPAN else -math.inf


class Lookout:
    """Looks for work that the spans of one device string, or of none, miss."""

    def __init__(
        self, alternatives: Alternatives, text: str | None, backend: str | None, choice: Choice
    ) -> None:
        self._alternatives, self._schedule = alternatives, Schedule()
        self._text, self._backend, self._choice = text, backend, choice
        self._any_device = text is None or not (":" in text or text.isdecimal())
        self._any_stream = overrides(choice.adapter, "stream_in_use")
        self._others: list[Choice] = []
        self._awaited: tuple[str, ...] | None = None

    def other_frameworks(self) -> list[Choice]:
        selector, awaited = self._alternatives.selector, self._awaited
        if self._backend is None and (awaited is None or any(m in sys.modules for m in awaited)):
            awaited = selector.awaited_modules(self._text, None)
            self._others = selector.alternatives(self._text, self._choice)
            self._awaited = awaited
        return self._others

    def look(self, lane: Lane, stream: Any, now: float) -> str | None:
        """Why a span that has just ended may have missed its work. `lane.looks` keeps that."""
        alternatives, device, text = self._alternatives, lane.device, self._text
        due, miss = lane.looks.get(self, _NOT_LOOKED)
        if now > due:
            others = self.other_frameworks()
            miss = alternatives.in_another_framework(text, others, device, stream)
            if self._any_device:
                miss = alternatives.on_another_device(text, device, stream) or miss
            lane.looks[self] = (self._schedule.next_after(now), miss)
        if miss is None and self._any_stream:  # a new stream is used in no time, so always ask
            miss = alternatives.on_another_stream(device, stream)
        return miss


def _subject(text: str | None) -> str:
    return "A span that names no device" if text is None else repr(text)


class Alternatives:
    """Each question returns the sign that it has found, and warns of it the first time."""

    def __init__(
        self, selector: Selector, notices: Notices, open_: Callable[[Choice], tuple[Device, Any]]
    ) -> None:
        self.selector, self._notices, self._open = selector, notices, open_
        self._warned: set[object] = set()
        self._settled: set[Device] = set()

    def _warn(self, topic: object, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._notices.warn(RuntimeWarning(message))

    def on_another_stream(self, device: Device, stream: Any) -> str | None:
        try:
            if not device.backend.has_other_streams(stream):
                return None
        except Exception as error:  # the selector says so if a private name has gone
            pass_on_if_from_signal_handler(error)
            return None
        self._warn(
            (device, "stream"),
            f"A span that names no queue times one queue of {device.label}, but the program has "
            "put work on another queue too. Such spans will miss any work there, and are "
            "unverified. Pass the queue, or one of its arrays.",
        )
        return "the span named no queue, and misses any work on the program's other queues"

    def on_another_device(self, text: str | None, device: Device, stream: Any) -> str | None:
        if device in self._settled:
            return None
        try:
            sign = device.backend.work_elsewhere(stream)
        except Exception as error:  # the selector says so if a private name has gone
            pass_on_if_from_signal_handler(error)
            sign = ""
        if sign == "":
            self._settled.add(device)
        if not sign:
            return None
        self._warn(
            (device, "device"),
            f"{_subject(text)} is timed on {device.label}, but {sign}. The spans will miss any "
            "work there, and are unverified. Name the device with its index, or pass an array.",
        )
        return f"the span was timed on {device.label}, but {sign}"

    def in_another_framework(
        self, text: str | None, others: list[Choice], device: Device, stream: Any
    ) -> str | None:
        for other in others:
            if self._works_elsewhere(other, text is None, device, stream):
                sign = f"timed through {device.name}, but {other.name} is in use on another queue"
                self._warn(
                    "framework",
                    f"{_subject(text)} is {sign}. The spans will miss any work there, and are "
                    f"unverified. Choose with backend={device.name!r} or backend={other.name!r}.",
                )
                return f"the span was {sign}"
        return None

    def _works_elsewhere(
        self, alternative: Choice, any_kind: bool, device: Device, stream: Any
    ) -> bool:
        index = self.selector.device_in_use(alternative.adapter)
        if index is None or not self.selector.is_at_work(alternative.adapter):
            return False
        backend = device.backend
        try:
            kind, own_kind = (
                alternative.adapter.kind_of_device(index),
                backend.kind_of_device(backend.index),
            )
            if any_kind or not alternative.adapter.kinds:
                if (
                    kind != own_kind
                ):  # work on the host's cores is no alternative to an accelerator's
                    return any_kind and kind != "cpu"
                alternative = alternative._replace(device=index)
            other, other_stream = self._open(alternative)
            place = (backend.index, backend.native_handle(stream))
            return place[1] is None or place != (
                other.backend.index,
                other.backend.native_handle(other_stream),
            )
        except Exception as error:  # an alternative that fails must not cost this span
            pass_on_if_from_signal_handler(error)
            return False
