"""Histories of jobs that are made up, or replayed from a table, without running any spans."""

from collections import defaultdict

import devtimer
from devtimer._analysis.data import Process
from devtimer._records import OUTSIDE
from devtimer._statistics import Statistics
from devtimer._steps.history import History
from devtimer._steps.step import Step


def finished_step(place, seconds):
    """`seconds` is a dict by path."""
    step = Step(place, 0.0, has_start=True)
    step.place, step.seconds = place, sum(seconds.values())
    step.division.cost = step.division.host = seconds
    return step


def process_of(steps, rank=0, host="node", ends=None, roles=None):
    """`steps` gives a dict of seconds by path for each step. OUTSIDE is one of the paths."""
    history, figures, count = History(), defaultdict(list), 0
    for count, seconds in enumerate(steps, 1):
        history.add(step := finished_step(count, seconds))
        history.note_length(step.seconds)
        for path, each in seconds.items():
            figures[path].append(each)
    process = Process({}, rank, {"host": host}, steps=count + 1, roles=roles or {})
    process.host_only = True
    for path in (path for path in figures if path != OUTSIDE):
        process.rows[path, "cpu"] = row = Statistics()
        row.add(figures[path])
        row.ended = (ends or {}).get(path, 0.0)
    process.step_times, process.history = history.lengths(), history.copy()
    return process


def job(ranks, work, steps=60, meeting="backward", skew=None, history=True):
    """`work(rank, step)` gives seconds by path, in order. The ranks meet at the end of one path."""
    now = [1e9] * ranks
    taken, ends = [[] for _ in now], [{} for _ in now]
    for step in range(steps):
        plans = [work(rank, step) for rank in range(ranks)]
        for path in plans[0]:
            arrivals = [now[rank] + plan[path] for rank, plan in enumerate(plans)]
            for rank, end in enumerate([max(arrivals)] * ranks if path == meeting else arrivals):
                plans[rank][path], now[rank] = end - now[rank], end
                ends[rank][path] = end + (skew[rank] if skew else 0)
        for rank, plan in enumerate(plans):
            taken[rank].append(plan)
    processes = [
        process_of(taken[rank], rank, f"node{rank if skew else 0}", ends[rank])
        for rank in range(ranks)
    ]
    for process in processes if not history else ():
        process.history = None
    return devtimer.Profile(processes)


def equal_ranks(ranks, rng, steps=60, history=True):
    """Clock skew, common drift, fetch times that wander on each rank, and rare noisy spans."""
    meeting = rng.choice(["all_reduce", "backward"])
    memory, jitter = rng.choice([0, 0.5, 0.9, 0.98]), rng.choice([0.01, 0.05, 0.2])
    wander, stalls = rng.choice([0.1, 0.3, 0.6]), rng.choice([0, 0.002, 0.02])
    levels = [rng.gauss(0, 1) for _ in range(ranks)]
    saves = rng.sample(range(steps), rng.choice([0, 2, 5]))

    def work(rank, step):
        levels[rank] = memory * levels[rank] + (1 - memory**2) ** 0.5 * rng.gauss(0, 1)
        drift = 1 + 0.5 * step / steps
        return {
            "data": 0.01 * 2.718 ** (wander * levels[rank]),
            "forward": 0.02 * drift * (1 + jitter * rng.expovariate(1)),
            OUTSIDE: 0.001 + (rng.random() < stalls) * rng.expovariate(10),
            meeting: 0.02 * drift,
        } | ({"checkpoint": rng.lognormvariate(-0.5, 0.8)} if step in saves else {})

    skew = [rng.uniform(-2, 2) for _ in range(ranks)]
    return job(ranks, work, steps, meeting, skew, history)
