"""The report accounts for the whole run, and every share says what it is of."""

import dataclasses
import io
import json
import re

import pytest
from jobs import OUTSIDE, job, process_of

from devtimer import Profile
from devtimer._analysis.analysis import Analysis
from devtimer._analysis.data import Clock, Process, Run
from devtimer._analysis.samples import Samples, Seen
from devtimer._cli import main
from devtimer._statistics import Statistics


def printed(processes, format="table"):
    Profile(processes).report(text := io.StringIO(), format=format)
    return text.getvalue()


def words(*processes):
    return " ".join(printed(list(processes)).split())


def document(*processes):
    return json.loads(printed(list(processes), "json"))


def stepping(count=100, step=0.05, rank=0, helper=False, **parts):
    process = process_of(({"work": step} for _ in range(count)), rank)
    process.run = Run(count * step + sum(parts.values()), steps=count * step, **parts)
    process.is_helper = helper
    return process


def stepless(length, rows, **fields):
    """`rows` maps a path, or a path and a device, to its spans' seconds."""
    process = Process({}, run=length and Run(length, after=length), **fields)
    for key, seconds in rows.items():
        process.rows[(key, "cpu") if isinstance(key, str) else key] = row = Statistics()
        row.add(seconds)
    return process


@pytest.mark.parametrize("format", ["table", "markdown", "html", "top"])
def test_every_format_says_where_the_run_went(format, tmp_path, capsys):
    process = stepping(start_up=2, first_step=1, between=0.5, after=1.3, devtimer=0.2)
    if format == "top":
        Profile([process]).save(tmp_path / "run.json")
        assert main(["top", "--once", str(tmp_path)]) == 0
    text = capsys.readouterr().out if format == "top" else printed([process], format)
    assert (
        "The run took 10.0 s, with 2.00 s (20%) in start-up, 1.00 s (10%) in the first step, "
        "5.00 s (50%) in the steps after the first, 500 ms (5%) between loops, 1.30 s (13%) after "
        "the last step, 200 ms (2%) in devtimer's own work."
    ) in " ".join(text.replace("&#x27;", "'").split())


def test_json_has_the_run_or_null():
    process = stepping(start_up=2.0, devtimer=0.1)
    assert document(process)["run"] == vars(process.run) | {"rank": 0, "processes": 1}
    process.run = None
    assert (document(process)["run"], "The run" in words(process)) == (None, False)


def test_negligible_parts_are_left_out_and_an_unknown_start_is_said():
    assert (
        "The run took 6.02 s, with 1.00 s (17%) in start-up and the first step, 5.00 s (83%) in "
        "the steps after the first. On cpu"
    ) in words(stepping(start_up=1, after=0.01, devtimer=0.01))


def test_the_headline_says_when_the_steps_are_a_small_part():
    found = Profile([stepping(50, 0.01, first_step=3.0)]).diagnosis()
    assert found.text.startswith(
        "The steps after the first are only 14% of the run, which spent 86% in the first step."
    )
    assert "only" not in Profile([stepping(first_step=3.0)]).diagnosis().text


def test_a_worker_is_not_taken_for_the_job_unless_only_workers_have_steps():
    workers = [stepping(900, 0.001, helper=True, start_up=9.1) for _ in range(2)]
    found = document(*workers, stepping(start_up=1))
    assert (found["run"]["length"], found["diagnosis"]["step"]) == pytest.approx((6, 0.05))
    assert "101 steps" in words(*workers, stepping(start_up=1))
    assert "The 2 workers took 20.0 s in all" in words(stepless(11, {"launch": [10.5]}), *workers)


def test_ranks_do_not_add_up_and_attempts_do():
    first, second = stepping(start_up=1), stepping(start_up=2, first_step=1)
    second.periodic, second.saved_at = True, 1e9
    others = [stepping(rank=1, start_up=5), stepless(99, {})]
    assert "The run of rank 0 took 6.00 s, with" in words(*others, first)
    assert (
        "The 2 runs of rank 0 took 14.0 s in all so far, with 4.00 s (29%) in start-up and the "
        "first step, 10.0 s (71%) in the steps"
    ) in words(second, *others, first)


def test_without_steps_a_loader_is_not_blamed_for_the_whole():
    process = stepless(3.0, {"data": [0.0006] * 100}, host_only=True)
    assert Profile([process]).diagnosis().path is None
    assert "The largest part of the run, 98%, is outside any span." in words(process)
    assert re.search(r"shares are of the run .* 2% - \(outside any span\) 98%", words(process))
    process.run = None
    assert "'data' takes the most, 100% of the time in spans." in words(process)


