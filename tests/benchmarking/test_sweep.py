import collections
import csv
import dataclasses
import functools
import io
import itertools
import json
import math
import random
import types

import numpy
import pytest
from support import ROOT, caught

import devtimer
from devtimer import Sweep, sweep
from devtimer._cli import main


@pytest.fixture
def taking(clock):
    """Makes a rival from its cost in milliseconds and its answer, both functions of its input."""

    def make(cost, answer=lambda x: x):
        def rival(x):
            clock.advance(1e-3 * (cost(x) if callable(cost) else cost))
            return answer(x)

        return rival

    return make


def quick(*arguments, **options):
    return sweep(*arguments, **{"max_time": 0.1} | options)


def statuses(point):
    return [result.status for result in point.results]


def test_the_winner_changes_along_the_grid_and_ties_where_they_cross(taking):
    rivals = {"linear": taking(lambda n: n), "flat": taking(4), "slow": taking(50)}
    result = quick(rivals, {"n": [1, 4, 16]}, "cpu", bytes=lambda n: n * 1e6, flops=2e9)
    assert [point.winner for point in result] == ["linear", None, "flat"]
    assert sorted(result[1].best) == ["flat", "linear"]
    assert result[2]["linear"].ratio == pytest.approx(4, rel=0.01)
    assert len(result[0]["slow"].measurement.samples) == 3  # it left its time to the others
    text = " ".join(str(result).split())
    assert "n=1 linear 1.00 ms 1.00x 2 TFLOP/s 999 MB/s wins" in text
    assert "'linear' wins at 1, rivals tie at 1, 'flat' wins at 1." in text


def test_rounds_cancel_drift_and_equal_rivals_tie(clock, taking):
    rng = random.Random(0)

    def drifting(cost):
        return taking(lambda _: cost * (1.5 + math.sin(clock.true * 9) / 2) * rng.gauss(1, 0.02))

    equal = quick({name: drifting(1) for name in "abcd"}, range(12), "cpu", max_time=0.3)
    assert sum(len(point.best) < 4 for point in equal) <= 1
    unequal = quick({"a": drifting(1.08), "b": drifting(1)}, range(5), "cpu", max_time=0.5)
    assert [point.winner for point in unequal] == ["b"] * 5


@pytest.mark.framework
def test_rows_suit_pandas(taking):
    import pandas

    rivals = {"a": lambda n, kind: taking(n)(0), "b": lambda n: taking(2 * n)(0)}
    result = quick(rivals, {"n": numpy.array([1, 2]), "kind": [int, "x"]}, "cpu")
    table = pandas.DataFrame(result.rows()).pivot_table("median", "n", "rival")
    assert (table["b"] / table["a"]).tolist() == pytest.approx([2, 2], rel=0.01)
    assert [point.label for point in result][:2] == ["n=1 kind=int", "n=1 kind=x"]


X = numpy.linspace(-1, 1, 64, dtype="float32")


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        (lambda x: x * (1 + 1e-6), True),
        (lambda x: x.astype("float16"), True),
        (lambda x: x.tolist(), True),
        pytest.param(
            lambda x: __import__("torch").from_numpy(x).bfloat16(),
            True,
            marks=pytest.mark.framework,
        ),
        pytest.param(
            lambda x: __import__("jax").numpy.asarray(x) + 0, True, marks=pytest.mark.framework
        ),
        (lambda x: x * 1.02, False),
        (lambda x: numpy.where(x == x[5], numpy.nan, x), False),
        (lambda x: x[None], False),
        (lambda x: x[:0], False),
        (numpy.zeros_like, False),
        (lambda x: None, False),
        (lambda x: object(), False),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_a_wrong_answer_cannot_win(taking, answer, is_right, scale):
    rivals = {"plain": taking(2), "quick": taking(1, answer)}
    (point,) = quick(rivals, [scale], "cpu", setup=lambda scale: X * scale)
    assert (point.winner, statuses(point)[1]) == (
        ("quick", "ok") if is_right else ("plain", "wrong")
    )


