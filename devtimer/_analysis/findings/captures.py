"""What the report says of `--kernels`: where the trace is, and what taking it cost."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median, quantiles

from ..._text import duration, some
from ..analysis import Analysis
from ..kernels import Capture

_FEWEST_STEPS = 5
_NOTABLE = 1.05


def captures(analysis: Analysis) -> Iterator[str]:
    found = [each.capture for each in analysis.job if each.capture]
    for fault in dict.fromkeys(each.fault for each in found if each.fault):
        yield f"--kernels has no trace: {fault}."
    if taken := [each for each in found if each.during and each.before]:
        during, before = median(taken[0].during), median(taken[0].before) or 1.0
        files = some(each.file for each in taken if each.file and not each.fault)
        count = len(taken[0].during)
        yield (
            f"--kernels profiled {count} step{'s' * (count > 1)} after one to warm up, and the "
            f"other figures leave them out. A profiled step took {duration(during)}, "
            f"{during / before:.2f}x as long as those before. "
            f"{_afterwards(taken[0])}{f' The trace is {files}' if files else ''}"
        )


def _afterwards(capture: Capture) -> str:
    if min(len(capture.before), len(capture.after)) < _FEWEST_STEPS:
        return "Too few steps show whether the job stayed slower."
    (_, before, slow), (quick, after, _) = map(quantiles, (capture.before, capture.after))
    words = f"Later steps took {after / (before or 1.0):.2f}x as long, so"
    if after <= _NOTABLE * before:
        return f"{words} the job did not stay slower."
    if quick > slow:
        return f"{words} the job stayed slower, unless something else changed then."
    return f"{words} it may have stayed slower, but the steps vary by as much."
