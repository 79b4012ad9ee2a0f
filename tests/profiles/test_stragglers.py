"""Ranks that are compared step by step."""

import gzip
import io
import json
import random
import time

import pytest
from jobs import OUTSIDE, equal_ranks, job, process_of
from support import ROOT

import devtimer
from devtimer import Profile
from devtimer._roles import likeliest_waits

STEP = {"data": 0.005, "forward": 0.01, "backward": 0.02, "update": 0.005, OUTSIDE: 0.001}


def slowed(extra, meeting="backward", noise=0.02):
    """`extra(rank, step)` gives the seconds that are added to some paths."""
    rng = random.Random(0)

    def work(rank, step):
        more = extra(rank, step)
        return {
            meeting if path == "backward" else path: more.get(path, 0)
            + seconds * (1 + noise * rng.random())
            for path, seconds in STEP.items()
        }

    return work


def blamed(profile):
    return [(found.rank, found.path, round(found.excess, 3)) for found in profile.stragglers()]


def words(profile):
    return " ".join(str(profile).split())


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("ranks", [2, 3, 16])
@pytest.mark.parametrize("path", ["data", "update", OUTSIDE])
@pytest.mark.parametrize("meeting, skew", [("backward", 3), ("all_reduce", 3), ("grads", 0)])
def test_the_slow_rank_is_named_and_not_those_that_wait(ranks, path, meeting, skew, history):
    work = slowed(lambda rank, _: {path: 0.03 * (rank == 1)}, meeting)
    offsets = [skew * rank for rank in range(ranks)] if skew else None
    assert blamed(job(ranks, work, 60, meeting, offsets, history)) == [(1, path, 0.03)]


def test_two_ranks_with_no_sign_of_which_waits():
    work = slowed(lambda rank, _: {"forward": 0.03 * rank}, "grads")
    profile = job(2, work, meeting="grads", skew=[0, 7])
    assert profile.stragglers() == []
    assert "differ in 'forward' and in 'grads', but nothing shows which is the wait" in words(
        profile
    )


def test_a_slow_backward_before_a_marked_wait_is_work():
    def work(rank, _):
        return {"backward": 0.02 + 0.03 * (rank == 2), "all_reduce": 0.001}

    profile = job(4, work, meeting="all_reduce")
    assert blamed(profile) == [(2, "backward", 0.03)]


@pytest.mark.parametrize("ranks", [2, 4, 64])
@pytest.mark.parametrize("path", ["data", OUTSIDE])
def test_a_rank_that_stalls_now_and_then(ranks, path):
    profile = job(ranks, slowed(lambda rank, step: {path: 0.2 * (rank == 1 and step % 10 == 4)}))
    assert blamed(profile) == [(1, path, 0.02)]
    assert "Imbalance" not in words(profile)
    assert f"{path.strip('()')}{chr(39) * (path == 'data')} on rank 1." in words(profile)


@pytest.mark.parametrize("ranks", [2, 8])
def test_one_stall_names_nobody(ranks):
    profile = job(ranks, slowed(lambda rank, step: {"data": 3.0 * (rank == 1 and step == 7)}))
    assert (profile.stragglers(), "Imbalance" in words(profile)) == ([], False)


@pytest.mark.parametrize("meeting", ["backward", "all_reduce"])
@pytest.mark.parametrize("ranks, steps", [(2, 60), (8, 60), (4, 3000)])
def test_ranks_that_take_turns_are_an_imbalance(ranks, steps, meeting):
    work = slowed(lambda rank, step: {"forward": 0.04 * (step % ranks == rank)}, meeting)
    profile = job(ranks, work, steps, meeting)
    profile.report(text := io.StringIO(), format="json")
    cost = 0.04 * (1 - 1 / ranks)
    assert profile.stragglers() == []
    assert json.loads(text.getvalue())["imbalance"] == {
        "seconds": pytest.approx(cost, rel=0.03),
        "share": pytest.approx(cost / 0.081, rel=0.03),
        "path": "forward",
    }


def test_several_slow_ranks_worst_first_in_a_long_run():
    slow = {1: {"data": 0.01}, 2: {"forward": 0.03}}
    profile = job(4, slowed(lambda rank, _: slow.get(rank, {})), steps=2000)
    assert blamed(profile) == [(2, "forward", 0.03), (1, "data", 0.01)]


def test_ranks_that_were_saved_at_different_steps():
    def steps(rank, count):
        return ({"data": 0.01 + 0.02 * rank, "barrier": 0.02 * (1 - rank)} for _ in range(count))

    profile = Profile([process_of(steps(0, 3000), 0), process_of(steps(1, 1700), 1)])
    assert blamed(profile) == [(1, "data", 0.02)]


def test_a_run_of_five_steps():
    assert blamed(job(2, slowed(lambda rank, _: {"data": 0.03 * rank}), 4)) == [(1, "data", 0.03)]


@pytest.mark.slow
@pytest.mark.parametrize("history", [True, False])
def test_equal_ranks_are_seldom_named(history):
    rng, sizes = random.Random(1), [8] * 40 + [16] * 20 + [64] * 12 + [128] * 5 + [512] * 3
    named = [size for size in sizes if equal_ranks(size, rng, 40, history).stragglers()]
    assert len(named) <= 0.05 * len(sizes), named


