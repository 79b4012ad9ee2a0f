"""Which rank a stalled job is waiting for, from each rank's last save."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .._text import long_duration, some
from .data import Process
from .stalls import Stall

State = Literal["running", "hung", "waiting", "dead", "failed", "finished", "missing"]

_MISSED_SAVES, _SLACK = 2, 0.5  # a rank is silent after so many of its gaps, and so many seconds
_MOST_SIZE = 1 << 20


class Rank(NamedTuple):
    rank: int
    state: State
    stall: Stall | None = None


@dataclass
class Hang:
    ranks: list[Rank]
    culprits: list[Rank]  # empty if the files do not show who is at fault
    text: str


def latest_of_each_rank(processes: Iterable[Process]) -> dict[int, Process]:
    """A rank's workers and its earlier attempts say nothing about its state."""
    ordered = sorted(processes, key=lambda each: (not each.is_helper, each.saved_at))
    return dict(sorted({process.rank: process for process in ordered}.items()))


def standing_stall(process: Process) -> Stall | None:
    """A time-out or a signal that ends a stalled process does not count as progress."""
    stall = process.stalls[-1] if process.stalls else None
    if stall is None or not (process.periodic or process.cut_short):
        return None
    is_last_thing = process.cut_short and process.saved_at - stall.began - stall.seconds < 30
    return stall if not stall.is_over or is_last_thing else None


def is_silent(process: Process, now: float) -> bool:
    """Whether a process has missed the saves that it promised."""
    promised = process.saved_at + _MISSED_SAVES * process.saves_every + _SLACK
    return process.periodic and process.saves_every > 0 and now > promised


def state_of(process: Process, now: float) -> Rank:
    if stall := standing_stall(process):
        waits = stall.device_waits or (stall.waiting == "yes" and not stall.device_span)
        return Rank(process.rank, "waiting" if waits else "hung", stall)
    if process.periodic:
        return Rank(process.rank, "dead" if is_silent(process, now) else "running")
    return Rank(process.rank, "failed" if process.cut_short else "finished")


def find(processes: list[Process]) -> Hang | None:
    latest = latest_of_each_rank(processes)
    has_stall = any(map(standing_stall, latest.values()))
    has_failed = any(process.cut_short for process in latest.values())
    # A rank is dead if others saved after it should have. If they have ended, only the time shows.
    now = max((process.saved_at for process in latest.values()), default=0.0)
    now = max(now, time.time()) if has_failed and not has_stall else now
    ranks = [state_of(process, now) for process in latest.values()]
    if not (has_stall or (has_failed and any(rank.state == "dead" for rank in ranks))):
        return None
    size = min(_MOST_SIZE, max(process.size for process in latest.values()))
    ranks += [Rank(number, "missing") for number in range(size) if number not in latest]
    culprits, verdict = _judge(ranks, latest)
    at_fault = {each.rank for each in culprits}
    for at, each in enumerate(ranks):
        if culprits and each.stall and each.stall.waiting == "maybe" and each.rank not in at_fault:
            ranks[at] = each._replace(state="waiting")
    sentences = [verdict, *_about_the_others([r for r in ranks if r.rank not in at_fault])]
    seconds = max((now - rank.stall.began for rank in ranks if rank.stall), default=0.0)
    lead = [f"The job has made no progress for {long_duration(seconds)}."] * has_stall
    return Hang(ranks, culprits, " ".join(filter(None, lead + sentences)))


def _numbers(ranks: list[Rank], verb: str = "is", plural: str = "are") -> str:
    numbers = some(str(each.rank) for each in ranks)
    return f"Ranks {numbers} {plural}" if ranks[1:] else f"Rank {numbers} {verb}"


def _place(stall: Stall | None) -> str:
    if stall is None:
        return ""
    span = f" in {stall.spans[-1]!r}" if stall.spans else ""
    line = stall.line
    at = f", at {os.path.basename(line.file)}:{line.line} in {line.function}" if line else ""
    return f"{span}{at}" if span else at[1:]


def _groups(ranks: list[Rank], by_step: bool = False) -> list[list[Rank]]:
    """The ranks that stand at the same place, the largest group first."""
    groups = defaultdict(list)
    for each in ranks:
        groups[each.state, _place(each.stall), by_step and each.stall and each.stall.step].append(
            each
        )
    return sorted(groups.values(), key=len, reverse=True)


