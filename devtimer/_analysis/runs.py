"""The whole run: which processes stand for the job, and where its time went."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from .._text import duration
from .data import Process, Run, count_of

NEGLIGIBLE = 0.005  # a smaller share would be shown as 0%
_STEPS = "in the steps after the first"


def job_among(processes: list[Process]) -> list[Process]:
    """The processes that take the steps. A launcher takes none, and a worker usually only helps."""
    longest = max(processes, key=_seconds_in_steps, default=None)
    workers_lead = bool(longest and longest.history and longest.is_helper)

    def claim(process: Process) -> tuple[bool, bool, bool]:
        has_figures = bool(process.history or process.rows)
        return bool(process.history), process.is_helper == workers_lead, has_figures

    best = max(map(claim, processes), default=None)
    return [process for process in processes if claim(process) == best]


def _seconds_in_steps(process: Process) -> float:
    return sum(process.history.seconds) if process.history else 0.0


@dataclass
class JobRun:
    """Ranks run side by side, so the lowest stands for all. Its processes' times add up."""

    times: Run
    rank: int
    processes: list[Process]

    def _parts(self) -> dict[str, float]:
        run = self.times
        parts = {"in start-up": run.start_up, "in the first step": run.first_step}
        if not all(each.run and each.run.first_step for each in self.processes):
            parts = {"in start-up and the first step": run.start_up + run.first_step}
        parts |= {_STEPS: run.steps, "between loops": run.between, "after the last step": run.after}
        if not run.start_up + run.first_step + run.steps:
            parts = {}
        return parts | {"in devtimer's own work": run.devtimer}

    def text(self, names_the_rank: bool) -> str:
        count, length = count_of(self.processes), self.times.length
        kind = "workers" if self.processes[0].is_helper else "runs"
        subject = f"The {count} {kind}" if count > 1 else "The run"
        if names_the_rank:
            subject += f" of rank {self.rank}"
        took = "took at least" if any(each.died for each in self.processes) else "took"
        words = f"{subject} {took} {duration(length)}"
        if count > 1:
            words += " in all"
        if self.processes[-1].periodic and not self.processes[-1].died:
            words += " so far"
        parts = [
            f"{duration(seconds)} ({seconds / length:.0%}) {place}"
            for place, seconds in self._parts().items()
            if seconds > NEGLIGIBLE * length or (seconds and place == _STEPS)
        ]
        return f"{words}, with {', '.join(parts)}." if parts else f"{words}."

    def warning(self) -> str:
        """What a reader must know first, if the steps are under half of the run."""
        parts, length = self._parts(), self.times.length
        if not 0 < (steps := parts.pop(_STEPS, 0.0)) < 0.495 * length:  # it rounds to under 50%
            return ""
        place = max(parts, key=parts.__getitem__)
        return (
            f"The steps after the first are only {steps / length:.0%} of the run, which spent "
            f"{parts[place] / length:.0%} {place}."
        )


def run_of(job: list[Process]) -> JobRun | None:
    rank = min((process.rank for process in job), default=0)
    processes = sorted((each for each in job if each.rank == rank), key=lambda each: each.saved_at)
    runs = [astuple(each.run) for each in processes if each.run and each.run.length]
    if not runs or len(runs) < len(processes):
        return None
    return JobRun(Run(*map(sum, zip(*runs, strict=True))), rank, processes)
