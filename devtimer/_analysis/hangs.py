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
_WORDS = {
    "failed": "ended in an error or a signal",
    "finished": "exited",
    "running": "not stalled",
    "missing": "no file here",
}


class RankState(NamedTuple):
    rank: int
    state: State
    stall: Stall | None = None


@dataclass
class Hang:
    ranks: list[RankState]
    culprits: list[RankState]  # empty if the files do not show who is at fault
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
    return process.died or (process.periodic and process.saves_every > 0 and now > promised)


def at_work(processes: list[Process]) -> list[Process]:
    """The ranks that have been seen to work well after the last of the others' stalls began."""
    latest = latest_of_each_rank(processes).values()
    stalls = [each for each in map(standing_stall, latest) if each and not each.is_unclear]
    since = max((stall.began + stall.seconds / 2 for stall in stalls), default=0.0)
    now = max((process.saved_at for process in latest), default=0.0)
    running = [each for each in latest if state_of(each, now).state == "running"]
    return [each for each in running if each.active_at > since or standing_stall(each)]


def state_of(process: Process, now: float) -> RankState:
    if (stall := standing_stall(process)) and not stall.is_unclear:
        if stall.began == process.saved_at:  # `devtimer run` saw it fall silent
            return RankState(process.rank, "dead")
        waits = stall.device_waits or (stall.waiting == "yes" and not stall.device_span)
        return RankState(process.rank, "waiting" if waits else "hung", stall)
    if process.periodic:
        return RankState(process.rank, "dead" if is_silent(process, now) else "running")
    return RankState(process.rank, "failed" if process.cut_short else "finished")


def find(processes: list[Process]) -> Hang | None:
    latest = latest_of_each_rank(processes)
    has_stall = any(s and not s.is_unclear for s in map(standing_stall, latest.values()))
    if has_stall and at_work(processes):
        return None
    has_failed = any(process.cut_short for process in latest.values())
    # A rank is dead if others saved after it should have. If they have ended, only the time shows.
    now = max((process.saved_at for process in latest.values()), default=0.0)
    now = max(now, time.time()) if has_failed and not has_stall else now
    ranks = [state_of(process, now) for process in latest.values()]
    if not (has_stall or (has_failed and any(rank.state == "dead" for rank in ranks))):
        return None
    size = min(_MOST_SIZE, max(process.size for process in latest.values()))
    ranks += [RankState(number, "missing") for number in range(size) if number not in latest]
    culprits, verdict = _judge(ranks, latest)
    at_fault = {each.rank for each in culprits}
    for at, each in enumerate(ranks):
        if culprits and each.stall and each.stall.waiting == "maybe" and each.rank not in at_fault:
            ranks[at] = each._replace(state="waiting")
    sentences = [verdict, *_about_the_others([r for r in ranks if r.rank not in at_fault])]
    for stall in (each.stall for each in culprits[:1] if each.stall):
        if frozen := some(str(worker.pid) for worker in stall.workers if not worker.stack):
            sentences.insert(1, f"Its worker, process {frozen}, is stopped, or cannot run Python.")
    if has_stall:
        stalls = filter(None, map(standing_stall, latest.values()))
        seconds = max(max(now - stall.began, stall.seconds) for stall in stalls)
        sentences.insert(0, f"The job has made no progress for {long_duration(seconds)}.")
    return Hang(ranks, culprits, " ".join(filter(None, sentences)))


def _numbers(ranks: list[RankState], verb: str = "is", plural: str = "are") -> str:
    numbers = some(str(each.rank) for each in ranks)
    return f"Ranks {numbers} {plural}" if ranks[1:] else f"Rank {numbers} {verb}"


def _have(ranks: list[RankState]) -> str:
    return _numbers(ranks, "has", "have")


def place_of(stall: Stall | None) -> str:
    if stall is None:
        return ""
    span = f" in {stall.spans[-1]!r}" if stall.spans else ""
    line = stall.line
    at = f", at {os.path.basename(line.file)}:{line.line} in {line.function}" if line else ""
    return f"{span}{at}" if span else at[1:]


def _groups(ranks: list[RankState], by_step: bool = False) -> list[list[RankState]]:
    """The ranks that stand at the same place, the largest group first."""
    groups = defaultdict(list)
    for each in ranks:
        step = each.stall.step if by_step and each.stall else None
        groups[each.state, place_of(each.stall), step].append(each)
    return sorted(groups.values(), key=len, reverse=True)


def _judge(ranks: list[RankState], latest: dict[int, Process]) -> tuple[list[RankState], str]:
    def in_state(state: State) -> list[RankState]:
        return [each for each in ranks if each.state == state]

    stalled = [(each, each.stall) for each in ranks if each.stall]
    hung = [(each, stall) for each, stall in stalled if each.state == "hung"]
    if exiting := [each for each in in_state("dead") if not latest[each.rank].periodic]:
        return exiting, f"{_numbers(exiting)} stuck in an exit hook or a destructor."
    if dead := in_state("dead"):
        return dead, (
            f"{_numbers(dead)} dead: the saves stopped with no stall and no exit, as when a "
            "process is killed or stopped, or can no longer run Python."
        )
    if on_host := [each for each, stall in hung if not stall.device and stall.waiting == "no"]:
        *others, group = _groups(on_host)
        if others and len(others[-1]) == len(group):  # one may be a wait that was not recognised
            return [], "Ranks stand at different places, and nothing shows which waits for which."
        return group, f"{_numbers(group)} hung{place_of(group[0].stall)}."
    if gone := in_state("failed") or in_state("finished"):
        return gone, f"{_have(gone)} {_WORDS[gone[0].state]}, and the others wait."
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
            f"is{place_of(stall)}."
        )
    if (running := in_state("running")) and in_state("waiting"):
        return running, f"{_have(running)} reported no stall, while others wait."
    if running or in_state("missing"):
        return [], ""
    return _out_of_step([each for each, _ in stalled])


def _out_of_step(ranks: list[RankState]) -> tuple[list[RankState], str]:
    """Every rank waits. If they wait at different places, some have skipped a call."""
    groups = _groups([each._replace(state="waiting") for each in ranks], by_step=True)
    if len(ranks) == 1:
        return [], ""
    if len(groups) == 1:
        return [], "All ranks stand at the same place, so the files do not show a cause."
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
        f"{'wait' if odd[1:] else 'waits'}{place_of(stall)}, in step {stall.step}."
    )


def _lead(one: RankState, other: RankState) -> int:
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


def _about_the_others(ranks: list[RankState]) -> Iterator[str]:
    groups = _groups(ranks)
    for group in groups[:4]:
        first, stall = group[0], group[0].stall
        if stall is None:
            yield f"{_have(group)} {_WORDS[first.state]}."
        else:
            waits = first.state == "waiting"
            device = f"; {stall.about_the_device()}" if stall.device and not waits else ""
            verb = "waiting" if waits else "stalled"
            yield f"{_numbers(group)} {verb}{place_of(stall)}, in step {stall.step}{device}."
    if groups[4:]:
        yield f"{sum(map(len, groups[4:]))} more ranks are elsewhere."