def test_real_spans_on_a_device(sim, clock, monkeypatch):
    profiles = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        devtimer.reset()
        for _ in range(30):
            time.sleep(0.03 * (rank == 1))
            with devtimer.timed("sim", "backward"):
                sim.launch(0.02 + 0.03 * (rank != 1))
            sim.synchronize()
            devtimer.step()
        profiles.append(devtimer.snapshot())
    assert "rank 1 spends 30.0 ms a step longer outside any span" in words(Profile.merge(profiles))


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("name, slow", [("slow-worker", {0}), ("heavy-stage", {6, 7})])
def test_recorded_pipelines_get_their_publishers_answers(name, slow, marked):
    file = ROOT.parent / "shared" / "tapes" / f"pipeline-{name}.json.gz"
    if not file.exists():
        pytest.skip("the recorded jobs are other people's data, and are not here")
    tape = json.loads(gzip.decompress(file.read_bytes()))
    roles = dict.fromkeys(tape["waits"] if marked else (), "peers")
    ranks = [
        process_of(
            (dict(zip(tape["columns"], step, strict=True)) for step in each["steps"]),
            int(rank),
            f"node{rank}",
            roles=roles,
        )
        for rank, each in tape["ranks"].items()
    ]
    found = Profile(ranks).stragglers()
    assert {each.rank for each in found} == slow
    assert {each.path for each in found} == {"forward-compute", "backward-compute"}


def test_a_rank_that_explains_little_of_the_wait_is_not_the_place_to_look():
    def work(rank, _):
        return {"forward": 0.02 + 0.003 * (rank == 1), "all_reduce": 0.1}

    assert job(4, work, meeting="all_reduce").diagnosis().path == "all_reduce"


def test_an_unmarked_wait_is_called_an_assumption_and_is_not_blamed():
    profile = job(2, lambda rank, _: {"data": 0.001 + 0.01 * rank, "backward": 0.04})
    assert profile.diagnosis().path == "data"
    assert "assumes that the ranks wait in 'backward'" in " ".join(str(profile).split())


@pytest.mark.parametrize(
    "steps, stencil, pack",
    [
        (40, (0.028, 0.028), 0.02),  # by over a quarter
        (40, (0.028, 0.028), 0.009),  # at times by little, but in one span, and steadily
        (400, (0.021, 0.038), 0.0),  # by little and unsteadily, but for long
    ],
)
def test_a_rank_that_is_slower_in_every_step_is_named_though_the_other_wanders(
    steps, stencil, pack
):
    def work(rank, step):
        quarter = 4 * step // steps % 2
        if rank == 0:
            return {"stencil": (0.020, 0.036)[quarter], "pack": 0.0, "halo_exchange": 0.0}
        return {"stencil": stencil[quarter], "pack": pack, "halo_exchange": 0.0}

    found = job(2, work, steps, "halo_exchange").stragglers()
    assert {each.rank for each in found} == {1}
    assert ("pack" if pack else "stencil") in {each.path for each in found}


def test_two_equal_ranks_that_wander_are_seldom_named():
    rng = random.Random(2)
    assert sum(bool(equal_ranks(2, rng, 40).stragglers()) for _ in range(300)) <= 6


def test_without_a_history_or_a_clue_the_ranks_are_taken_to_meet_as_a_step_ends():
    work = slowed(lambda rank, _: {"forward": 0.03 * rank}, "grads")
    profile = job(2, work, meeting="grads", skew=[0, 7], history=False)
    assert blamed(profile) == [(1, "forward", 0.03)]
    assert "assumes that the ranks wait in 'grads'" in words(profile)


@pytest.mark.parametrize(
    "paths, waits",
    [
        ("data backward gradSync", "gradSync"),
        ("backward synchronize train/all_reduce+step", "train/all_reduce+step"),
        ("async_load commit compile loss.backward", "loss.backward"),
        ("data forward", ""),
    ],
)
def test_names_that_hint_at_a_wait(paths, waits):
    assert likeliest_waits(paths.split()) == waits.split()


def test_a_slow_rank_is_named_though_another_evaluates_now_and_then():
    rng = random.Random(0)

    def work(rank, step):
        forward = (0.05 + 0.03 * rank) * rng.lognormvariate(0, 0.14) * (1 + step // 15 % 2)
        return {
            "forward": forward,
            "eval": 0.15 * (not rank and step % 20 == 19),
            "all_reduce": 0.0,
        }

    [found] = job(2, work, 60, "all_reduce").stragglers()
    assert found == (1, "forward", pytest.approx(0.045, rel=0.1))


def test_an_imbalance_names_the_only_rank_that_has_the_span():
    steps = [{"forward": 0.02, "eval": 0.2 * (step % 20 == 19)} for step in range(60)]
    first = process_of([each | {"all_reduce": 0.0} for each in steps])
    second = process_of([{"forward": 0.02, "all_reduce": each["eval"]} for each in steps], 1)
    assert "Only rank 0 runs that span." in words(Profile([first, second]))


def test_a_change_names_its_rank():
    def work(rank, step):
        return {"forward": 0.06 if rank and step >= 100 else 0.02, "all_reduce": 0.0}

    found = words(job(2, work, 200, "all_reduce"))
    assert "the code in 'forward' on rank 1 takes 3.00x as long" in found


def test_a_slow_step_says_how_much_its_span_does_not_explain():
    steps = [dict.fromkeys("abc", 0.1 if step == 30 else 0.01) for step in range(60)]
    assert "90.0 ms extra in 'a' and 180 ms elsewhere" in words(Profile([process_of(steps)]))


def test_a_first_call_is_not_singled_out_if_later_ones_are_as_slow():
    for later, is_named in (0.3, False), (0.01, True):
        steps = [{"data": {0: 0.2, 30: later}.get(step, 0.01)} for step in range(60)]
        assert ("Slow first calls" in words(Profile([process_of(steps)]))) == is_named