@pytest.mark.parametrize(
    ("expected", "got", "is_right"),
    [
        (10**18, 10**18 + 1, False),
        (numpy.array([10**9]), numpy.array([10**9 + 1]), False),
        (0.1 + 0.2, 0.3, True),
        (float("nan"), float("nan"), True),
        ({"a": (1, X)}, {"a": [1, X]}, True),
        ({"a": (1, X)}, {"a": (1, -X)}, False),
        ({"a": 1}, {"b": 1}, False),
        ([1, 2], [1, 2, 3], False),
        (X * 1e-12, X * 0, False),
        (X * 1j, X * -1j, False),
        ("text", "test", False),
    ],
)
def test_answers_of_any_shape(taking, expected, got, is_right):
    rivals = {"a": taking(2, lambda _: expected), "b": taking(1, lambda _: got)}
    assert quick(rivals, [0], "cpu")[0].winner == ("b" if is_right else "a")


def test_the_check_can_be_widened_replaced_or_pointed_elsewhere(taking):
    rivals = {"rough": taking(1, lambda x: x * 1.02), "exact": taking(2)}

    def winner(**options):
        return quick(rivals, [0], "cpu", setup=lambda: X, **options)[0].winner

    assert winner(reference="exact") == "exact"
    assert winner(reference="exact", rtol=0.05) == winner(reference="exact", check=False) == "rough"
    assert winner(reference="exact", check=numpy.testing.assert_allclose) == "exact"
    assert winner(reference="exact", check=lambda a, b: a.shape == b.shape) == "rough"
    rivals["also exact"] = taking(3)
    assert winner() is None  # the first is outvoted


def test_a_reference_that_is_random_or_silent_is_reported(taking):
    rng = random.Random(0)
    result = quick({n: taking(1 + n, lambda _: rng.random()) for n in range(2)}, [0], "cpu")
    assert (result[0].best, "check=False" in str(result)) == ([], True)
    result = quick({n: taking(1 + n, lambda _: None) for n in range(2)}, [0], "cpu")
    assert (result[0].winner, "no answer was checked" in repr(result[0].notes)) == ("0", True)


def test_a_rival_that_works_in_place_changes_nobodys_inputs(taking):
    seen = set()

    def spying(function):
        return taking(1, lambda x: (seen.add(tuple(x)), function(x))[1])

    rivals = {"copy": spying(numpy.sort), "in place": spying(numpy.ndarray.sort)}
    rivals["backwards"] = spying(lambda x: x[::-1].sort())
    (point,) = quick(rivals, [0], "cpu", setup=lambda: numpy.array([2, 3, 1]))
    assert (statuses(point), seen) == (["ok", "ok", "wrong"], {(2, 3, 1)})


@pytest.mark.parametrize("at_call", [1, 3, 12])
def test_a_rival_that_fails_loses_only_that_point(taking, at_call):
    calls = []

    def fragile(n):
        calls.append(n)
        if n == 2 and calls.count(2) >= at_call:
            raise MemoryError("no room")
        return n

    rivals = {"sound": taking(8), "near": taking(9), "fragile": taking(1, fragile)}
    result = quick(rivals, [1, 2, 3], "cpu", max_time=0.5)
    assert [point.winner for point in result] == ["fragile", "sound", "fragile"]
    assert "'fragile' failed at 'param=2': MemoryError: no room." in str(result)


def test_a_rival_known_to_be_wrong_does_not_win_where_the_reference_fails(taking):
    rivals = {"right": taking(2, lambda n: 1 / n), "wrong": taking(1, lambda n: 7)}
    assert [point.best for point in quick(rivals, [1, 0], "cpu")] == [["right"], []]
    assert [point.best for point in quick(rivals, [0, 1], "cpu")] == [[], ["right"]]


def test_a_failing_setup_and_ctrl_c_keep_the_other_points(taking):
    def setup(n):
        if n == 3:
            raise KeyboardInterrupt
        return 1 / n

    result = quick([taking(1)], {"n": range(5)}, "cpu", setup=setup)
    assert ([statuses(point) for point in result], result.not_run) == (
        [["failed"], ["ok"], ["ok"]],
        2,
    )


