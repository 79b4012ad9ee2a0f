"""The reader, on lists of events. Every script is read at once, and also an event at a time."""

import math
import random

import pytest
from logs import MadeUpLog

TRAIN = "data F B O "
TICK = 0.01  # for phases, where no trial is to run out of time


@pytest.fixture(params=[math.inf, 1, 7], ids=["at once", "each event", "in sevens"])
def read(request):
    return lambda script: MadeUpLog(request.param).run(script, seconds=TICK).finish()


def in_ticks(log):
    return [round(length / TICK) for length in log.lengths()]


def test_a_plain_loop(read):
    log = read("wait:5 iter " + (TRAIN + "wait:0.01 ") * 100 + "used-up")
    assert log.counts() == dict.fromkeys(["data", "forward", "backward", "optimizer", "steps"], 100)
    assert in_ticks(log) == [5] * 100
    assert log.samples() == 400
    costs = dict.fromkeys(["data", "forward", "backward", "optimizer", "(outside any span)"], TICK)
    assert log.steps[50].division.cost == pytest.approx(costs)


@pytest.mark.parametrize(
    ("script", "lengths"),
    [
        pytest.param("F B F B F B O " * 5, [7] * 5, id="micro-batches"),
        pytest.param("F B O O O " * 9, [5] * 9, id="one call for each group"),
        pytest.param("F B O:a O:b O:c " * 9, [5] * 9, id="one optimizer for each part"),
        pytest.param("F B+ " * 9, [2] * 9, id="in gradient hooks"),
        pytest.param("F:d B O:d F:g B O:g " * 9, [6] * 9, id="a GAN"),
        pytest.param(
            "F B O:d " * 5 + "F B O:g " + "F B O:d " * 5,
            [3] * 5 + [6] + [3] * 4,
            id="a rare second",
        ),
        pytest.param("".join(f"F B O:{n} " * 3 for n in range(50)), [3] * 150, id="a search"),
        pytest.param("".join(f"F B O:{n} " * 5 for n in "abcabcabc"), [3] * 45, id="in bursts"),
        pytest.param("".join(f"F B O:{n} " for n in range(200)), [3] * 200, id="one step each"),
        pytest.param("F B O " + "O " * 99, [3] + [1] * 99, id="passes that cannot be seen"),
    ],
)
def test_which_updates_end_a_step(read, script, lengths):
    assert in_ticks(read(script)) == lengths


@pytest.mark.parametrize("script", ["q a t a t q ", "q q a t a t ", "c a c ", "c c a "])
def test_optimizers_that_step_in_only_some_rounds(read, script):
    rounds = "".join(f"F B O:{name} " for name in script.split()) * 20
    assert read(rounds).counts()["steps"] == 40


def test_clients_that_are_drawn_at_random_each_make_a_step(read):
    rng = random.Random(0)
    clients = [each for _ in range(50) for each in rng.sample(range(1000), 20)]
    log = read("".join(f"F:{each} B O:{each} " for each in clients))
    assert (log.counts()["steps"], log.samples()) == (1000, 4000)


def test_slow_steps_of_a_gan_are_not_cut_for_want_of_patience():
    log = MadeUpLog(1).run("optimizer-made " + "F:d B O:d F:g B O:g " * 9, seconds=30).finish()
    assert log.lengths() == [180] * 9


@pytest.mark.parametrize("every", [math.inf, 1])
def test_threads_that_take_turns(every):
    log = MadeUpLog(every)
    for turn in range(30):
        log.run(f"data F B O:{turn % 3}", thread=f"thread {turn % 3}", seconds=TICK)
    assert in_ticks(log.finish()) == [4] * 30
    assert all(step.division.cost["backward"] == pytest.approx(TICK) for step in log.steps)


def test_a_thread_that_only_fetches_has_no_row_and_holds_nothing_up():
    log = MadeUpLog(1)
    for _ in range(100):
        log.run("data", thread="ahead", seconds=0.1).run("F B O", seconds=0.1)
    assert log.reader.count > 95
    assert "data" not in log.finish().counts()


