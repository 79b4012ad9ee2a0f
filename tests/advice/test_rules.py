"""Each rule of the advice, on made-up profiles of 100 steps of 10 ms."""

import io
import json
from dataclasses import replace

import pytest
from jobs import job, process_of
from pytest import approx

from devtimer import Profile
from devtimer._analysis.data import Run
from devtimer._analysis.samples import Load, Loader, Samples, Seen, SeenAt
from devtimer._records import OUTSIDE

STEP = 0.01


def line(function, share, path=OUTSIDE, busy=0.0, sync=0.0, number=1, **more):
    return SeenAt("train.py", number, function, share - busy, sync, share, busy, path, **more)


def model(share, **more):
    return line("main", share, "backward", number=9, callee="Tensor.backward", **more)


def profile(*lines, device=False, loader=None, load=None, **samples):
    """The lines' shares add up to 1. The steps together take a second."""
    by_path = {}
    for each in lines:
        seen = Seen(each.seconds, each.dry, each.sync, each.busy - each.sync)
        by_path.setdefault(each.path, Seen()).add(seen)
    process = process_of([{path: STEP * seen.seconds for path, seen in by_path.items()}] * 100)
    process.steps, process.host_only, process.loaders = 100, not device, [loader] if loader else []
    quiet = {"seconds": 1, "ran": 0.5, "process": 0.5, "machine": 0.5, "cores": 8}
    process.samples = Samples(
        lines=list(lines),
        host_count=2000,
        host_seconds=1.0,
        load=Load(**quiet | {"machine_cores": 8} | (load or {})),
        **samples,
    )
    if device:
        process.samples.count, process.samples.squares = 2000, 1 / 2000
        process.samples.by_path = by_path
    return Profile([process])


def gains(found):
    return [(each.kind, round(each.gain, 2)) for each in found.advice()]


def words(found):
    return " ".join(str(found).split())


def test_a_function_is_one_cause_and_the_largest_comes_first():
    found = profile(
        *(line("metrics", 0.2), line("metrics", 0.1, number=2), line("log", 0.25)),
        *(line("tiny", 0.015), model(0.435)),
    )
    assert gains(found) == [("code", 0.3), ("code", 0.25)]
    assert found.advice()[0].lines == [
        ("train.py", 1, "metrics", approx(0.2)),
        ("train.py", 2, "metrics", approx(0.1)),
    ]


def test_a_callee_is_not_named_again_among_the_innermost():
    found = profile(line("work", 1.0, callee="sort", innermost="sort, compare"))
    assert found.advice()[0].lines[0].innermost == "compare"


def test_each_line_of_the_loop_is_a_cause_of_its_own():
    found = profile(line("main", 0.3, number=3), line("main", 0.2, number=4), model(0.5))
    assert [each.lines[0].line for each in found.advice()] == [3, 4]


def test_the_model_on_the_cpu_is_named_only_if_nothing_else_is():
    assert (
        "The model's own work takes 99%" in profile(model(0.99), line("f", 0.01)).advice()[0].text
    )
    assert gains(profile(model(0.9), line("f", 0.1))) == [("code", 0.1)]
    slow_python = profile(model(0.5), line("mask", 0.5, "forward"))
    assert [(each.path, each.lines[0].function) for each in slow_python.advice()] == [
        ("forward", "mask")
    ]


def test_the_device_bounds_a_gain_on_the_host():
    found = profile(line("metrics", 0.9, busy=0.6), line("log", 0.1, busy=0.1), device=True)
    assert gains(found) == [("code", 0.3), ("code", 0.1)]


def test_work_that_a_sync_hides_gains_nothing():
    found = profile(
        line("prepare", 0.3),
        line("hidden", 0.3, busy=0.3),
        line("log", 0.4, busy=0.4, sync=0.4),
        device=True,
    )
    assert gains(found) == [("sync", 0.3), ("code", 0.3)]
    assert "Harmless: hidden() takes 30% of the step" in words(found)


def test_a_sync_is_harmless_if_the_device_limits_the_step():
    found = profile(line("log", 0.97, busy=0.97, sync=0.97), line("prepare", 0.03), device=True)
    assert gains(found) == [("device", 0.97)]
    assert "Harmless: The host waits for the device for 97%" in words(found)


def test_the_collector_and_the_compiler_are_not_blamed_on_their_lines():
    found = profile(
        line("append", 0.4, "data", activity="collecting"),
        line("main", 0.3, "forward", activity="compiling"),
        line("main", 0.1, "optimizer", activity="devtimer"),
        model(0.2),
    )
    assert gains(found) == [("collector", 0.4), ("compile", 0.3)]