def test_devtimers_own_time_is_not_outside_any_span():
    process = stepless(0, {"forward": [0.001] * 360}, host_only=True)
    process.run = Run(1.0, after=0.37, devtimer=0.63)
    assert "'forward' takes the most, 36% of the run." in words(process)
    assert "(outside any span) 1%" in words(process)


def test_spans_that_overlap_are_not_said_to_be_shares_of_the_run():
    text = words(stepless(1.0, {"decode": [0.75] * 4, "write": [1.0]}, host_only=True))
    assert "'decode' takes the most, 75% of the time in spans." in text
    assert OUTSIDE not in text


def on_a_device(length):
    clock = Clock("sim:0", "sim", True, None, {}, 1e-9, covered=0.5, busy=0.5, caught_up=0)
    return stepless(length, {("solve", "sim:0"): [0.05] * 10}, clocks=[clock])


def test_a_device_that_worked_for_a_tenth_of_the_run_does_not_limit_it():
    found = Profile([on_a_device(5.0)]).diagnosis()
    assert (found.limit, "queued for at least 10% of the run" in found.text) == (None, True)
    for length in 0.55, None:
        found = Profile([on_a_device(length)]).diagnosis()
        assert found.limit == "device"
        assert "100% of the time from its first span to its last" in found.text


@pytest.mark.parametrize("length, limit", [(1.0, "device"), (10.0, None)])
def test_nor_does_one_that_the_monitor_watched_for_a_tenth(length, limit):
    samples = Samples(400, 1 / 400, by_path={OUTSIDE: Seen(1.0, 0.01, 0.99)})
    found = Profile([stepless(length, {}, samples=samples)]).diagnosis()
    assert found.limit == limit
    assert ("of the 10% of the run that it watched" in found.text) == (limit is None)


@pytest.mark.parametrize(
    "step, sentence",
    [
        (
            {"timestep": 0.02, "timestep/rhs": 0.015, "timestep/poisson": 0.015},
            " 'timestep' takes the most, 100% of the step, or 40% without the spans inside it.",
        ),
        (
            {"data": 0.04, "net": 0.0, "net/a": 0.03, "net/b": 0.03},
            " If no span counts those inside it, 'data' takes the most, 40% of the step.",
        ),
        ({"net": 0.01, "net/a": 0.09}, " on average. 'net/a' takes the most, 90% of the step."),
    ],
)
def test_the_headline_gives_the_tables_figure(step, sentence):
    profile = Profile([process_of(dict(step) for _ in range(30))])
    found = profile.diagnosis()
    share = next(row["share"] for row in profile.rows() if row["path"] == found.path)
    assert found.text.endswith(sentence)
    assert f"the most, {share:.0%}" in sentence


def test_without_steps_the_headline_says_when_it_passes_over_a_slow_first_call():
    process = stepless(1.25, {"product": [0.02] * 10, "sum": [1.0] + [0.001] * 9})
    assert "Apart from slow first calls, 'product' takes the most, 16% of the run." in words(
        process
    )


def test_steps_of_another_kind_get_a_note_and_are_not_in_the_heading():
    process = stepping()
    process.steps, process.other_steps = 1501, {"evaluation": 500, "loader": 900}
    assert "101 steps, median" in words(process)
    assert "and shares: 500 of evaluation, 900 that a loader ended." in words(process)


@pytest.mark.parametrize("weight", [0.8, 1.3])
def test_a_samples_costs_need_not_add_up_to_the_steps(weight, tmp_path):
    profile = job(
        2, lambda rank, _: {"data": 0.001 + 0.03 * rank, "all_reduce": 0.009}, meeting="all_reduce"
    )
    exact = document(*profile._processes)
    for process in profile._processes:
        steps = process.history
        weighed = {"cost": steps.cost, "host": steps.host}
        weighed = {key: {p: s * weight for p, s in each.items()} for key, each in weighed.items()}
        process.history = dataclasses.replace(steps, **weighed)
        for column in steps.window_cost.values():
            for at, seconds in enumerate(column):
                column[at] = seconds * weight
    profile.save(tmp_path / "run.json")
    sampled = document(*Profile.load(tmp_path / "run.json")._processes)
    for key in "rows", "stragglers":
        assert sampled[key] == [pytest.approx(each) for each in exact[key]]
    assert sampled["history"][0]["cost"] == pytest.approx(exact["history"][0]["cost"])


def test_workers_that_train_are_the_job_though_their_parent_takes_a_few_steps():
    parent, worker = (process_of([{"forward": 0.02}] * steps) for steps in (3, 100))
    worker.is_helper = True
    assert Analysis([parent, worker]).job == [worker]
    parent.is_helper, worker.is_helper = True, False
    assert Analysis([parent, worker]).job == [worker]
