"""What limits the step and where it goes, from markers alone."""

import json
import time

import pytest
from support import ROOT, caught, cli, output, rows, work

import devtimer
from devtimer import Profile


def verdict(profile=None):
    found = (profile or devtimer.snapshot()).diagnosis()
    return found.limit, found.path


def shares():
    return {path: row["share"] for path, row in rows().items()}


def without_the_run():
    """The profile so far, as a file that lacks the run's length would give it."""
    profile = devtimer.snapshot()
    profile._processes[0].run = None
    return profile


def loader(seconds, count=40):
    for number in range(count):
        time.sleep(seconds)
        yield number


def test_a_blocked_host_is_not_called_slow(sim):
    for _ in range(40):
        with devtimer.timed("sim", "train"):
            sim.launch(0.05)
            sim.synchronize()
        devtimer.step()
    found = devtimer.snapshot().diagnosis()
    assert (found.limit, rows()["train"]["bound"], found.dry) == (None, None, None)
    assert "configure(monitor=True)" in found.text
    assert (found["path"], found.step) == ("train", pytest.approx(0.05, rel=0.01))


@pytest.mark.parametrize("launches", [1, 100])
def test_nor_is_a_slow_host_told_from_a_blocked_one(sim, clock, launches):
    for _ in range(200):
        with devtimer.timed("sim", "small kernels"):
            for _ in range(launches):
                clock.advance(20e-6)
                sim.launch(3e-6)
    assert (verdict(), rows()["small kernels"]["bound"]) == ((None, "small kernels"), None)


@pytest.mark.parametrize("kernels", [0.05, 0.01, 0.0007])
def test_a_slow_loader_beside_device_work(sim, kernels):
    for _ in devtimer.steps(loader(0.07)):
        work(sim, kernels, "forward")
    assert verdict() == ("host", "data")
    assert shares() == pytest.approx({"data": 1, "forward": 0}, abs=0.011)
    assert rows()["forward"]["bound"] == "device"


def test_a_slow_loader_in_a_span_of_the_programs_own_is_named_but_not_judged(sim):
    for _ in range(40):
        with devtimer.timed("cpu", "load"):
            time.sleep(0.07)
        work(sim, 0.05)
        devtimer.step()
    assert verdict() == (None, "load")


def test_a_loader_and_a_device_that_take_turns(sim):
    for _ in devtimer.steps(loader(0.05)):
        work(sim, 0.05)
        sim.synchronize()
    assert verdict()[0] == "mixed"
    assert shares() == pytest.approx({"data": 0.5, "work": 0.5}, abs=0.01)


@pytest.mark.parametrize("sync", [False, True])
def test_a_hidden_loader_costs_nothing(sim, sync):
    for _ in devtimer.steps(loader(0.035)):
        if sync:
            sim.synchronize()
        work(sim, 0.05, "forward")
    assert verdict() == ("device", "forward")
    assert shares() == pytest.approx({"data": 0, "forward": 1}, abs=0.01)


def test_the_step_is_the_rate_at_which_steps_finish(sim):
    for number in range(1, 46):
        work(sim, 0.05)
        if not number % 10:
            sim.synchronize()
        devtimer.step()
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.05, rel=0.01)
    assert "45 steps, median 50.0 ms" in str(devtimer.snapshot())


def test_device_work_outside_any_span_counts_for_the_step(sim):
    for _ in range(20):
        work(sim, 0.01)
        sim.launch(0.03)
        devtimer.step()
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.04, rel=0.01)
    assert (shares(), verdict()) == ({"work": pytest.approx(0.25, abs=0.01)}, ("device", None))


