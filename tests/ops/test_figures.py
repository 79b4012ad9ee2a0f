"""The marks on figures, their throughput, and their plots."""

import dataclasses
import json

import pytest
from op_cases import QUICK, opened, small_case
from support import ROOT

from devtimer import ops
from devtimer._benchmarking import harness
from devtimer._cli import main
from devtimer._render import plots
from devtimer.ops import _throughput
from devtimer.ops._preparation import prepare

SAMPLE = ROOT / "tests" / "samples" / "ops-v1.json"
STEADY = [0.05, 0.0501, 0.0502]


@pytest.fixture
def measured(monkeypatch):
    """What every measurement finds."""
    found, bench = {"samples": STEADY, "limited_by": None}, harness.bench
    monkeypatch.setattr(
        harness, "bench", lambda *a, **options: dataclasses.replace(bench(*a, **options), **found)
    )
    return found


def line(results, start):
    return " ".join(
        next(each for each in repr(results).splitlines() if each.startswith(start)).split()
    )


def test_a_view_is_marked_where_it_is_one_and_has_no_throughput(measured, sycl):
    results = ops.run("flip", framework=["numpy", "torch", "dpnp", "jax"], **QUICK)
    assert [result.view for result in results] == [True, False, True, False]
    assert [result.bytes_per_second is None for result in results] == [True, False, True, False]
    assert line(results, "flip").startswith("flip 8x8 50.1 ms v 50.1 ms 50.1 ms ")
    assert "v: a view" in repr(results)


@pytest.mark.parametrize("framework", ["numpy", "torch", "dpnp"])
def test_whether_it_is_a_view_follows_from_the_real_output(framework, sycl):
    options = QUICK | {"framework": framework, "strides": ["contiguous", "transposed"]}
    results = ops.run(["reshape", "slice", "copy"], **options)
    assert [result.view for result in results] == [True, False, True, True, False, False]


@pytest.mark.framework
@pytest.mark.parametrize(
    ("found", "cell"),
    [
        ({}, "50.1 ms"),
        ({"samples": [0.0017, 0.0516, 0.172]}, "51.6 ms ~"),
        ({"samples": [0.05]}, "50.0 ms ~"),
        ({"limited_by": "launch"}, "50.1 ms L"),
        ({"limited_by": "markers"}, "50.1 ms M"),
    ],
)
def test_noise_and_limits_are_kept_and_marked_for_both_passes(measured, found, cell):
    measured.update(found)
    ops.run("sin", framework=["torch", "numpy"], output="out.json", **QUICK)
    result, _ = results = ops.Results.load("out.json")
    assert (result.noisy, result.backward_noisy) == ("~" in cell,) * 2
    assert (result.limited_by, result.backward_limited_by) == (found.get("limited_by"),) * 2
    assert line(results, "sin") == f"sin 8x8 {cell} {cell} {cell}"


@pytest.mark.parametrize(
    ("name", "options", "moved", "flops"),
    [
        ("add", {}, 3 * 256, None),
        ("add", {"dtype": "int8"}, 3 * 64, None),
        ("less", {}, 256 + 32 + 64, None),
        ("sin", {"strides": "stepped"}, 2 * 256, None),
        ("sin", {"strides": "0x1"}, 32 + 256, None),
        ("zeros_like", {}, 256, None),
        ("take", {"shape": "100x8:2"}, 16 + 2 * 64, None),
        ("matmul", {"shape": "3x5:5x7"}, 4 * (15 + 35 + 21), 210),
        ("matmul", {"shape": "3x5:5x7", "dtype": "complex64"}, 8 * (15 + 35 + 21), 840),
        ("eigvalsh", {}, None, None),
    ],
)
def test_throughput_is_the_work_over_the_median(name, options, moved, flops):
    (result,) = ops.run(name, framework="numpy", **QUICK | options)
    rates = result.bytes_per_second, result.flops_per_second
    assert [rate and round(rate * result.median) for rate in rates] == [moved, flops]


@pytest.mark.framework
@pytest.mark.parametrize(
    ("name", "shape", "params"),
    [
        ("batch_matmul", "2x3x5:2x5x7", {}),
        ("gemm", "3x7:3x5:5x7", {}),
        ("linear", "3x5:7x5:7", {}),
        ("attention", "1x2x3x4:1x2x6x4:1x2x6x5", {}),
        ("conv2d", "2x3x9x8:5x3x3x2", {"stride": 2, "padding": 1}),
        ("conv_transpose1d", "2x3x5:3x4x4", {"stride": 3}),
    ],
)
def test_counts_of_flops_agree_with_torchs_counter(name, shape, params):
    from torch.utils.flop_counter import FlopCounterMode

    case = small_case(name, shape, **params)
    call, _ = prepare(case, opened("torch", "cpu"), seed=0)
    with FlopCounterMode(display=False) as counter:
        call.function(*call.arguments)
    assert _throughput.flops(case) == counter.get_total_flops()


@pytest.mark.framework
def test_the_table_shows_flops_or_else_bytes(measured):
    alone = ops.run(["matmul", "add"], framework="numpy", **QUICK)
    assert line(alone, "matmul").endswith(" 20.4 kFLOP/s")
    assert line(alone, "add").endswith(" 15.3 kB/s")
    both = repr(ops.run("add", framework=["numpy", "torch"], **QUICK))
    assert both.partition("Throughput")[2].count("15.3 kB/s") == 2


def test_the_first_releases_csv_columns_come_first(capsys):
    (stored,) = json.loads(SAMPLE.read_bytes())["results"]
    columns = [key for key in stored if not key.endswith("samples")]
    assert main(["report", str(SAMPLE), "--format=csv"]) == 0
    assert capsys.readouterr().out.startswith(",".join([*columns, "input_shapes"]))


def test_an_impossible_rate_in_a_file_is_named(tmp_path):
    document = json.loads(SAMPLE.read_bytes())
    document["results"][0]["flops_per_second"] = -1
    (tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="`flops_per_second` of 'sin 8x8' is -1"):
        ops.Results.load("edited.json")


@pytest.mark.framework
def test_a_plot_groups_by_operator_with_a_fixed_colour_for_each_framework(monkeypatch):
    drawn = []
    monkeypatch.setattr(plots, "save", lambda axes, path: drawn.append(axes))
    ops.run(["sin", "cos"], framework="numpy", output="first.json", **QUICK)
    ops.run("sin", framework=["numpy", "torch"], output="next.json", **QUICK | {"shape": "4x4"})
    assert main(["report", "first.json", "next.json", "--plot", "plot.png"]) == 0
    ops.Results.load("first.json").plot("plot.png")

    def colours(axes):
        (legend,) = axes.figure.legends
        pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
        return {text.get_text(): handle.get_color() for text, handle in pairs}

    rows = [label.get_text() for label in drawn[0].get_yticklabels()]
    assert rows == ["sin 8x8", "sin 4x4", "sin 4x4 backward", "cos 8x8"]
    torch, numpy = colours(drawn[0])["torch"], colours(drawn[1])["numpy"]
    assert torch != numpy == colours(drawn[0])["numpy"]
    medians = [each.get_color() for each in drawn[0].lines if each.get_marker() == "o"]
    assert medians == [numpy, numpy, torch, torch, numpy]
