"""The rule on loaders: what the awaited batches went to, and whether more workers would help."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..._text import duration
from ..code_lines import CodeLine
from ..samples import Loader
from .evidence import Cost, Evidence, in_words, mostly_at, top_lines

_NOTABLE = 0.25  # of the wait for batches, or of a batch's time
_WORTH_NAMING = 0.1  # of a batch's time
_SPARE_WORKERS = 1.2  # batches vary, and handing them over takes time too
_LEAST_SPEED_UP = 1.25  # that the free cores must allow, if they cannot end the wait
_MOST_WORKERS = 64


class LoaderWait:
    """The wait for one loader's batches, which takes `share` of the step. Times are seconds."""

    def __init__(self, loader: Loader, evidence: Evidence, share: float) -> None:
        self.loader, self._evidence, self._share = loader, evidence, share
        self._batch = loader.seconds / loader.made
        # The first batch of each epoch would have to be made anyway.
        restarting = loader.restart_seconds - loader.restarts * self._batch
        self._restarting = max(0.0, restarting) if loader.restarts else 0.0
        self._awaited = loader.awaited if loader.workers else loader.seconds
        self.explained = self._awaited + self._restarting
        self._seconds = max(self.explained, share * evidence.step * evidence.steps) or 1.0
        no_core = loader.waited / (loader.seconds or 1.0)
        if not loader.workers and evidence.load.ran:  # it waits as the rest of the program does
            no_core = self._computing() * evidence.load.waited / evidence.load.ran
        self._no_core = min(no_core, 1 - self._computing())

    def _computing(self) -> float:
        """The share of the awaited batches' time."""
        loader = self.loader
        seconds = loader.awaited_computing if loader.workers else loader.computing
        share = seconds / self._awaited if self._awaited else 1.0
        with_its_threads = loader.process / (loader.seconds or 1.0)
        return min(1.0, max(share, with_its_threads if with_its_threads > 2 * _NOTABLE else 0.0))

    @property
    def share_without_a_core(self) -> float:
        """The part of the step that goes to waiting for batches whose maker has no core."""
        is_notable = self._no_core >= _NOTABLE
        return is_notable * self._share * self._no_core * self._awaited / self._seconds

    def lines(self) -> list[CodeLine]:
        """The workers', if slow batches caused much of the wait. Their shares divide that part."""
        if self._awaited <= _NOTABLE * self._seconds:
            return []
        sampled = sum(each.seconds for each in self.loader.lines) or 1.0
        scale = self._share * self._awaited / self._seconds / sampled
        return top_lines(replace(each, seconds=each.seconds * scale) for each in self.loader.lines)

    def facts(self, lines: list[CodeLine]) -> Iterator[str]:
        workers, restarting = self.loader.workers, self._restarting / self._seconds
        if restarting > _NOTABLE:
            subject = "Getting under way" if self.loader.is_persistent else "Restarting the workers"
            yield (
                f"{subject} takes {duration(self._restarting / self.loader.restarts)} in each "
                f"epoch, which is {restarting:.0%} of that."
            )
        if self._awaited > _NOTABLE * self._seconds:
            maker = {0: "With no workers, the program", 1: "The only worker"}.get(workers)
            parts = {
                "computing": self._computing(),
                "waiting (as for a disk)": 1 - self._computing() - self._no_core,
                "waiting for a core": self._no_core,
            }
            how = ", ".join(f"{p:.0%} {name}" for name, p in parts.items() if p >= _WORTH_NAMING)
            yield (
                f"{maker or f'Each of {workers} workers'} takes {duration(self._batch)} for a "
                f"batch: {how}."
            )
            if lines:
                yield f"It spends the most time at {in_words(lines)}."
        elif restarting <= _NOTABLE:
            yield "Making the batches explains little of that."
            if lines:
                yield f"The program spends it most at {in_words(lines)}."

    def remedy(self, gain: float) -> str:
        remedies = []
        if self._restarting > _NOTABLE * self._seconds:
            remedies.append(
                "Make the data set quicker to start, or its epochs longer."
                if self.loader.is_persistent
                else "Pass persistent_workers=True, and keep one loader for all epochs."
            )
        if self._awaited > _NOTABLE * self._seconds:
            remedies.append(self._about_more_workers(gain))
        return " ".join(remedies) or "Look at the sampler, and at how many tensors a batch has."

    def _about_more_workers(self, gain: float) -> str:
        """A *pace* is the time from one batch to the next."""
        loader, evidence, load = self.loader, self._evidence, self._evidence.load
        if not (load.seconds and evidence.step and evidence.steps and loader.taken):
            return "More workers may help, if there are free cores."
        if loader.workers and evidence.workers_share(loader) < _NOTABLE:
            return (
                "The workers are mostly idle, so the waits are for rare slow batches or for each "
                "epoch's first. Raise prefetch_factor, or make the epochs longer."
            )
        pace = evidence.step * evidence.steps / loader.taken
        wanted_pace = pace * (1 - gain)
        # The processor time for each batch, of making it and of all else that the program does.
        making = max(loader.computing, loader.process) / loader.made
        using = max(0.0, pace * load.process / load.seconds - (0.0 if loader.workers else making))
        in_use, idle = (making + using) / pace, self._idle_cores()
        cores = min(in_use + idle, load.quota or math.inf)
        possible_pace = (making + using) / cores if making + using else 0.0
        best_pace = max(wanted_pace, possible_pace, self._batch / _MOST_WORKERS)
        needed = self._batch * (1 - self._no_core) / best_pace
        is_capped = possible_pace > wanted_pace
        workers = math.ceil(needed if is_capped else _SPARE_WORKERS * needed)
        if workers <= loader.workers or (is_capped and pace < _LEAST_SPEED_UP * best_pace):
            return (
                "More workers would not help, since the job and any other processes leave "
                f"{max(0.0, cores - in_use):.1f} cores idle. Make that work cheaper, or do it once "
                "beforehand."
            )
        words = f"Try num_workers={workers}"
        if is_capped:
            words += f", the most that the free cores can run, to gain {1 - best_pace / pace:.0%}"
        if loader.is_iterable:
            words += ". Each worker must then read its own part of the data set"
        return f"{words}."

    def _idle_cores(self) -> float:
        """The ranks of a machine must share them."""
        load, job = self._evidence.load, self._evidence.analysis.job
        ranks = max(Counter(each.environment.get("host") for each in job).values())
        return max(0.0, load.cores - load.machine / load.seconds) / ranks