EVALUATION = "iter:val " + "data:val e loss " * 3 + "used-up:val "


@pytest.mark.parametrize(
    "script", [EVALUATION + TRAIN * 4, TRAIN * 2 + EVALUATION + TRAIN * 2, TRAIN * 4 + EVALUATION]
)
def test_an_evaluation_with_a_loader(read, script):
    log = read(script)
    assert log.counts() == {
        **dict.fromkeys(["data", "forward", "backward", "optimizer", "steps"], 4),
        "eval": 1,
        "eval/data": 3,
        "eval/forward": 3,
    }
    totals = {row.path: row.statistics().total / TICK for row in log.table.rows()}
    assert [totals[path] for path in ("eval", "eval/data", "data")] == pytest.approx([11, 5, 4])
    assert log.samples() == 16


@pytest.mark.parametrize(
    ("between", "row", "count"),
    [
        pytest.param("e e e", "eval/forward", 9, id="batches like those of training"),
        pytest.param("f::1 f::1 f::1", "inference", 9, id="rollouts"),
        pytest.param("f f f", "inference", 9, id="rollouts of the same size"),
        pytest.param("e::1 e::1 e::1", "inference", 9, id="rollouts in evaluation mode"),
        pytest.param("e:other e:other", "inference", 6, id="a model that is never trained"),
        pytest.param("data e::1 e::1 e::1", "inference", 9, id="answers for a training batch"),
    ],
)
def test_eval_is_said_only_of_evaluation(read, between, row, count):
    found = read(f"{between} F B O " * 3).counts()
    assert (found[row], found["forward"], found["steps"]) == (count, 3, 3)
    assert ("eval" in found) == (row == "eval/forward")


def test_a_teacher_and_a_loss_are_a_part_of_the_forward(read):
    assert read("data e:teacher F loss B O " * 5).counts() == read(TRAIN * 5).counts()


def test_a_long_evaluation_before_training_makes_no_steps_if_an_optimizer_exists():
    log = MadeUpLog(1).run("optimizer-made " + "data:val e " * 100 + TRAIN * 5).finish()
    assert (log.counts()["eval/forward"], log.lengths()) == (100, [4] * 5)


def test_steps_of_long_inference_stay_but_are_not_mixed_with_those_of_training():
    log = MadeUpLog(1).run("e " * 100 + "F B O " * 5).finish()
    inference, training = log.reader.all_series
    assert (inference.count, training.count, log.reader.count) == (100, 5, 105)
    assert training.importance > inference.importance
    assert training.history.copy().seconds == [3] * 4


def test_a_program_that_only_infers(read):
    log = read("data e:detector e:classifier loss " * 6)
    assert (log.counts(), in_ticks(log)) == ({"data": 6, "forward": 6, "steps": 6}, [4] * 6)
    assert log.samples() == 24


@pytest.mark.parametrize(
    ("script", "samples"),
    [
        pytest.param("F::8 B F::8 B O " * 3, 48, id="micro-batches"),
        pytest.param("data:a:2 data:b:3 F::5 B O " * 3, 15, id="two loaders"),
        pytest.param("data data data F B F B F B O " * 3, 36, id="fetched ahead"),
        pytest.param("data F:d B O:d F:g B O:g " * 4, 16, id="a GAN with a loader"),
        pytest.param("iter " + "data " * 9 + "used-up iter " + TRAIN * 3, 12, id="a survey first"),
        pytest.param("iter " + "data " * 9 + "used-up " + "F B O " * 3, 12, id="loaded first"),
        pytest.param("F:d B O:d F:g B O:g " * 4, None, id="a GAN without one"),
        pytest.param("F F B O " * 3, None, id="two views, or two batches"),
        pytest.param("F:a:1 F:b:4 B O " * 3, None, id="inputs that disagree"),
        pytest.param("e:encoder e:decoder e:decoder e:decoder " * 3, None, id="generation"),
    ],
)
def test_samples_are_right_or_absent(read, script, samples):
    assert read(script).samples() == samples


