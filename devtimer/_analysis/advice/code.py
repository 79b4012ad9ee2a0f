"""Rules on the program's own lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ..._records import NO_SPAN, POLLED
from ..._text import duration, some
from ..samples import COLLECTING, COMPILING, IMPORTING, IN_DEVTIMER, START_UP, SeenAt
from .evidence import (
    Cost,
    Evidence,
    in_words,
    is_a_wait,
    mostly_at,
    top_lines,
    waits_for_the_device,
)

_LEAST_SWITCHED_ON = 0.25  # of the time
_USUAL_IMPORTS = 15.0  # seconds; frameworks take this long to import from a healthy disk
_LEAST_START_UP, _LEAST_START_UP_SHARE = 1.0, 0.1


def _path_of(lines: list[SeenAt]) -> str | None:
    largest = max(lines, key=lambda line: line.seconds).path
    return None if largest in NO_SPAN else largest or None


def syncs(evidence: Evidence) -> Iterator[Cost]:
    """Any one of a step's syncs keeps the host from running ahead, so they are one cause."""
    waits = [
        replace(line, seconds=line.sync)
        for line in evidence.lines
        if line.sync and evidence.subject_of(line.path) not in ("eval", "peers", "checkpoint")
    ]
    if not waits:
        return
    share, lines = sum(line.seconds for line in waits), top_lines(waits)
    facts = (
        f"The host waits for the device for {share:.0%} of {evidence.whole}, at {in_words(lines)}."
    )
    remedy = (
        f"It cannot queue more work meanwhile, so the device is dry for {evidence.dry or 0:.0%}. "
        "Keep results on the device, and read them seldom or a step later."
    )
    yield Cost("sync", share, evidence.bounded(share), facts, remedy, _path_of(waits), lines)


def collector(evidence: Evidence) -> Iterator[Cost]:
    if seen := [line for line in evidence.lines if line.activity == COLLECTING]:
        share, lines = sum(line.seconds for line in seen), top_lines(seen)
        facts = (
            f"Python's garbage collector takes {share:.0%} of {evidence.whole}. "
            f"It runs most at {in_words(lines)}."
        )
        remedy = (
            "Its cost grows with all the objects that are alive. Call gc.freeze() once they are "
            "loaded, and drop any gc.collect() from the loop."
        )
        yield Cost("collector", share, evidence.gain_of(seen), facts, remedy, _path_of(seen), lines)


def compiler(evidence: Evidence) -> Iterator[Cost]:
    if not (seen := [line for line in evidence.lines if line.activity == COMPILING]):
        return
    share, lines = sum(line.seconds for line in seen), top_lines(seen)
    count = max(
        (each.history.compiles for each in evidence.analysis.job if each.history), default=0
    )
    subject = "Compiling after the first step" if evidence.has_steps else "Compiling"
    graphs = f", for {count} new graph{'s' * (count > 1)}" if count else ""
    facts = f"{subject} takes {share:.0%} of {evidence.whole}{graphs}, at {in_words(lines)}."
    remedy = (
        "Pad to a few shapes, and pass changing values as arrays. If the compiles have stopped, "
        "they matter less in a longer run."
    )
    known = [each for process in evidence.analysis.job for each in process.recompiles]
    there = (each for each in known if (each.file, each.line) in [line[:2] for line in lines[:1]])
    if (worst := max(there, key=lambda each: each.seconds, default=None)) and worst.change:
        facts += f" For {worst.function}, {worst.change}."
    elif count:
        facts += " In torch, TORCH_LOGS=recompiles names the shape or the value that changed."
    elif not known:
        remedy = "None was seen to be a recompile, so try the compiler's cache on disk."
    yield Cost("compile", share, evidence.gain_of(seen), facts, remedy, _path_of(seen), lines)


