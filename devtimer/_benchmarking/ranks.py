"""Benchmarks in a job of several ranks, where a function may wait for the other ranks' calls.

The ranks cannot confer about their counts, since often only one of them benchmarks.
"""

from __future__ import annotations

from .._output.launchers import size_of_mpi_world
from .._process.state import state


def count() -> int:
    return max(state.job.size(), size_of_mpi_world() or 1)


def must_agree(local: bool) -> bool:
    """Whether every rank has to make the very same calls."""
    return not local and count() > 1


def refusal(cause: str, fix: str) -> ValueError:
    return ValueError(
        f"{cause}, so a collective would hang this job of {count()} ranks. {fix}, or pass "
        "local=True if what is timed talks to no other rank"
    )


def refuse_random_order(caller: str, local: bool) -> None:
    if must_agree(local):
        cause = f"{caller} calls its functions in another order on each rank"
        raise refusal(cause, "Time each with bench")


def gate_refusal(who: str, ranks: int) -> ValueError:
    return ValueError(
        f"{who} runs in a job of {ranks} ranks. A paired gate gives turns to one process at a "
        "time, so the other ranks would wait for ever. Run it as one process, without a "
        "launcher's variables, or save each side's results and compare the files"
    )
