"""Operator runs under a gate, and with their launches hidden."""

import json
import time

import pytest
from op_cases import QUICK

from devtimer import ops
from devtimer._cli import main
from devtimer.ops import _runner


def outcomes(capsys, old, new):
    for path, function in ("old.json", old), ("new.json", new):
        ops.register("nap", function, replace=True)
        ops.run(["nap", "copy"], framework="numpy", output=path, **QUICK | {"runs": 9})
    status = main(["compare", "old.json", "new.json", "--format=json", "--threshold=copy*=9900%"])
    findings = json.loads(capsys.readouterr().out)["findings"]
    return status, *(each["outcome"] for each in findings if each["name"].startswith("nap"))


def napping(seconds):
    return lambda xp, x: time.sleep(seconds) or x + 1


def test_an_operator_that_became_too_slow_to_sample_fails(capsys, monkeypatch):
    monkeypatch.setattr(_runner, "_SLOW_CALL", 0.2)
    assert outcomes(capsys, napping(0.001), napping(0.25)) in [(1, "slower"), (1, "broken")]
    assert ops.Results.load("new.json")[0].count == 1


def test_an_operator_that_now_raises_fails(capsys):
    assert outcomes(capsys, napping(0.001), lambda xp, x: 1 / 0) == (1, "broken")


def test_the_pace_survives_a_file_and_rows_hold_plain_data():
    results = ops.run("exp", framework="numpy", output="run.json", **QUICK)
    assert ops.Results.load("run.json")[0].pace == results[0].pace
    assert json.loads(json.dumps(results.rows()))[0]["pace"]["typical"] > 0


def test_hiding_is_refused_where_no_framework_has_a_device(capsys):
    with pytest.raises(ValueError, match="numpy on cpu has none"):
        ops.run("exp", framework="numpy", hide_launch=True)
    assert main(["ops", "exp", "--framework=numpy", "--hide-launch", "--list"]) == 2
    assert "drop hide_launch" in capsys.readouterr().err


def test_each_pass_is_hidden_if_it_can_be_and_marked_if_not(sycl):
    ops.register("waits", lambda xp, x: x * float(x.sum()))
    options = {"shape": "256x256", "device": "dpctl:cpu", "max_time": 0.1, "hide_launch": True}
    results = ops.run(["negative", "waits", "reshape"], framework=["dpnp", "numpy"], **options)
    assert [result.hide_launch for result in results] == [True, *[False] * 5]
    assert all(result.median for result in results)
    text = " ".join(repr(results).split())
    assert "waits (the launch is included: it waits for the device)" in text
    assert "Medians with the launch hidden" in text and "+: its launch could not" in text


def test_an_operator_that_is_no_longer_supported_fails(capsys):
    def gone(xp, x):
        raise NotImplementedError("no kernel")

    assert outcomes(capsys, napping(0.001), gone) == (1, "broken")


def test_windows_that_skip_most_of_their_input_do_not_count_it():
    options = QUICK | {"shape": "1x1x64x64", "params": {"stride": 16}}
    (result,) = ops.run("max_pool2d", framework="numpy", **options)
    assert result.bytes_per_second * result.median == pytest.approx(4 * (16 * 4 + 16))
