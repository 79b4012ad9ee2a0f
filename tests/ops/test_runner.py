import csv
import json
import sys
import time

import pytest
from op_cases import FLAGS, QUICK
from support import ROOT, output, python

from devtimer import ops
from devtimer._cli import main
from devtimer.ops import _frameworks


def by_name(results):
    return {(result.op, result.framework): result for result in results}


def test_importing_devtimer_does_not_load_it():
    code = "import sys, devtimer; devtimer.timed; print('devtimer.ops' in sys.modules)"
    assert output(python(code)) == "False"


def test_statuses_passes_inputs_and_memory(sycl):
    results = ops.run(
        ["softmax", "erf", "sample_normal"], framework=["torch", "numpy", "dpnp"], **QUICK
    )
    found = by_name(results)
    assert [found["softmax", name].status for name in ("torch", "numpy")] == ["native", "composed"]
    assert (found["erf", "numpy"].status, found["erf", "numpy"].median) == ("unsupported", None)
    assert found["softmax", "torch"].backward_median > 0
    assert found["softmax", "numpy"].backward_median is None
    assert found["softmax", "numpy"].peak_memory >= 8 * 8 * 4
    assert (found["softmax", "dpnp"].inputs, found["softmax", "dpnp"].count) == (
        ["float32[8, 8]"],
        3,
    )
    assert found["softmax", "dpnp"].source == "device"
    fallback = found["sample_normal", "dpnp"]
    assert (fallback.status, fallback.source) == ("host fallback", "host")
    table = repr(results).splitlines()
    assert table[1].split() == ["operator", "torch", "backward", "numpy", "dpnp"]
    assert "Skipped in numpy: erf (numpy has no such operator)." in table


def test_a_result_on_the_host_is_never_device_time(sycl):
    ops.register("detour", dpnp=lambda dpnp, x: dpnp.asnumpy(x) + 1)
    (result,) = ops.run("detour", framework="dpnp", **QUICK)
    assert (result.status, result.source) == ("host fallback", "host")


def test_failing_and_slow_operators_do_not_end_the_run():
    ops.register("fails", lambda xp, x: 1 / 0)
    ops.register("exits", lambda xp, x: exit(1))
    ops.register("hangs", lambda xp, x: time.sleep(600))
    results = ops.run(["fails", "exits", "hangs", "sin"], framework="numpy", timeout=1, **QUICK)
    assert [result.status for result in results] == ["error", "error", "error", "native"]
    assert (results[0].reason, results[2].reason) == (
        "ZeroDivisionError: division by zero",
        "it took over 1 s",
    )


def test_ctrl_c_keeps_prints_and_saves_what_was_done(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import signal, devtimer.ops\n"
        "devtimer.ops.register('stop', lambda xp, x: signal.default_int_handler(2, None))"
    )
    assert main(["ops", "sin", "stop", "cos", "--load=mine.py", "-o", "out.json", *FLAGS]) == 130
    assert "2 cases were not run" in capsys.readouterr().out
    assert [result.op for result in ops.Results.load("out.json")] == ["sin"]


@pytest.mark.framework
def test_inputs_are_seeded_and_the_same_everywhere():
    seen = []
    ops.register(
        "spy", lambda xp, x: seen.append(float(x[0, 0])) or x, inputs=["positive"], backward=False
    )
    ops.run("spy", framework=["numpy", "torch"], **QUICK)
    assert len(set(seen)) == 1
    ops.run("spy", framework="numpy", seed=1, **QUICK)
    assert len(set(seen)) == 2


def test_shapes_and_dtypes_that_an_operator_cannot_take_are_skipped():
    options = QUICK | {"shape": (8, 4), "dtype": ["int32", "bfloat16"]}
    results = ops.run(["add", "log", "inv", "conv2d"], framework="numpy", **options)
    assert [result.status for result in results] == ["native"] + ["unsupported"] * 7
    assert "needs a shape like 16x16x48x48" in results[-1].reason


def test_inputs_too_large_are_refused_before_anything_runs():
    calls = []
    ops.register("spy", lambda xp, x: calls.append(x), shapes=[(2, 2)])
    for name, options in (
        ("sin", {"shape": ["2x2", "10000000x10000000"]}),
        ("matmul", {"shape": "10000000x1"}),
        ("random_normal", {"shape": ["2x2", "10000000x10000000"]}),
        ("tile", {"params": {"times": 10**12}}),
    ):
        with pytest.raises(ValueError, match="use a smaller shape"):
            ops.run(["spy", name], framework="numpy", **options)
    assert not calls


