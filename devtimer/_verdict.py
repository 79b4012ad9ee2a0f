"""The verdicts, which readings, records and saved results all carry."""

from __future__ import annotations

import enum


class Verdict(str, enum.Enum):
    """How far a span's figure can be trusted."""

    OK = "ok"
    UNVERIFIED = "unverified"
    BAD = "bad"
    SKIPPED = "skipped"

    def __str__(self) -> str:
        return self.value
