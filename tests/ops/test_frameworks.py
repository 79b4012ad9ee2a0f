"""What is particular to JAX and to torch's devices."""

import functools
import types

import cuda_rigs
import pytest
from op_cases import QUICK, compute, opened, small_case, to_numpy
from support import output, python

from devtimer import ops
from devtimer._benchmarking import harness
from devtimer.ops._catalogue import BUILT_IN
from devtimer.ops._frameworks.torch import Torch
from devtimer.ops._preparation import prepare


def in_jax(names, **options):
    return ops.run(names, framework="jax", **QUICK | options)


@pytest.mark.framework
def test_jax_traces_an_operator_once_and_not_at_each_call():
    traces = []
    ops.register("spy", jax=lambda jax, x: traces.append(x) or jax.nn.relu(x), backward=False)
    (result,) = in_jax("spy", runs=20)
    assert (result.status, result.count, len(traces)) == ("composed", 20, 1)


@pytest.mark.framework
def test_jax_runs_eagerly_what_it_cannot_trace_and_says_so():
    ops.register("peeks", lambda xp, x: x * float(x[0, 0]), backward=False)
    for result in in_jax(["boolean_mask", "peeks"]):
        assert (result.count, result.reason) == (3, "run eagerly, as jax.jit cannot trace it")


@pytest.mark.framework
def test_each_of_jaxs_results_is_ready_before_the_next_sample(monkeypatch):
    results, unfinished, bench = [], [], harness.bench

    def watched_bench(call, *arguments, **options):
        def watched():
            unfinished.extend(each for each in results if not each.is_ready())
            results.append(call())
            return results[-1]

        return bench(watched, *arguments, **options)

    monkeypatch.setattr(harness, "bench", watched_bench)
    ops.register("long", lambda xp, x: xp.sin(x @ x @ x), backward=False)
    in_jax("long", shape="400x400")
    assert len(results) >= 3
    assert not unfinished


@pytest.mark.framework
def test_jax_gives_64_bits_where_asked_and_is_left_as_it_was():
    import jax

    results = in_jax("add", dtype=["float64", "int64", "complex128", "float32"])
    assert [r.output_dtype for r in results] == [r.dtype for r in results]
    assert results[0].inputs == ["float64[8, 8]"] * 2
    assert jax.numpy.ones(1).dtype == "float32"


@pytest.mark.framework
def test_jax_skips_strides():
    (result,) = in_jax("sin", strides="transposed")
    assert (result.status, result.reason) == ("unsupported", "jax's arrays have no strides")


@pytest.mark.framework
@pytest.mark.parametrize("name", ["exp", "matmul", "cross_entropy"])
def test_jaxs_backward_pass_gives_torchs_gradients_without_the_forward_pass(name):
    import jax
    import numpy

    case, gradients = small_case(name), []
    for framework in opened("torch", "cpu"), opened("jax", "cpu"):
        call, _ = prepare(case, framework, seed=0)
        backward = framework.backward(call, [each.differentiable for each in case.inputs])
        gradients.append(list(map(to_numpy, backward())))
    numpy.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-6)
    assert " exp " not in str(jax.make_jaxpr(backward)())


@pytest.mark.framework
def test_jaxs_key_is_not_a_constant_of_the_compiled_draw():
    import jax

    call, _ = prepare(small_case("random_uniform"), opened("jax", "cpu"), seed=0)
    assert (call.function() != call.function.func(jax.random.PRNGKey(1))).any()


def test_jax_is_not_the_default_framework():
    code = """
        import sys, devtimer.ops
        sys.modules.update(dict.fromkeys(["torch", "cupy", "dpnp"]))
        print(devtimer.ops.run("sin", shape="2", runs=1)[0].framework, "jax" in sys.modules)
    """
    assert output(python(code)) == "numpy False"


@pytest.mark.framework
def test_torchs_precision_switches_are_recorded(monkeypatch):
    import torch

    def recorded():
        return ops.run("sin", framework="torch", **QUICK).environment

    key = "torch mkldnn.matmul.fp32_precision"
    before = recorded()[key]
    assert before != "bf16"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    try:
        assert recorded().items() >= {key: "bf16", "torch NVIDIA_TF32_OVERRIDE": "0"}.items()
    finally:
        torch.backends.mkldnn.matmul.fp32_precision = before


@pytest.mark.framework
def test_lstm_is_timed_on_the_weights_that_torch_packed(monkeypatch):
    import torch

    def flatten_parameters(layer):
        layers.append(layer)

    layers = []
    monkeypatch.setattr(torch.nn.LSTM, "flatten_parameters", flatten_parameters)
    call, inputs = prepare(small_case("lstm"), opened("torch", "cpu"), seed=0)
    packed = list(layers[-1].parameters())
    assert [w.data_ptr() for w in call.arguments[1:]] == [w.data_ptr() for w in packed]
    assert all(map(torch.equal, packed, inputs[1:]))
    assert torch.allclose(call.function(*call.arguments), layers[-1](inputs[0])[0])


@pytest.mark.framework
def test_xpus_silent_lu_is_a_host_fallback(monkeypatch):
    """The CPU stands in for the XPU."""
    on_xpu, rule = (
        types.SimpleNamespace(place=types.SimpleNamespace(type="xpu")),
        Torch.silent_fallback,
    )
    names = ["inv", "det", "slogdet", "solve", "matmul"]
    assert {r.status for r in ops.run(names, framework="torch", **QUICK)} == {"native"}
    monkeypatch.setattr(Torch, "silent_fallback", lambda _, case: rule(on_xpu, case))
    results = ops.run(names, framework="torch", **QUICK)
    assert [r.status for r in results] == ["host fallback"] * 4 + ["native"]
    assert results[0].reason == "torch.xpu factors a single matrix on the CPU"


def rig_for(name):
    return cuda_rigs.find(name) or pytest.skip(f"needs {name} with CUDA")


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_cuda_means_the_current_device(name):
    rig = rig_for(name)
    last = rig.device_count - 1
    with rig.on_device(last):
        (result,) = ops.run("transpose", framework=name, **QUICK | {"device": "cuda"})
        assert opened.__wrapped__(name, "cuda:0").label == "cuda:0"
    assert (result.device, result.view) == (f"cuda:{last}", True)


@pytest.mark.cuda
def test_tf32_is_recorded(request):
    torch, seen = rig_for("torch").torch, []
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(functools.partial(setattr, matmul, "allow_tf32", matmul.allow_tf32))
    for allowed in False, True:
        matmul.allow_tf32 = allowed
        seen.append(ops.run("sin", framework="torch", **QUICK | {"device": "cuda"}).environment)
    (changed,) = [key for key in seen[0] if "cuda.matmul" in key and seen[0][key] != seen[1][key]]
    assert seen[1][changed] in ("tf32", "True")


@pytest.mark.cuda
def test_torchs_samplers_do_not_wait_for_the_device():
    rig_for("torch")
    cudasim = pytest.importorskip("cudasim", reason="only the simulated runtime counts waits")
    framework, waits = opened("torch", "cuda"), {}
    for name in (name for name in BUILT_IN if name.startswith(("random_", "sample_"))):
        call, _ = prepare(small_case(name), framework, seed=0)
        cudasim.reset_counters()
        call.function(*call.arguments)
        waits[name] = cudasim.counters().syncs
    assert waits == dict.fromkeys(waits, 0)
    compute(small_case("random_poisson"), framework)  # its copies do wait, and are counted
    assert cudasim.counters().syncs