def test_code_outside_any_span_is_a_regression(sim, clock, tmp_path):
    for name, outside in ("old", 0.0005), ("same", 0.0005), ("new", 0.09):
        devtimer.reset()
        for _ in range(30):
            work(sim, 0.01, "forward")
            sim.synchronize()
            clock.advance(outside)
            devtimer.step()
        devtimer.snapshot().save(tmp_path / name)
    found = devtimer.snapshot().diagnosis()
    assert (found.path, shares()["forward"]) == (None, pytest.approx(0.1, abs=0.01))
    assert found.outside > 0.99  # the wait for the device is outside too
    assert "90%, is outside any span" in found.text
    result = cli("compare", "old", "new", cwd=tmp_path)
    line = next(line for line in result.stdout.splitlines() if line.startswith("(step)"))
    assert (result.returncode, line.split()[-1]) == (1, "slower")
    assert "2 same" in output(cli("compare", "old", "same", cwd=tmp_path))


@pytest.mark.parametrize("steps", [True, False])
def test_no_share_is_over_the_whole(sim, steps):
    for _ in range(20):
        with devtimer.timed("cpu", "queue"):
            work(sim, 0.05)
        if steps:
            devtimer.step()
    table = str(without_the_run()).partition("\nspan ")[2].split()
    assert [word for word in table if word.endswith("%")][:2] == [
        "100%" if steps else "0%",  # without steps, a share is that of the row's total
        "100%",
    ]


def test_a_rare_stall_is_neither_dropped_nor_smeared(sim, clock):
    for number in range(40):
        with devtimer.timed("cpu", "save"):
            clock.advance(3.0 if number == 20 else 0)
        work(sim, 0.05)
        sim.synchronize()
        devtimer.step()
    text = " ".join(str(devtimer.snapshot()).split())
    assert shares() == pytest.approx({"save": 0.6, "work": 0.4}, abs=0.01)
    assert "queued for at least 39% of the time" in text
    assert text.partition("save cpu 40 ")[2].split()[2:4] == ["3.00", "s"]  # the p99
    assert "Slow step 20: 3.05 s, with 3.00 s extra in 'save'." in text


@pytest.mark.parametrize("steps", [True, False])
def test_copies_of_a_profile_agree_with_it(sim, steps):
    for number in range(10):
        work(sim, 0.02, "product")
        work(sim, 1.0 if number == 0 else 0.001, "sum")
        if steps:
            devtimer.step()
    one = devtimer.snapshot()
    assert verdict(one) == ("device", "product")
    assert Profile.merge([one] * 8).diagnosis().text == one.diagnosis().text


@pytest.mark.parametrize("sync", ["never", "between steps", "inside the step"])
def test_a_device_bound_loop_without_steps(sim, clock, sync):
    for number in range(40):
        with devtimer.timed("sim", "step"):
            clock.advance(2.0 if number == 0 else 0.001)  # the first step compiles
            work(sim, 0.01, "forward")
            work(sim, 0.02, "backward")
            if sync == "inside the step":
                sim.synchronize()
        if sync == "between steps":
            sim.synchronize()
    assert {row["bound"] for row in rows().values()} == {"device"}
    assert verdict(without_the_run()) == ("device", "step/backward")


@pytest.mark.parametrize("wait, limit", [(0.058, "peers"), (0.02, "mixed"), (0.002, "device")])
def test_waiting_for_other_ranks_is_the_third_verdict(sim, wait, limit):
    for _ in range(20):
        work(sim, 0.042, "compute")
        work(sim, wait, "all_reduce")
        devtimer.step()
    assert verdict() == (limit, "all_reduce" if limit == "peers" else "compute")
    assert [(row["peers"], row["bound"]) for row in rows().values()] == [
        (False, "device"),
        (True, None),
    ]


def test_peers_can_be_given_and_denied_and_is_saved(clock, tmp_path):
    @devtimer.profile("cpu", name="meet", peers=True)
    def meet():
        with devtimer.timed("cpu", "inner"):
            clock.advance(0.03)

    for _ in range(5):
        meet()
        with devtimer.timed("cpu", "broadcast", peers=False):
            clock.advance(0.01)
        devtimer.step()
    devtimer.snapshot().save(tmp_path / "run.json")
    loaded = Profile.load(tmp_path / "run.json")
    assert [row["peers"] for row in loaded.rows()] == [True, True, False]
    assert verdict(loaded) == ("peers", "meet/inner")


