"""Decides which of the rivals at one point of a sweep give the right answer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._errors import describe, pass_on_if_from_signal_handler
from . import answers
from .inputs import copied

Check = bool | Callable[[Any, Any], object]

_FILLER = 113  # every dtype can hold it


class Answer(NamedTuple):
    """What one call did."""

    returned: Any
    changed: dict[int, Any]  # the inputs that it wrote to, by their places
    is_status: bool  # it returned only None, 0 or a truth value
    # While these live, an allocator cannot hand a right answer to a rival that writes nothing.
    arrays: list[Any]


class CheckResult(NamedTuple):
    wrong: dict[str, str]  # the cause for each rival
    notes: list[str]
    is_checked: bool = True  # the reference gave an answer that the others could be held to
    is_disputed: bool = False  # it is not known who is right


def _one_or_all(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else parts


class AnswerCheck:
    def __init__(self, inputs: list[Any], check: Check, tolerance: answers.Tolerance) -> None:
        self._inputs, self._check, self._tolerance = inputs, check, tolerance
        self._before = list(map(answers.snapshot, inputs))

    def _keep(self, value: Any) -> Any:
        """A copy that later calls cannot change. A function given as `check` gets real arrays."""
        if callable(self._check):
            return copied(value)
        return answers.snapshot(value) if self._check else None

    def answer(self, returned: Any, inputs: list[Any]) -> Answer:
        """`inputs` are the copies that the call was given, as it left them."""
        changed = {
            place: self._keep(now)
            for place, (was, now) in enumerate(zip(self._before, inputs, strict=True))
            if answers.difference(was, answers.snapshot(now), answers.EXACT)
        }
        is_status = returned is None or (isinstance(returned, int) and returned in (0, True))
        arrays = list(answers.arrays_in(returned)) if self._check else []
        return Answer(self._keep(returned), changed, is_status, arrays)

    def _value(self, answer: Answer) -> Any:
        is_written = answer.is_status and answer.changed
        return _one_or_all([*answer.changed.values()]) if is_written else answer.returned

    def _possible_values(self, expected: Answer, got: Answer) -> list[Any]:
        """What a rival may have meant as its answer. It may use other inputs as scratch space."""
        if expected.is_status and expected.changed and got.is_status:
            written = [
                got.changed[place] if place in got.changed else self._keep(self._inputs[place])
                for place in expected.changed
            ]
            return [_one_or_all(written)]
        if got.is_status and got.changed and (got.returned is None or expected.arrays):
            return [self._value(got), *(got.changed.values() if len(got.changed) > 1 else ())]
        return [got.returned]

    def _difference(self, expected: Answer, got: Answer) -> str | None:
        compare = functools.partial(self._compare, self._value(expected))
        causes = list(map(compare, self._possible_values(expected, got)))
        return causes[0] if all(causes) else None

    def _compare(self, expected: Any, got: Any) -> str | None:
        if not callable(self._check):
            floor = answers.precision_of(self._inputs)
            return answers.difference(expected, got, self._tolerance, floor)
        try:
            verdict: Any = self._check(expected, got)
            verdict = verdict.all() if answers.is_array(verdict) else verdict
            return None if verdict is None or verdict else "check= returned False"
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            return f"check= raised {describe(error)[:200]}"

    def _is_comparable(self, answer: Answer) -> bool:
        return callable(self._check) or answers.is_comparable(self._value(answer))

    def _agreeing(self, answer: Answer, others: Iterable[Answer]) -> int:
        return sum(not self._difference(answer, other) for other in others)

    def run(
        self,
        found: dict[str, Answer],
        reference: str,
        is_named: bool,
        again: Callable[[str], Answer],
    ) -> CheckResult:
        """`found` lacks the rivals that failed. `again` calls a rival once more."""
        has_failed, notes = reference not in found, []
        if has_failed:
            candidates = [rival for rival in found if self._is_comparable(found[rival])] or [*found]
            reference = max(candidates, key=lambda r: self._agreeing(found[r], found.values()))
            notes.append(f"the reference failed, so {reference!r} stood in for it")
        expected = found[reference]
        if len(found) == 1:
            return CheckResult({}, notes, self._is_comparable(expected))
        if not self._is_comparable(expected):
            notes.append(f"{reference!r} returns nothing to compare, so no answer was checked")
            return CheckResult({}, notes, is_checked=False)
        for kind in () if callable(self._check) else answers.opaque_kinds(self._value(expected)):
            notes.append(f"a {kind} in the answer was not checked; pass a function as check=")
        if (alone := self._without_shared_outputs(found, reference, again)) is None:
            notes.append(
                "rivals return the very same array, so one that wrote nothing would pass for "
                "right; make that array in setup"
            )
        found = found | (alone or {})
        wrong = {
            rival: f"its answer is not that of {reference!r}: {cause}"
            for rival, got in found.items()
            if rival != reference and (cause := self._difference(expected, got))
        }
        against, in_favour = [found[rival] for rival in wrong], len(found) - len(wrong)
        if wrong and self._difference(expected, again(reference)):
            wrong = {}
            dispute = f"{reference!r} does not repeat its own answer; seed it, or pass check=False"
        elif has_failed and len(against) >= in_favour:
            wrong, dispute = {}, "the others disagree, and none has a majority"
        elif not is_named and any(self._agreeing(each, against) > in_favour for each in against):
            dispute = f"most rivals agree against {reference!r}; say which is right with reference="
        else:
            return CheckResult(wrong, notes)
        return CheckResult(wrong, [*notes, dispute], is_checked=False, is_disputed=True)

    def _without_shared_outputs(
        self, found: dict[str, Answer], reference: str, again: Callable[[str], Answer]
    ) -> dict[str, Answer] | None:
        """New answers from the rivals that return the reference's own buffer, which would still
        hold its answer. The buffer is overwritten before each call. None if that does not work.
        """
        own = {id(each): each for each in found[reference].arrays}
        sharing = [rival for rival, got in found.items() if own.keys() & set(map(id, got.arrays))]
        if len(sharing) < 2:
            return {}
        buffers, fresh = list(own.values()), {}
        saved = copied(buffers)
        try:
            try:
                for rival in sharing:
                    for buffer in buffers:
                        buffer[...] = _FILLER
                    fresh[rival] = again(rival)
            finally:
                for buffer, values in zip(buffers, saved, strict=True):
                    buffer[...] = values
        except Exception as error:  # such as an array that cannot be written
            pass_on_if_from_signal_handler(error)
            return None
        return None if self._difference(found[reference], fresh.pop(reference)) else fresh