def test_how_values_reach_the_functions(clock):
    seen = {}

    def note(key, *values):
        clock.advance(1e-3)
        seen[key] = values

    rivals = {
        "unpacked": lambda a, b, n=None: note("unpacked", a, b, n),
        "whole": lambda pair: note("whole", pair),
        "tuned": lambda a, b, *, block: note("tuned", block),
    }
    quick(rivals, [{"n": 3, "block": 32}], "cpu", setup=lambda n: (n, -n))
    assert seen == {"unpacked": (3, -3, None), "whole": ((3, -3),), "tuned": (32,)}
    quick([lambda a, b: note("keywords", a, b)], [5], "cpu", setup=lambda n: {"b": n, "a": 1})
    assert seen["keywords"] == (1, 5)


def test_on_a_device_with_the_launch_hidden(sim, launcher):
    rivals = {
        "a": launcher(2.5e-6),
        "b": launcher(2e-6),
        "waits": sim.synchronize,
    }
    plain = quick({name: rivals[name] for name in "ab"}, [1], "sim")
    assert (plain[0].winner, "hide_launch=True" in str(plain)) == (None, True)
    (point,) = quick(rivals, [1], "sim", hide_launch=True)
    assert (point.winner, statuses(point)) == ("b", ["ok", "ok", "failed"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"functions": [lambda n: n, lambda n: n]}, "distinct names"),
        ({"params": {"n": []}}, "no values"),
        ({"params": {"n": [1, 1]}}, "two points read"),
        ({"params": {"median": [1]}}, "cannot name a parameter"),
        ({"params": {"n": range(10**12)}}, "the limit"),
        ({"params": dict.fromkeys("abcdefgh", range(100))}, "the limit"),
        ({"reference": "ab"}, "Did you mean 'abs'"),
        ({"rtol": -1}, "rtol=-1"),
        ({"hide_launch": True}, "needs a device with a clock"),
        ({"hide_launch": True, "device": None}, "needs a device with a clock"),
    ],
)
def test_a_wrong_call(options, message):
    with pytest.raises(ValueError, match=message):
        sweep(**{"functions": [abs], "params": [1], "device": "cpu"} | options)


@pytest.mark.framework
def test_it_saves_reports_plots_and_compares(taking, here, capsys):
    def save(path, cost, answer=lambda n: n):
        rivals = {"=a|$x$": taking(2), "b": taking(cost, answer)}
        result = quick(rivals, {"n": [1, 2], "kind": ["p", "q"]}, "cpu", setup=lambda n: n, bytes=8)
        result.save(path)
        return result

    result = save("old.json", 1)
    assert Sweep.load("old.json") == result
    assert main(["report", "old.json", "--format=csv", "--plot=p.svg"]) == 0
    first = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (first["rival"], first["winner"], first["n"]) == ("'=a|$x$", "b", "1")
    assert all(text in (here / "p.svg").read_text() for text in ("kind=q", "#0072b2", "#d55e00"))
    with pytest.raises(ValueError, match="use n or kind"):
        result.plot("p.png", x="m")
    save("slower.json", 1.5)
    save("wrong.json", 1, lambda n: 1)
    for new, outcomes in ("old", {"same"}), ("slower", {"slower"}), ("wrong", {"broken"}):
        assert main(["compare", "old.json", f"{new}.json", "--format=json", "--threshold=10%"]) == (
            new != "old"
        )
        found = json.loads(capsys.readouterr().out)["findings"]
        assert {each["outcome"] for each in found if each["name"].startswith("b n=2")} == outcomes


def test_the_first_saved_sweep_opens():
    result = devtimer.Sweep.load(ROOT / "tests" / "samples" / "sweep-v1.json")
    assert [statuses(point) for point in result] == [["ok", "wrong", "failed"]]


Pair = collections.namedtuple("Pair", "x")


@dataclasses.dataclass(frozen=True)
class Record:
    x: object