def test_saves_in_a_row_are_one_checkpoint(read):
    assert read((TRAIN + "save save ") * 3 + "wait:5 save").counts()["checkpoint"] == 4


def test_the_programs_steps_come_first(read):
    assert in_ticks(read((TRAIN * 3 + "step ") * 5)) == [12] * 5


def test_a_late_change_of_owner_erases_nothing(read):
    log = read(TRAIN * 100 + "step " + (TRAIN * 100 + "step ") * 2)
    assert in_ticks(log) == [4] * 100 + [0, 400, 400]
    assert [(each.source, each.count) for each in log.reader.all_series] == [
        ("training", 100),
        ("program", 3),
    ]
    assert log.counts()["forward"] == 300


@pytest.mark.parametrize("seed", range(30))
def test_any_log_keeps_every_second_and_every_backward_pass(seed):
    rng = random.Random(seed)
    words = ["iter", "data", "data:val", "used-up", "F", "F:b", "f", "e", "e:b", "loss"]
    words += ["B", "B", "B+", "O", "O", "O:b", "save", "wait:0.3", "wait:12"]
    script = " ".join(rng.choices([*words, *["step"] * (seed % 2)], k=300))
    log = MadeUpLog(rng.choice([1, 5, 50])).run(script, seconds=TICK).finish()
    assert log.reader.stretches.program_seconds == pytest.approx(log.now)
    assert log.counts()["backward"] == script.count("B")
    assert [step.number for step in log.steps] == list(range(log.reader.count))
    for step in log.steps:
        assert sum(step.division.cost.values()) == pytest.approx(step.seconds)


@pytest.mark.parametrize(
    "parts",
    [["F:d B O:d F:g B O:g"], ["F B O", "O", "O"]],
    ids=["after each round of a GAN", "between the calls of one update"],
)
def test_snapshots_add_no_steps(parts):
    log = MadeUpLog()
    for part in parts * 20:
        log.run(part, seconds=TICK).finish()
    assert log.counts()["steps"] == 20


@pytest.mark.parametrize(
    "step",
    ["e:net e:target F:net B O ", "data:other e:teacher data F B O "],
    ids=["picking the next actions", "labelling a batch"],
)
def test_a_lone_pass_in_each_step_is_no_evaluation(read, step):
    counts = read("iter:other iter " + step * 20).counts()
    assert "eval" not in counts
    assert counts["inference"] == 20


@pytest.mark.parametrize(
    ("script", "samples"),
    [
        pytest.param("data " * 50 + TRAIN * 10, 40, id="batches that a resumed job skips"),
        pytest.param((TRAIN * 5 + "data:all " * 50) * 2, 40, id="a pass that feeds no model"),
        pytest.param("data " + TRAIN * 10, 40, id="a batch fetched ahead"),
        pytest.param("data F B F B O " * 10, 40, id="each batch twice"),
        pytest.param("data F::2 B F::2 B O " * 10, 40, id="each batch in halves"),
        pytest.param("data " * 50 + "data F::9 B O " * 10, None, id="skipped, with other rows"),
    ],
)
def test_only_samples_that_were_trained_on_count(read, script, samples):
    assert read(script).samples() == samples


@pytest.mark.parametrize("read_every", [1, 7, 10**6])
@pytest.mark.parametrize(
    ("script", "steps", "samples"),
    [
        ("R " * 100, 100, None),
        ("R:encoder R:decoder " * 50, 50, None),
        ("F B O " * 3 + "R+ " * 100, 103, None),
        ("data F B O " * 3 + "data R+ " * 100, 103, 412),
        ("R R R O " * 30, 30, None),
        ("R:policy R:policy R+ " * 30, 30, None),
        ("R R step " * 30, 30, None),
    ],
    ids=["alone", "in turn", "training", "with a loader", "passes", "rollouts", "own steps"],
)
def test_replays_end_steps_if_nothing_else_does(script, steps, samples, read_every):
    log = MadeUpLog(read_every).run(script, seconds=0.01).finish()
    assert (log.counts()["steps"], log.samples()) == (steps, samples)
    assert log.counts()["replay"] == script.count("R")