def longest_wait(evidence: Evidence, subject: str, share: float) -> LoaderWait | None:
    waits = [LoaderWait(each, evidence, share) for each in evidence.loaders_in(subject)]
    return max(waits, key=lambda wait: wait.explained, default=None)


def wait_in_training(evidence: Evidence) -> LoaderWait | None:
    return longest_wait(evidence, "data", evidence.cost_of("data")[0])


def loaders(evidence: Evidence) -> Iterator[Cost]:
    share, path = evidence.cost_of("data")
    if path is None:
        return
    wait, seen = wait_in_training(evidence), evidence.lines_in("data")
    gain = min(share - (wait.share_without_a_core if wait else 0.0), evidence.most_gain)
    share, lines = max(share, evidence.host_share_of("data")), top_lines(seen)
    facts = f"Waiting for batches takes {share:.0%} of {evidence.whole}"
    if wait is None:
        remedy = "Make the batches ahead, in other processes, or make each cheaper."
        yield Cost("loader", share, gain, f"{facts}{mostly_at(lines)}.", remedy, path, lines)
        return
    lines = wait.lines() or lines
    facts = " ".join([f"{facts}.", *wait.facts(lines)])
    yield Cost("loader", share, gain, facts, wait.remedy(gain), path, lines)
    if (busy := evidence.workers_share(wait.loader)) and not evidence.is_worthwhile(gain):
        facts = f"The loader keeps each of its workers busy for {busy:.0%} of the step."
        yield Cost("loader", busy, 0.0, facts, "")