@pytest.mark.parametrize(
    "kind", [Pair, Record, types.SimpleNamespace, collections.OrderedDict, None]
)
def test_inputs_in_any_plain_container_are_copied(taking, kind):
    def on_x(function):
        def rival(given=None, x=None):
            return timed(getattr(given, "x", given) if x is None else x)

        timed = taking(1, function)
        return rival

    x = numpy.array([2, 3, 1])
    rivals = {"copy": numpy.sort, "in place": numpy.ndarray.sort, "nothing": lambda x: x}
    rivals = {name: on_x(function) for name, function in rivals.items()}
    setup = kind and (lambda: kind(x=x))
    (point,) = quick(rivals, [{"x": x}] if kind is None else [0], "cpu", setup=setup)
    assert (statuses(point)[::2], x.tolist()) == (["ok", "wrong"], [2, 3, 1])


@pytest.mark.framework
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_copies_keep_their_strides(taking, library):
    def strides(x):
        return x.strides if library == "numpy" else x.stride()

    def in_place(x):
        seen.add(strides(x))
        x *= 2

    x, seen = __import__(library).ones((8, 6))[::2, 1::3], set()
    (point,) = quick(
        {"a": taking(1, lambda x: x * 2), "b": taking(1, in_place)}, [0], "cpu", setup=lambda: x
    )
    assert (statuses(point), seen, float(x.sum())) == (["ok", "ok"], {strides(x)}, 8)


def test_what_is_written_counts_as_the_answer(clock):
    def rival(work, status=0):
        return lambda x, out: (clock.advance(1e-3), work(x, out), status)[-1]

    rivals = {
        "kernel": rival(lambda x, out: numpy.exp(x, out=out)),
        "scratch": rival(lambda x, out: numpy.copyto(out, numpy.exp(x, out=x)), None),
        "idle": rival(lambda x, out: None),
    }
    (point,) = quick(rivals, [0], "cpu", setup=lambda: (X, X * 0))
    assert statuses(point) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize(
    ("expected", "got", "is_right"),
    [
        (numpy.where(X > 0.5, X, -1e9), numpy.where(X > 0.5, 0, -1e9).astype("f4"), False),
        (numpy.ma.masked_less(X, 0), numpy.ma.masked_less(X, 0.5), False),
        (float(numpy.float32(1000.0015)), float(numpy.float32(1000.0001)), True),
        (1000.0015, 1000.0001, False),
        (numpy.array(["NaT"], "M8[s]"), numpy.array(["NaT"], "M8[s]"), True),
    ],
)
def test_masks_and_narrow_floats(taking, expected, got, is_right):
    test_answers_of_any_shape(taking, expected, got, is_right)


def test_what_the_check_cannot_see_is_said(taking):
    def notes(answer, **options):
        return str(quick({n: taking(1, answer) for n in "ab"}, [0], "cpu", **options)[0].notes)

    assert "the very same array" in notes(lambda _: X)
    assert X[0] == -1
    assert "in the answer was not checked" in notes(lambda _: (object(), 1))
    assert notes(lambda _: X + 1, check=numpy.isclose) == "[]"


@pytest.mark.framework
def test_inputs_that_cannot_be_read_or_copied_still_run(clock):
    import jax
    import torch

    def setup():
        leaf = torch.ones(3, requires_grad=True)
        sparse = torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6), check_invariants=False)
        return jax.random.key(0), sparse, leaf, (leaf * 2).sum()

    def rival(key, sparse, leaf, loss):
        clock.advance(1e-3)
        return torch.autograd.grad(loss, leaf, retain_graph=True)

    assert statuses(quick({"a": rival, "b": rival}, [0], "cpu", setup=setup)[0]) == ["ok", "ok"]


def test_a_stand_in_needs_a_majority(taking):
    rivals = {"a": lambda n: 1 / 0, "wrong": taking(1, lambda n: 7), "right": taking(2)}
    (point,) = quick(rivals, [3], "cpu")
    assert (point.best, statuses(point)) == ([], ["failed", "ok", "ok"])
    (point,) = quick(rivals | {"also right": taking(3)}, [3], "cpu")
    assert (point.best, statuses(point)) == (["right"], ["failed", "wrong", "ok", "ok"])
    rivals |= {"also right": taking(3), "otherwise wrong": taking(1, lambda n: 8)}
    assert quick(rivals, [3], "cpu")[0].best == []