def test_checkpoints_and_evaluations_take_all_that_is_inside_them():
    found = profile(line("save", 0.2, "checkpoint"), line("score", 0.3, "eval"), model(0.5))
    assert [(each.kind, each.path, each.gain) for each in found.advice()] == [
        ("eval", "eval", approx(0.3)),
        ("checkpoint", "checkpoint", approx(0.2)),
    ]


def loader(workers, batch, computing, awaited=1.0, **more):
    """A batch takes `batch` steps, of which `computing` is a share."""
    seconds = batch * STEP * 100
    return Loader(
        "Images",
        workers,
        path="data",
        taken=100,
        made=100,
        seconds=seconds,
        computing=seconds * computing,
        process=seconds * computing * bool(workers),
        awaited=seconds * awaited,
        awaited_computing=seconds * awaited * computing,
        lines=[line("decode", 3.0), line("crop", 1.0)],
        **more,
    )


@pytest.mark.parametrize(
    ("made", "load", "expected"),
    [
        (loader(1, 1.0, 0.05), {}, "95% waiting (as for a disk). It spends the most time at"),
        (loader(1, 1.0, 0.05), {"cores": 1}, "Try num_workers=2, the most that the free cores"),
        (loader(1, 1.0, 0.05), {}, "Try num_workers=5."),
        (loader(0, 0.75, 1.0), {"process": 1, "machine": 1}, "Try num_workers=4."),
        (loader(2, 2.0, 1.0), {"machine": 2.5}, "Try num_workers=7, the most that the free cores"),
        (loader(2, 2.0, 1.0), {"machine": 7.9}, "More workers would not help"),
        (loader(2, 2.0, 1.0), {"machine": 2.5, "quota": 2.5}, "More workers would not help"),
        (loader(1, 1.0, 0.0, is_iterable=True), {}, "read its own part"),
        (loader(1, 0.24, 0.0), {}, "The workers are mostly idle"),
        (
            loader(1, 0.1, 1.0, awaited=0.0),
            {},
            "explains little of that. The program spends it most at",
        ),
        (
            loader(1, 0.1, 1.0, awaited=0.1, restarts=5, restart_seconds=0.705),
            {},
            "Restarting the workers takes 140 ms in each epoch",
        ),
    ],
)
def test_what_to_do_about_a_loader(made, load, expected):
    (first,) = profile(line("main", 0.75, "data"), model(0.25), loader=made, load=load).advice()
    assert (first.kind, first.path, first.gain) == ("loader", "data", approx(0.75))
    assert expected in first.text


def test_a_loader_without_workers_waits_for_a_core_as_its_program_does():
    crowded = {"ran": 0.5, "waited": 0.5, "machine": 8}
    found = profile(line("main", 0.8, "data"), model(0.2), loader=loader(0, 0.8, 0.5), load=crowded)
    assert gains(found) == [("cores", 0.5), ("loader", 0.4)]
    assert "50% computing, 50% waiting for a core" in found.advice()[1].text


def test_the_workers_lines_divide_the_wait():
    found = profile(line("main", 0.8, "data"), model(0.2), loader=loader(1, 1.0, 1.0))
    assert [each[2:] for each in found.advice()[0].lines] == [
        ("decode", approx(0.6)),
        ("crop", approx(0.2)),
    ]


def test_a_loader_that_keeps_up_is_harmless_and_limits_the_step_next():
    found = profile(line("metrics", 0.6), line("main", 0.01, "data"), model(0.39))
    assert gains(found) == [("code", 0.6)]
    found._processes[0].loaders = [loader(2, 1.6, 1.0, awaited=0.0)]
    assert gains(found) == [("code", 0.16)]
    assert "Harmless: The loader keeps each of its workers busy for 80%" in words(found)


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        ({"cores": 1, "process": 1, "machine": 1}, "affinity allows only 1 core"),
        ({"process": 8, "machine": 8}, "more threads and workers at work than its 8 cores"),
        ({"process": 2, "machine": 8}, "Other processes use 6.0 of its 8 cores"),
        ({"process": 2, "machine": 8, "quota": 2}, "quota holds the job to 2 of"),
    ],
)
def test_a_lack_of_cores_is_taken_out_of_the_lines(load, cause):
    found = profile(line("metrics", 0.5), model(0.5), load={"waited": 0.4} | load)
    assert gains(found) == [("cores", 0.4), ("code", 0.3)]
    assert cause in found.advice()[0].text


