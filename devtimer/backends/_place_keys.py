"""Quick functions that tell where an object lives, for `Backend.quick_locate`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

PlaceKey = Callable[[Any], Hashable]

by_type: PlaceKey = type
by_device: PlaceKey = attrgetter("device")
by_queue: PlaceKey = attrgetter("sycl_queue")
by_cupy_memory: PlaceKey = attrgetter("data.device_id")
by_id_attribute: PlaceKey = attrgetter("id")


def by_value(thing: Hashable) -> Hashable:
    return thing


def of_torch(thing: object) -> PlaceKey | None:
    if (torch := sys.modules.get("torch")) is None:
        return None
    if isinstance(thing, torch.Tensor):
        return by_device
    return by_value if isinstance(thing, torch.device) else None
