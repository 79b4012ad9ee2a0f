"""Shapes for each input, layouts, lists of values and dtypes, and the dry run that lists them."""

import json

import pytest
from op_cases import FLAGS, QUICK, compute, opened, small_case
from support import ROOT

from devtimer import ops
from devtimer._benchmarking import harness
from devtimer._cli import main
from devtimer.ops._catalogue import BUILT_IN
from devtimer.ops._preparation import prepare
from devtimer.ops._result import passes


def run(names, **options):
    return ops.run(names, **QUICK | {"framework": "numpy"} | options)


def names_of(results):
    return [name for result in results for name, _ in passes(result)]


@pytest.mark.parametrize(
    "shape", ["3x5:5x7", "3 x 5 : 5 x 7", [[(3, 5), (5, 7)]], [("3x5", "5x7")]]
)
def test_each_input_can_have_its_own_shape(shape):
    (result,) = run("matmul", shape=shape)
    assert (result.inputs, result.status) == (["float32[3, 5]", "float32[5, 7]"], "native")
    assert (result.shape, result.input_shapes) == ([3, 5], [[3, 5], [5, 7]])


def test_a_list_of_shapes_is_still_a_case_for_each():
    assert names_of(run("add", shape=[(3, 5), (5, 7), "2x3,4"])) == [
        "add 3x5 numpy",
        "add 5x7 numpy",
        "add 2x3x4 numpy",
    ]


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("matmul", {"shape": "3x5:6x7"}, "MxK:KxN"),
        ("matmul", {"shape": "3x5:5x7:7x2"}, "of which it has 2"),
        ("add", {"shape": "3x5:4"}, "broadcast"),
        ("sin", {"shape": "3x5:5x7"}, "takes a single shape"),
        ("conv2d", {"shape": "1x3x8x8:4x2x3x3"}, "NxCxHxW:OxCxKxK"),
        ("conv1d", {"shape": "1x3x2"}, "kernel no larger"),
        ("sin", {"strides": "channels_last"}, "rank for channels_last"),
        ("sin", {"strides": "4x2x1"}, "rank for 4x2x1"),
        ("sin", {"strides": "stepped:stepped"}, "of which it has 1"),
        ("sort", {"dtype": "complex64"}, "needs real numbers"),
        ("mixed_sgd_update", {"dtype": "float32"}, "needs float16 or bfloat16"),
    ],
)
def test_a_case_that_does_not_fit_is_skipped_with_the_reason(name, options, reason):
    (result,) = run(name, **options)
    assert result.status == "unsupported"
    assert reason in result.reason


def test_weights_of_their_own_shape_settle_the_kernels_size():
    results = run("conv2d", shape="1x3x8x8:4x3x5x5", params={"size": [1, 3], "stride": 2})
    assert names_of(results) == ["conv2d 1x3x8x8:4x3x5x5 stride=2 numpy"]