def test_a_file_gives_choices_that_arguments_override(tmp_path):
    text = 'dtypes = "Float64"\n[ops.topk]\nshapes = [[4, 9], "3 x 7"]\n'
    text += "params = { k = 2 }\n[ops.sin]\n"
    (tmp_path / "ops.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    options = {"config": "ops.toml", "framework": "numpy", "runs": 1}
    assert [(r.op, r.shape, r.dtype, r.params) for r in ops.run(**options)] == [
        ("topk", [4, 9], "float64", {"k": 2}),
        ("topk", [3, 7], "float64", {"k": 2}),
        ("sin", [1024, 1024], "float64", {}),
    ]
    (result,) = ops.run("topk", shape="5x5", params={"topk.k": 3}, **options)
    assert (result.shape, result.params) == ([5, 5], {"k": 3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shaeps = [[2]]", "'shaeps'. Did you mean 'shapes'"),
        ("[ops.matmull]", "'matmull'. Did you mean 'matmul'"),
        ("[ops.topk]\nparams = { kk = 1 }", "'kk'. Did you mean 'k'"),
        ("[ops.topk]\nparams = { k = 'two' }", "must be like 5"),
        ("dtypes = ['flaot32']", "Did you mean 'float32'"),
        ("shapes = [[0, 2]]", "is not a shape"),
        ("shapes = '1,024x8'", "ambiguous"),
        ("[ops.topk]\nparams = { k = [] }", "from 1 to 1000 values"),
        ("[ops.topk]\nparams = { k = 1, K = 2 }", "has k twice"),
        ("[ops.topk]\n[ops.TopK]", "two tables for topk"),
        ("[ops.conv1d]\nparams = { stride = [1, 0] }", "stride must be from 1 to"),
        ("strides = 'transpose'", "Did you mean 'transposed'"),
        ("strides = [8, -1]", "is not a layout"),
        ("shapes = '8x8:'", "is not a shape"),
        ("ops = ['sin']", "give each operator a table"),
        ("shapes = [", "not valid UTF-8 TOML"),
        ("", "is empty"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, capsys, text, message):
    (tmp_path / "ops.toml").write_text(text)
    assert main(["ops", "--config", "ops.toml"]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "ops.toml" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sine"], "Did you mean 'sin'"),
        (["--category", "randm"], "Did you mean 'random'"),
        (["--framework", "pytorch"], "Did you mean 'torch'"),
        (["--framework", "numpy", "--device", "cuda"], "numpy cannot run on"),
        (["sin", "--runs", "0"], "runs=0 is not valid"),
        (["sin", "--param", "k=1"], "unknown parameter 'k'"),
        (["topk", "--param", "k=1,2"], "write several as k=[5, ...]"),
        (["topk", "--param", "k=two", "--param", "k=1"], "must be like 5"),
        (["multi_sgd_update", "--param", "tensors=1000000000"], "must be from 1 to 1024"),
        (["sin", "--dtype", "int7"], "Did you mean 'int8'"),
        (["sin", "--config", "absent.toml"], "absent.toml"),
        (["sin", "--plot", "plot.gif"], ".png or .svg"),
        pytest.param(
            ["sin", "--framework", "jax", "--device", "cpu:7"],
            "jax has no device 'cpu:7'",
            marks=pytest.mark.framework,
        ),
        (["matmul", "--framework", "numpy", "--shape", "9999999x1:1x9999999"], "smaller shape"),
        (["sin", "--framework", "numpy", "--strides", "9999999999999x1"], "or other strides"),
    ],
)
@pytest.mark.parametrize("dry", [[], ["--list"]], ids=["run", "list"])
def test_a_wrong_call_exits_2(capsys, arguments, message, dry):
    assert main(["ops", *arguments, *dry]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.framework
def test_formats_files_plots_and_comparison(tmp_path, capsys):
    assert main(["ops", "sin", "--shape=8x8", "--format=json", "-o", "old.json", *FLAGS]) == 0
    (entry,) = json.loads(capsys.readouterr().out)["results"]
    assert entry.keys() >= {"op", "category", "framework", "status", "median", "backward_median"}
    ops.register("sin", lambda xp, x: time.sleep(0.05) or x, replace=True)
    assert main(["ops", "sin", "--shape=8x8", "-o", "new.json", "--plot", "p.svg", *FLAGS]) == 0
    assert main(["compare", "old.json", "new.json"]) == 1
    assert "Different status for all: native, then composed." in capsys.readouterr().out
    assert main(["ops", "cos", "--shape=8x8", "-o", "out.csv", *FLAGS]) == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["median"]) > 0
    assert "sin 8x8" in (tmp_path / "p.svg").read_text()


def test_list_and_the_saved_sample(capsys):
    assert main(["ops", "--list", "--category", "random", "--format", "json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["operators"]) == 18
    assert main(["report", str(ROOT / "tests" / "samples" / "ops-v1.json")]) == 0
    assert "sin 8x8" in capsys.readouterr().out


def test_dpnps_first_draw_is_not_taken_for_a_fallback(sycl):
    code = """
        import devtimer.ops
        names = ["random_uniform", "random_gamma", "random_exponential", "random_poisson"]
        print(*(r.status for r in devtimer.ops.run(names, framework="dpnp", shape="8x8", runs=1)))
    """
    assert output(python(code)) == "native native native native"


def test_dpnp_is_left_as_it_was_found(sycl):
    def watched():
        modules = [module for name, module in sys.modules.items() if name.startswith("dpnp.")]
        origins = {m.__name__: m.call_origin for m in modules if "call_origin" in vars(m)}
        return origins, dict(vars(sys.modules["dpnp.config"]))

    framework = _frameworks.open_framework("dpnp", "cpu")
    before = watched()
    with pytest.raises(KeyError), framework.fallbacks():
        assert watched() != before
        raise KeyError
    assert watched() == before