def _judge(ranks: list[Rank], latest: dict[int, Process]) -> tuple[list[Rank], str]:
    def in_state(state: State) -> list[Rank]:
        return [each for each in ranks if each.state == state]

    stalled = [(each, each.stall) for each in ranks if each.stall]
    hung = [(each, stall) for each, stall in stalled if each.state == "hung"]
    if dead := in_state("dead"):
        return dead, (
            f"{_numbers(dead)} dead: after {latest[dead[0].rank].steps} steps the saves stopped, "
            "with no stall and no exit, as when a process is killed or can no longer run Python."
        )
    if on_host := [each for each, stall in hung if not stall.device and stall.waiting == "no"]:
        *others, group = _groups(on_host)
        if others and len(others[-1]) == len(group):  # one may be a wait that was not recognised
            return [], "Ranks stand at different places, and nothing shows which waits for which."
        return group, f"{_numbers(group)} hung{_place(group[0].stall)}."
    if len(stalled) < len(ranks):
        for state, words in ("failed", "ended in an error or a signal"), ("finished", "exited"):
            if gone := in_state(state):  # type: ignore[arg-type]
                return gone, f"{_numbers(gone, 'has', 'have')} {words}, and the others wait."
    # A collective that waits in a span of another name looks like a stuck device, on most ranks.
    on_device = [(each, stall) for each, stall in hung if stall.device]
    spans = defaultdict(list)
    for each, its in on_device:
        spans[its.device_span, its.step].append(each)
    fewest = min(spans.values(), key=len, default=[])
    if fewest and (len(ranks) == 1 or 2 * len(fewest) < len(stalled) + bool(in_state("waiting"))):
        stall = fewest[0].stall
        assert stall is not None
        return fewest, (
            f"{_numbers(fewest)} hung on the device: {stall.about_the_device()}, and the host "
            f"is{_place(stall)}."
        )
    if running := in_state("running"):
        if in_state("waiting"):
            return (
                running,
                f"{_numbers(running, 'has', 'have')} reported no stall, while others wait.",
            )
        return [], ""
    if in_state("missing"):
        return [], ""
    return _out_of_step([each for each, _ in stalled])


def _out_of_step(ranks: list[Rank]) -> tuple[list[Rank], str]:
    """Every rank waits. If they wait at different places, some have skipped a call."""
    groups = _groups([each._replace(state="waiting") for each in ranks], by_step=True)
    if len(groups) == 1:
        return [], "All ranks stand at the same place, so the files do not show a cause." * bool(
            ranks[1:]
        )
    most, odd = groups[0], groups[-1]
    if len(most) == len(odd) and _lead(most[0], odd[0]) > 0:
        most, odd = odd, most
    lead = _lead(odd[0], most[0])
    if len(most) == len(odd) and not lead:
        return [], "The ranks wait at different places, so their collectives do not match."
    cause = (
        "have skipped a collective" if lead > 0 else "be in a collective that the others skipped"
    )
    stall = odd[0].stall
    assert stall is not None
    numbers = {each.rank for each in odd}
    return [each for each in ranks if each.rank in numbers], (
        f"{_numbers(odd, 'seems', 'seem')} to {cause}, and now "
        f"{'wait' if odd[1:] else 'waits'}{_place(stall)}, in step {stall.step}."
    )


def _lead(one: Rank, other: Rank) -> int:
    """Positive if the one is further on: by its step, or else by its line in a common function."""
    assert one.stall is not None and other.stall is not None
    if one.stall.step != other.stall.step:
        return one.stall.step - other.stall.step
    for mine, theirs in zip(one.stall.stack, other.stall.stack, strict=False):
        if (mine.file, mine.function) != (theirs.file, theirs.function):
            break
        if mine.line != theirs.line:
            return mine.line - theirs.line
    return 0


def _about_the_others(ranks: list[Rank]) -> Iterator[str]:
    words = {
        "failed": "ended in an error or a signal",
        "finished": "exited",
        "running": "not stalled",
    }
    groups = _groups(ranks)
    for group in groups[:4]:
        first, stall = group[0], group[0].stall
        if first.state == "missing":
            yield f"{_numbers(group, 'has', 'have')} no file here."
        elif stall is None:
            yield f"{_numbers(group, 'has', 'have')} {words[first.state]}."
        else:
            waits = first.state == "waiting"
            device = f"; {stall.about_the_device()}" * bool(stall.device and not waits)
            verb = "waiting" if waits else "stalled"
            yield f"{_numbers(group)} {verb}{_place(stall)}, in step {stall.step}{device}."
    if groups[4:]:
        yield f"{sum(map(len, groups[4:]))} more ranks are elsewhere."


def past_stalls(processes: list[Process]) -> Iterator[str]:
    """A note on the longest stall after which the job went on."""
    over = [(p.rank, s) for p in processes for s in p.stalls if s is not standing_stall(p)]
    if over:
        rank, stall = max(over, key=lambda each: (each[1].waiting == "no", each[1].seconds))
        yield (
            f"Rank {rank} made no progress for {long_duration(stall.seconds)} in step {stall.step}"
            f"{',' * (not stall.spans)}{_place(stall)}, and then went on."
        )