@pytest.mark.parametrize(
    ("callee", "rival", "held", "expected"),
    [
        ("", 0.8, 1.0, [("cores", 0.8), ("code", 0.2)]),
        ("time.sleep", 0.8, 1.0, [("code", 1.0)]),  # it would be waiting anyway
        ("", 0.8, 0.2, [("code", 1.0)]),  # the other thread computes without the GIL
        ("", 0.0, 1.0, [("code", 1.0)]),
    ],
)
def test_the_gil_is_blamed_only_if_all_signs_agree(callee, rival, held, expected):
    seen = {"gil_held": held, "rival_lines": [line("poll", rival)]}
    found = profile(line("work", 1.0, callee=callee), load={"ran": 0.2, "rival": rival}, **seen)
    assert gains(found) == expected
    assert found.advice()[0].lines[0].function == ("poll" if expected[1:] else "work")


def test_a_debugging_switch_stands_for_the_code_that_it_slows():
    found = profile(model(0.9), line("f", 0.1), load={"switches": {"anomaly detection": 1.0}})
    assert gains(found) == [("code", 0.9), ("code", 0.1)]
    assert "switch is on: anomaly detection" in found.advice()[0].text


@pytest.mark.parametrize(
    ("imports", "own", "gain"), [(9, 0.5, None), (5, 4, 0.4), (45, 0, 30 / 46)]
)
def test_start_up_is_advised_without_ordinary_imports(imports, own, gain):
    lines = [line("top", imports, "(start-up)", activity="importing")]
    found = profile(model(1.0), lines_beside_steps=[*lines, line("read", own, "(start-up)")])
    found._processes[0].run = Run(imports + own + 1, start_up=imports + own, steps=1)
    assert {each.kind: each.gain for each in found.advice()}.get("startup") == approx(gain)


def test_a_straggler_is_one_item_with_its_own_cause():
    def work(rank, step):
        return {"data": 0.01 + 0.02 * (rank == 1), "all_reduce": 0.01}

    found = job(2, work, meeting="all_reduce")
    found._processes[1].loaders = [loader(1, 3.0, 0.0)]
    (only,) = found.advice()
    assert (only.kind, only.gain, only.path) == ("peers", approx(0.5), "data")
    assert only.lines[0].function == "decode"


def test_a_loader_of_an_evaluation_or_of_no_step_does_not_limit_the_step():
    for path in "eval/data", "":
        other = replace(loader(1, 1.0, 0.0), path=path)
        assert gains(profile(line("log", 0.6), model(0.4), loader=other)) == [("code", 0.6)]


def test_a_sleep_inside_the_model_is_not_its_own_work():
    found = profile(line("fetch", 0.5, "forward", callee="time.sleep"), model(0.5))
    assert found.advice()[0].lines[0].function == "fetch"


def test_too_little_evidence_gives_none_and_says_what_is_missing():
    few_steps = Profile([process_of([{"data": 1.0}] * 3)])
    assert (few_steps.advice(), "it needs 5 steps" in words(few_steps)) == ([], True)
    no_monitor = Profile([process_of([{"work": 1.0}] * 30)])
    assert (no_monitor.advice(), "the monitor was off" in words(no_monitor)) == ([], True)
    unwatched = profile(line("main", 1.0, "data"), blind=1.0)
    unwatched._processes[0].host_only = False
    assert (unwatched.advice(), "when the device had work" in words(unwatched)) == ([], True)


def test_a_file_gives_the_same_advice_and_every_report_opens_with_three(tmp_path):
    functions = [line(name, 0.1 + at / 100) for at, name in enumerate(["a", "b", "c", "<d>"])]
    found = profile(*functions, line("main", 0.54, "data"), loader=loader(2, 1.0, 0.5))
    found.save(tmp_path / "run.json")
    assert Profile.load(tmp_path / "run.json").advice() == found.advice()

    def report(format):
        found.report(text := io.StringIO(), format=format)
        return text.getvalue()

    assert report("table").startswith("1. Gain up to 54% of the step (loader). Waiting")
    for format in "table", "markdown", "html":
        assert report(format).count("Gain up to") == 3
    assert "<d>" not in report("html")
    first, *others = json.loads(report("json"))["advice"]
    assert (list(first), len(others)) == (["kind", "gain", "path", "lines", "text"], 4)
    assert first["lines"][0]["function"] == "decode"
