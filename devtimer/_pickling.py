"""Pickles that load without devtimer."""

from __future__ import annotations

import operator
from typing import Any


def pickled_as(original: object) -> tuple[Any, ...]:
    """What a wrapper's `__reduce__` returns so that its pickle holds only the original."""
    return operator.itemgetter(0), ((original,),)