@pytest.mark.framework
@pytest.mark.parametrize("name", ["numpy", "torch", "dpnp"])
@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("transposed", (60, 20, 1, 4)),
        ("stepped", (120, 40, 10, 2)),
        ("Channels-Last", (60, 1, 15, 3)),
        ("200x50x8x1", (200, 50, 8, 1)),
    ],
)
def test_a_layout_changes_the_memory_and_not_the_values(name, layout, strides, request):
    if name == "dpnp":
        request.getfixturevalue("sycl")
    framework = opened(name, "cpu")
    plain, laid_out = (
        small_case("add", "2x3x4x5", strides=f"contiguous:{s}") for s in ("contiguous", layout)
    )
    strides_of = {
        "numpy": lambda x: tuple(step // 4 for step in x.strides),
        "torch": lambda x: x.stride(),
        "dpnp": lambda x: x.get_array().strides,
    }[name]
    call, _ = prepare(laid_out, framework, seed=0)
    assert list(map(strides_of, call.arguments)) == [(60, 20, 5, 1), strides]
    assert (compute(plain, framework)[0][1] == compute(laid_out, framework)[0][1]).all()


@pytest.mark.framework
def test_one_layout_goes_to_every_input_that_can_have_it_in_both_passes():
    seen = set()

    def spy(xp, x, row):
        seen.add((x.stride(), row.stride(), x.requires_grad))
        return x * row

    ops.register("spy", spy, inputs=2, shapes=["3x5:5"])
    run("spy", framework="torch", shape=None, strides="transposed")
    assert seen == {((1, 3), (1,), False), ((1, 3), (1,), True)}


def test_a_repeated_param_is_a_list_and_every_case_has_its_own_row_and_name(capsys, monkeypatch):
    benched, bench = [], harness.bench
    monkeypatch.setattr(
        harness,
        "bench",
        lambda *a, **options: benched.append(options["name"]) or bench(*a, **options),
    )
    values = ["--param=k=1", "--param=K=[2, 1]", "--strides=contiguous", "--strides=transposed"]
    assert main(["ops", "topk", "--shape=8x8", *values, "-o", "out.json", *FLAGS]) == 0
    cases = [f"topk 8x8 {layout}k={k}" for layout in ("", "strides=transposed ") for k in (1, 2)]
    assert names_of(ops.Results.load("out.json")) == benched == [f"{c} numpy" for c in cases]
    table = capsys.readouterr().out
    assert [table.count(case) for case in cases] == [1] * 4


def test_files_that_differ_only_in_a_parameter_merge(capsys):
    for k in 1, 2:
        run("topk", params={"k": k}, output=f"{k}.json")
    assert main(["report", "1.json", "2.json"]) == 0
    assert "topk 8x8 k=2" in capsys.readouterr().out


def test_a_file_takes_lists_layouts_and_shapes_for_each_input(tmp_path):
    (tmp_path / "ops.toml").write_text(
        "strides = 'stepped'\n[ops.matmul]\nshapes = ['2x3:3x4', [[4, 3], [3, 2]]]\n"
        "[ops.clip]\nshapes = [4, 4]\nstrides = [[8, 1]]\nparams = { high = [1, 2.5], low = 0 }\n"
    )
    assert names_of(run(None, shape=None, config="ops.toml")) == [
        "matmul 2x3:3x4 strides=stepped numpy",
        "matmul 4x3:3x2 strides=stepped numpy",
        "clip 4x4 strides=8x1 low=0.0 high=1.0 numpy",
        "clip 4x4 strides=8x1 low=0.0 high=2.5 numpy",
    ]


def test_a_list_is_one_value_of_a_parameter_that_is_a_list():
    ops.register("pick", lambda xp, x, rows: x[rows], params={"rows": [0]})
    assert [r.params for r in run("pick", params={"rows": [1, 2]})] == [{"rows": [1, 2]}]
    repeated = ["--param=rows=[1, 2]", "--param=rows=[3]", "--shape=8x8"]
    assert main(["ops", "pick", *repeated, "-o", "out.json", *FLAGS]) == 0
    assert [r.params["rows"] for r in ops.Results.load("out.json")] == [[1, 2], [3]]


def test_too_many_cases_are_refused_before_any_is_made():
    thousand = range(1, 1001)
    with pytest.raises(ValueError, match="1,000,000,000 cases, and the limit is 100,000"):
        run("conv2d", params=dict.fromkeys(["size", "stride", "padding"], thousand))
    with pytest.raises(ValueError, match="from 1 to 1000 values"):
        run("topk", params={"k": range(10**15)})


@pytest.mark.framework
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_the_dtype_in_a_label_is_the_one_used_or_a_note_says_otherwise(framework):
    drawn = run("random_randint", framework=framework, dtype=["int8", "int64", "float32"])
    assert [(r.output_dtype, r.reason) for r in drawn] == [
        ("int8", None),
        ("int64", None),
        ("int32", "gives int32"),
    ]
    whole, complex_ = run("matmul", framework=framework, dtype=["int8", "complex64"])
    assert (whole.output_dtype, complex_.output_dtype) == ("int8", "complex64")
    assert bool(complex_.backward_median) == (framework == "torch")
    assert "not int8" in run("logical_and", framework=framework, dtype="int8")[0].reason


def test_complex_inputs_have_imaginary_parts_and_stay_in_their_domain():
    (matrix,), _ = compute(small_case("cholesky", dtype="complex128"), opened("numpy", "cpu"))
    assert abs(matrix.imag).max() > 1e-3
    assert abs(matrix - matrix.conj().T).max() < 1e-12


@pytest.mark.framework
def test_a_registered_operator_gets_the_array_api():
    ops.register("standard", lambda xp, x: xp.permute_dims(xp.astype(x, xp.int32), (1, 0)))
    results = run("standard", framework=["numpy", "torch", "jax"])
    assert [result.output_dtype for result in results] == ["int32"] * 3


@pytest.mark.framework
def test_list_gives_the_cases_of_the_run_and_runs_none(tmp_path, capsys):
    calls = []
    ops.register("spy", lambda xp, x: calls.append(1) or x + 1)
    (tmp_path / "ops.toml").write_text(
        "dtypes = ['float32', 'int8']\n[ops.spy]\n[ops.erf]\n[ops.topk]\nparams = { k = [1, 2] }"
    )
    command = [
        "ops",
        "--config=ops.toml",
        "--shape=4x4",
        "--shape=6",
        "--format=json",
        *FLAGS,
        "torch",
    ]
    assert main([*command, "--list", "-o", "out.json"]) == 0
    listed = json.loads(capsys.readouterr().out)["operators"]
    assert not calls
    assert not (tmp_path / "out.json").exists()
    assert main(command) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    for result in results:
        result["shape"] = "x".join(map(str, result["shape"]))
        result["params"] = " ".join(f"{key}={value}" for key, value in result["params"].items())
    assert listed == [{key: result[key] for key in listed[0]} for result in results]
    assert len(listed) == 32
    assert {row["status"] for row in listed} == {"native", "composed", "unsupported"}


def test_a_plain_list_has_one_row_for_each_operator(capsys):
    assert main(["ops", "--list", "--format=json"]) == 0
    rows = json.loads(capsys.readouterr().out)["operators"]
    assert len(rows) == len(BUILT_IN)
    conv = {"op": "conv2d", "category": "convolution", "shape": "16x16x48x48", "params": "size=3"}
    assert conv in rows


@pytest.mark.framework
def test_default_cases_keep_the_names_that_baselines_have():
    assert names_of(ops.Results.load(ROOT / "tests" / "samples" / "ops-v1.json")) == [
        "sin 8x8 numpy"
    ]
    results = run(["conv1d", "max_pool1d"], shape="2x2x8", framework="torch", dtype="float64")
    assert names_of(results) == [
        "conv1d 2x2x8 float64 size=3 torch",
        "conv1d 2x2x8 float64 size=3 torch backward",
        "max_pool1d 2x2x8 float64 size=2 torch",
        "max_pool1d 2x2x8 float64 size=2 torch backward",
    ]
