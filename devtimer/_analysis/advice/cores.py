"""Rules for when the lines are innocent: the program lacks a core, or the GIL."""

from __future__ import annotations

from collections.abc import Iterator

from ..data import Process
from ..samples import Load, Loader
from . import loader
from .evidence import Cost, Evidence, in_words, top_lines

_NEARLY_USED_UP = 0.8  # of a quota
_NOTABLE_TENANT = 0.25  # of the busy cores


def too_few_cores(evidence: Evidence) -> Iterator[Cost]:
    wait = loader.wait_in_training(evidence)
    in_workers = wait.share_without_a_core if wait and wait.loader.workers else 0.0
    in_workers *= evidence.is_worthwhile(in_workers)
    if not (evidence.crowding or in_workers):
        return
    victims = {"the program": evidence.crowding, "its awaited workers": in_workers}
    waits = " and ".join(f"{who} for {share:.0%}" for who, share in victims.items() if share)
    cause, remedy = _cause(evidence)
    facts = f"Waiting for a core holds up {waits} of {evidence.whole}, whatever the line. {cause}"
    share = evidence.crowding + in_workers
    yield Cost("cores", share, evidence.bounded(share), facts, remedy)


def _load_of(process: Process) -> Load:
    return (process.samples and process.samples.load) or Load()


def _cores_used_by(process: Process) -> float:
    """With its loaders' workers."""
    load, history = _load_of(process), process.history

    def by_workers(each: Loader) -> float:
        batches = each.taken / process.steps / history.mean if history and history.mean else 0.0
        return batches * each.process / each.made if each.made else 0.0

    own = load.process / load.seconds if load.seconds else 0.0
    return own + sum(by_workers(each) for each in process.loaders if process.steps)


def _cause(evidence: Evidence) -> tuple[str, str]:
    """On the machine of the process that waited the longest."""
    job = evidence.analysis.job
    worst = max(job, key=lambda each: (_load_of(each).waited, _load_of(each).seconds))
    load, host = _load_of(worst), worst.environment.get("host")
    used = sum(_cores_used_by(each) for each in job if each.environment.get("host") == host)
    busy = load.machine / load.seconds if load.seconds else 0.0
    cores = "1 core" if load.cores == 1 else f"{load.cores} cores"
    if 0 < load.quota < load.cores and used >= _NEARLY_USED_UP * load.quota:
        return (
            f"A CPU quota holds the job to {load.quota:g} of its {cores}.",
            "Raise the container's limit, or run no more threads and workers than it allows.",
        )
    if busy - used >= _NOTABLE_TENANT * busy > 0:
        return (
            f"Other processes use {busy - used:.1f} of its {cores}.",
            "See what else runs there, and give the job cores of its own.",
        )
    if 0 < load.cores < load.machine_cores:
        return (
            f"Its affinity allows only {cores}, of the machine's {load.machine_cores}.",
            "Widen that, in taskset, the launcher's binding or the scheduler's request.",
        )
    return (
        f"The job has more threads and workers at work than its {cores}.",
        "Lower OMP_NUM_THREADS or num_workers until they fit, or get more cores.",
    )


def gil_held(evidence: Evidence) -> Iterator[Cost]:
    if share := evidence.gil_wait:
        parts = [each.samples for each in evidence.analysis.job if each.samples]
        lines = top_lines(evidence.as_shares(e for each in parts for e in each.rival_lines))
        at = f", at {in_words(lines)}" if lines else ""
        facts = (
            f"The program waits for the GIL for {share:.0%} of {evidence.whole}, so its own lines "
            f"are innocent. Another thread holds it{at}."
        )
        remedy = "Move that thread's work to a process, or make it do less."
        yield Cost("cores", share, evidence.bounded(share), facts, remedy, None, lines)