def test_rivals_that_return_nothing_do_not_stand_in(taking):
    silent = taking(1, lambda n: None)
    rivals = {"a": lambda n: 1 / 0, "silent": silent, "mute": silent, "right": taking(2)}
    assert quick(rivals, [3], "cpu")[0].best == []


def test_a_parameter_reaches_a_default_or_is_said_to_do_nothing(taking):
    rival = {"tuned": lambda x, block=1: taking(block)(x)}
    result = quick(rival, {"n": [1], "block": [2, 6], "idle": [0, 1]}, "cpu", setup=lambda n: n)
    assert [round(row["median"] * 1e3) for row in result.rows()] == [2, 2, 6, 6]
    assert result[0].notes == ["no rival or setup takes the parameter 'idle', so it did nothing"]
    with pytest.raises(ValueError, match="two points read 'm=1 n=2'"):
        quick(rival, [{"m": 1, "n": 2}, {"n": 2, "m": 1}], "cpu")


def test_a_rival_that_warms_up_late_is_heard_again(taking):
    calls = itertools.count()
    rivals = {"steady": taking(2), "late": taking(lambda _: 20 if next(calls) < 12 else 0.2)}
    assert sweep(rivals, [0], "cpu")[0].winner == "late"


def test_a_clock_that_fails_while_a_loser_is_heard_again_costs_no_result(sim):
    calls = itertools.count()

    def slow(_):
        sim.launch(0.02)
        if next(calls) == 12:
            sim.misread = lambda seconds: 0.0

    with caught():
        (point,) = sweep({"quick": lambda _: sim.launch(0.002), "slow": slow}, [0], "sim")
    assert (point.winner, point["slow"].measurement.source) == ("quick", "host")


def test_a_winner_whose_mean_is_worse_is_pointed_out(taking):
    rng = random.Random(0)
    rivals = {"even": taking(1), "spiky": taking(lambda _: 20 if rng.random() < 0.15 else 0.9)}
    result = sweep(rivals, [0], "cpu")
    assert "'even' loses on the median, but its tail is faster" in str(result[0].notes)
    found = devtimer.compare(*(functools.partial(f, 0) for f in rivals.values()), "cpu")
    assert (found.outcome, found.tail) == ("faster", "slower")


def test_a_sweep_whose_answers_can_no_longer_be_checked_fails_a_gate(taking, here, capsys):
    for path, answer in ("old.json", abs), ("new.json", lambda n: None):
        quick({"a": taking(1, answer), "b": taking(1)}, [2], "cpu", name=None).save(path)
    assert main(["compare", "old.json", "new.json"]) == 1
    assert "can no longer be checked" in capsys.readouterr().out


def test_a_shared_output_buffer_does_not_answer_for_the_next_rival(taking):
    out = X * 0
    rivals = {
        "whole": taking(3, lambda x: numpy.exp(x, out=out)),
        "tail skipped": taking(1, lambda x: (numpy.exp(x[:-1], out=out[:-1]), out)[1]),
        "also whole": taking(2, lambda x: numpy.exp(x, out=out)),
    }
    (point,) = quick(rivals, [0], "cpu", setup=lambda: X)
    assert (point.winner, statuses(point)) == ("also whole", ["ok", "wrong", "ok"])


@pytest.mark.parametrize("slowdown", [1, 2, 5])
def test_rivals_that_stop_early_keep_their_places_when_the_machine_slows(taking, clock, slowdown):
    rng, began = random.Random(0), clock.true

    def rival(cost, noise=0.0):
        def now(_):
            return cost * rng.lognormvariate(0, noise) * (slowdown if clock.true > began + 6 else 1)

        return taking(now)

    rivals = {"a": rival(4, 0.2), "b": rival(4.08, 0.2), "slow": rival(7), "slower": rival(20)}
    result = sweep(rivals, [1], "cpu", bytes=1e6, max_time=40 if slowdown > 1 else 5)
    rows = {row["rival"]: row for row in result.rows()}
    for name, cost in ("slow", 7), ("slower", 20):
        assert rows[name]["median"] / rows["a"]["median"] == pytest.approx(cost / 4, rel=0.15)
        assert rows[name]["bytes_per_second"] < rows["a"]["bytes_per_second"]
    assert ("scaled" in str(result)) == (slowdown > 1)