@pytest.mark.parametrize(
    "names, waits",
    [
        ("all_reduce allReduce grads-reduce-scatter forward-recv dist.barrier MPI_Bcast", True),
        ("backward send_email reduce gather sync all_reduce+step broadcast_to Socket.send", False),
    ],
)
def test_names_that_plainly_mean_a_wait(names, waits):
    for name in names.split():
        with devtimer.timed("cpu", name):
            pass
    assert {path: row["peers"] for path, row in rows().items()} == dict.fromkeys(
        names.split(), waits
    )


def test_another_threads_spans_are_no_part_of_the_step(clock):
    from concurrent.futures import ThreadPoolExecutor

    def prefetch():
        with devtimer.timed("cpu", "prefetch"):
            clock.advance(0.01)

    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            with devtimer.timed("cpu", "train"):
                pool.submit(prefetch).result()
            devtimer.step()
    assert shares() == {"train": pytest.approx(1, abs=0.01), "prefetch": None}


def test_a_step_of_very_many_spans(sim):
    for _ in range(4):
        for _ in range(5000):
            work(sim, 1e-4)
        sim.synchronize()
        devtimer.step()
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.51, rel=0.03)
    assert shares()["work"] > 0.95


def test_a_backlog_stays_visible_for_hours_of_drift(sim, clock):
    sim.rate = 0.9999
    devtimer.warmup("sim")
    sim.launch(0.3)
    start = clock.true
    for step in range(1, 40_000):
        work(sim, 0.2)
        clock.advance(start + step * 0.200002 - clock.true + (step % 7) * 1e-3)
    assert rows()["work"]["bound"] == "device"


def test_nothing_is_claimed_without_evidence(sim):
    assert verdict() == (None, None)
    work(sim, 0.01)
    assert "unknown: too few spans were timed." in devtimer.snapshot().diagnosis().text
    devtimer.reset()
    sim.rate = 3
    with caught():
        for _ in range(10):
            work(sim, 0.01)
        assert rows()["work"]["bound"] is None
    assert "unknown: no device clock could be used." in devtimer.snapshot().diagnosis().text


def test_a_lying_clock_does_not_reach_the_step(sim):
    sim.rate = 3
    with caught():
        for _ in range(20):
            work(sim, 0.01)
            sim.synchronize()
            devtimer.step()
        assert devtimer.snapshot().diagnosis().step == pytest.approx(0.01, rel=0.1)


def test_on_a_real_queue(sycl):
    _, dpnp = sycl
    x = dpnp.ones((800, 800), dtype="f4")
    for _ in range(10):
        with devtimer.timed("dpctl", "product"):
            x @ x
    devtimer.snapshot()
    for _ in range(10):
        with devtimer.timed("dpctl", "sleep"):
            time.sleep(0.03)
    assert rows()["product"]["bound"] != "host"
    assert rows()["sleep"]["bound"] != "device"


def test_a_childs_slow_first_call_is_not_charged_to_a_span_around_the_whole_run(sim):
    with devtimer.timed("sim", "run"):
        for number in range(10):
            work(sim, 0.02, "product")
            work(sim, 1.0 if number == 0 else 0.001, "sum")
    assert verdict() == ("device", "run/product")


def test_a_file_without_a_history_claims_no_shares_of_the_step():
    file = ROOT / "tests" / "samples" / "profile-v1.json"
    assert {row["share"] for row in Profile.load(file).rows()} == {None}
    document = json.loads(output(cli("report", file, "--format", "json")))
    assert (document["diagnosis"]["dry"], document["changes"]) == (None, [])
