"""Alternatives: other frameworks that may be doing the work which a span was meant to time.

A span that names no device, or only a kind such as "cuda", leaves the framework to devtimer. The
program can put another framework to work at any time, so that choice is looked at again and again.
So is the choice among one framework's devices and queues.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from typing import Any

from .._errors import pass_on_if_from_signal_handler
from .._notices import Notices
from ..backends._selection import Choice, Selector
from .device import Device

_LOOKS_AT_EVERY_SPAN = 64
_LOOK_GAP = 0.02  # seconds; a look costs several spans


def _subject(text: str | None) -> str:
    return "A span that names no device" if text is None else repr(text)


class Alternatives:
    def __init__(
        self, selector: Selector, notices: Notices, open_: Callable[[Choice], tuple[Device, Any]]
    ) -> None:
        self._selector, self._notices, self._open = selector, notices, open_
        self.forget()

    def forget(self) -> None:
        self.has_warned = False
        self._looks = 0
        self._settled: set[Device] = set()

    def look_within(self, text: str | None, device: Device, stream: Any) -> bool:
        """Warn, once, if the chosen framework works elsewhere. Return whether to look again."""
        if device in self._settled:
            return False
        try:
            sign = device.backend.work_elsewhere(stream)
        except Exception as error:  # the selector says so if a private name has gone
            pass_on_if_from_signal_handler(error)
            sign = ""
        if sign is None:
            return True
        self._settled.add(device)
        if sign:
            self._notices.warn(
                RuntimeWarning(
                    f"{_subject(text)} is timed on {device.label}, but {sign}. The spans will "
                    "miss any work there. Name the device with its index, or pass an array."
                )
            )
        return False

    def look(
        self, text: str | None, alternatives: list[Choice], device: Device, stream: Any
    ) -> None:
        """Warn, once, if an other is at work on a queue other than the one being timed."""
        for other in alternatives:
            if not self.has_warned and self._works_elsewhere(other, text is None, device, stream):
                self.has_warned = True
                self._notices.warn(
                    RuntimeWarning(
                        f"{_subject(text)} is timed through {device.name}, but {other.name} is in "
                        "use on another queue, whose work the spans will miss. Pass "
                        f"backend={device.name!r} or backend={other.name!r} to choose."
                    )
                )

    def _works_elsewhere(
        self, alternative: Choice, any_kind: bool, device: Device, stream: Any
    ) -> bool:
        index = self._selector.device_in_use(alternative.adapter)
        if index is None or not self._selector.is_at_work(alternative.adapter):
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

    def until_next_look(self, ask: Callable[[], Hashable]) -> Callable[[], Hashable]:
        """`ask`, made to give None once it is time for a span to look again."""
        self._looks += 1
        due = time.perf_counter() + (_LOOK_GAP if self._looks > _LOOKS_AT_EVERY_SPAN else -1.0)
        return lambda: ask() if time.perf_counter() < due else None