def functions(evidence: Evidence) -> Iterator[Cost]:
    """A function is one cause. The loop's own function does many things, so each line of it is."""
    in_passes = evidence.lines_in("passes")
    passes = [line for line in in_passes if (line.callee or line.innermost) and not is_a_wait(line)]
    others = [line for line in in_passes if line not in passes] + evidence.lines_in("")
    others = [line for line in others if not waits_for_the_device(line)]
    loops = {(line.file, line.function) for line in evidence.lines if _is_in_the_loop(line)}
    groups = defaultdict(list)
    for line in others:
        is_in_loop = line.function == "<module>" or (line.file, line.function) in loops
        work = replace(line, seconds=line.seconds - line.sync, busy=line.busy - line.sync)
        groups[line.file, line.function, is_in_loop and line.line].append(work)
    switched = list(_switches(evidence, passes or others))
    yield from switched or _passes(evidence, passes)
    for (file, function, number), seen in groups.items():
        share, lines = sum(line.seconds for line in seen), top_lines(seen)
        if not lines:
            continue
        facts = f"{in_words(lines)} takes {share:.0%} of {evidence.whole}."
        if file and not number:
            facts = f"{function}() takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
        if any((each.file, each.function) == (file, function) for each in passes) and not number:
            facts += " That is without the model's passes in it."
        remedy = "Make it quicker, or run it less often."
        call = (*lines[0][:2], lines[0].callee)
        if any(call == (e.file, e.line, e.callee) for e in passes) and not _path_of(seen):
            facts = f"Outside the phases, {in_words(lines)} takes {share:.0%} of {evidence.whole}."
            remedy = "Look at what that call does besides them, such as callbacks and logging."
        elif (lines[0].callee, POLLED) in evidence.analysis.table:
            remedy = "The host needs that to launch it. Give each call more work, as lax.scan does."
        yield Cost("code", share, evidence.gain_of(seen), facts, remedy, _path_of(seen), lines)


def _is_in_the_loop(line: SeenAt) -> bool:
    return line.path in ("backward", "optimizer") and line.callee.endswith((".backward", ".step"))


def _passes(evidence: Evidence, seen: list[SeenAt]) -> Iterator[Cost]:
    share, lines = sum(line.seconds - line.sync for line in seen), top_lines(seen)
    if not seen:
        return
    if evidence.is_on_the_host:
        facts = f"The model's own work takes {share:.0%} of {evidence.whole}{mostly_at(lines)}."
        remedy = f"Only a cheaper model or faster hardware helps much. {evidence.about_operators}"
    else:
        facts = f"Launching the model's work takes the host {share:.0%} of {evidence.whole}."
        remedy = (
            "Its kernels are too short to hide that. Larger batches, a fused optimizer, "
            "torch.compile and graphs all launch less."
        )
    gain, path = evidence.gain_of(seen), _path_of(seen)
    yield Cost("code", 0.0, gain, facts, remedy, path, lines, is_the_work=evidence.is_on_the_host)


def _switches(evidence: Evidence, seen: list[SeenAt]) -> Iterator[Cost]:
    """A switch slows these lines by an unknown amount, and may make the host wait at each."""
    load = evidence.load
    names = [name for name, on in load.switches.items() if on >= _LEAST_SWITCHED_ON * load.seconds]
    if names and seen:
        share = sum(line.seconds for line in seen)
        facts = (
            f"A debugging switch is on: {some(names)}. It slows code that takes {share:.0%} of "
            f"{evidence.whole}, though how much of that it causes cannot be seen from here."
        )
        remedy = "Turn it off before you judge those lines."
        yield Cost(
            "code", 0.0, evidence.bounded(share), facts, remedy, _path_of(seen), top_lines(seen)
        )


def start_up(evidence: Evidence) -> Iterator[Cost]:
    """Every job has to import its framework, so only unusually slow imports count."""
    if (run := evidence.analysis.run) is None:
        return
    samples = [each.samples for each in run.processes if each.samples]
    if evidence.has_steps:
        seen = [e for each in samples for e in each.lines_beside_steps if e.path == START_UP]
        seconds = run.times.start_up + max(0.0, run.times.first_step - evidence.step)
    else:
        seen = [e for each in samples for e in each.lines if e.activity == IMPORTING]
        seconds = sum(line.seconds for line in seen)
    imports = sum(line.seconds for line in seen if line.activity == IMPORTING)
    usual, length = min(imports, _USUAL_IMPORTS * len(samples)), run.times.length
    seen = [
        replace(line, seconds=line.seconds / length)
        for line in seen
        if line.activity != IN_DEVTIMER and (line.activity != IMPORTING or imports > usual)
    ]
    if not seen or seconds - usual < max(_LEAST_START_UP, _LEAST_START_UP_SHARE * length):
        return
    lines, gain = top_lines(seen), (seconds - usual) / length
    facts = (
        f"Start-up takes {duration(seconds - usual)} besides {duration(usual)} of ordinary "
        f"imports{mostly_at(lines)}."
    )
    remedy = (
        "Cache what it prepares, if you start the job often. A longer run makes it matter less."
    )
    yield Cost("startup", gain, gain, facts, remedy, None, lines)
