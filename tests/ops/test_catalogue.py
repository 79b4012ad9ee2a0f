"""Every framework computes the same thing."""

import collections
import math

import pytest
from op_cases import compute, opened, small_case

from devtimer.ops._catalogue import BUILT_IN
from tools import opperf_page

pytestmark = [pytest.mark.slow, pytest.mark.framework]

OPS = dict(BUILT_IN)
SAMPLERS = [name for name in OPS if name.startswith(("random_", "sample_"))]
ON_CPU = [(name, "cpu") for name in ("numpy", "torch", "dpnp", "jax")]
ON_GPU = [
    pytest.param(("torch", "cuda"), marks=pytest.mark.cuda, id="torch.cuda"),
    pytest.param(("cupy", "cuda"), marks=pytest.mark.cuda, id="cupy"),
]


@pytest.fixture(params=[*ON_CPU, *ON_GPU], ids="-".join)
def framework(request):
    import cuda_rigs

    name, device = request.param
    if name == "dpnp":
        request.getfixturevalue("sycl")
    if device == "cuda" and (cuda_rigs.SIMULATED or not cuda_rigs.find(name)):
        pytest.skip("needs a real GPU")
    if device == "cuda":  # a GPU machine may have only the framework
        pytest.importorskip("torch")
    return opened(name, device)


def disagreements(cases, framework):
    """How many cases torch or NumPy could be compared with, and those that differ from it."""
    import numpy

    reference = opened("numpy" if framework.name == "torch" else "torch", "cpu")
    compared, wrong = 0, []
    for case in cases:
        name = case.op.name
        mine, theirs = compute(case, framework), compute(case, reference)
        if mine and not all(numpy.isfinite(x).all() for x in mine[1]):
            wrong.append(f"{name} is not finite")
        if mine and theirs:
            compared += 1
            same = abs if name == "qr" else numpy.asarray  # its signs are free
            if len(mine[1]) != len(theirs[1]) or not all(
                numpy.shape(a) == numpy.shape(b) and numpy.allclose(same(a), same(b), 2e-3, 2e-4)
                for a, b in zip(mine[1], theirs[1], strict=True)
            ):
                wrong.append(name)
    return compared, wrong


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 195),
        ({"dtype": "complex64"}, 80),
        ({"dtype": "int8"}, 60),
        ({"strides": "transposed"}, 190),
    ],
    ids=["default", "complex", "int8", "transposed"],
)
def test_values_agree_with_torch_or_numpy(framework, options, least):
    if framework.name == "jax" and "strides" in options:
        pytest.skip("JAX's arrays have no strides")
    names = [name for name in OPS if name not in (*SAMPLERS, "dropout", "shuffle")]
    compared, wrong = disagreements([small_case(name, **options) for name in names], framework)
    assert not wrong
    assert compared >= least


REAL_CASES = [
    ("add", "4x1x6:5x1", {}),
    ("where", "6:4x6:4x1", {}),
    ("concat", "2x3:4x3:1x3", {}),
    ("take", "9x4:30", {}),
    ("embedding", "3x20:5x4", {}),
    ("choose_element", "4x6:4x3", {}),
    ("matmul", "3x5:5x7", {}),
    ("batch_matmul", "2x3x5:2x5x7", {}),
    ("gemm", "3x7:3x5:5x7", {}),
    ("khatri_rao", "3x5:4x5", {}),
    ("solve", "5x5:5x2", {}),
    ("trmm", "5x5:5x2", {}),
    ("linear", "3x5:7x5:7", {}),
    ("attention", "1x2x3x4:1x2x6x4:1x2x6x5", {}),
    ("conv1d", "2x3x11:5x3x4", {"stride": 3, "padding": 1}),
    ("conv2d", "2x3x9x8:5x3x3x2", {"stride": 2, "padding": 2}),
    ("conv_transpose1d", "2x3x5:3x4x4", {"stride": 3, "padding": 1}),
    ("conv_transpose2d", "2x3x5x4:3x4x3x2", {"stride": 2, "padding": 1}),
    *(
        (f"{kind}_pool{rank}d", shape, {"size": 3, "stride": stride})
        for kind in ("max", "avg", "sum")
        for rank, shape, stride in ((1, "2x3x11", 4), (2, "2x3x9x8", 2))
    ),
]


def test_values_agree_with_a_shape_for_each_input_and_with_strided_windows(framework):
    cases = [small_case(name, shape, **params) for name, shape, params in REAL_CASES]
    assert disagreements(cases, framework) == (len(cases), [])


def test_shuffle_moves_whole_rows(framework):
    (before,), (after,) = compute(small_case("shuffle", "50x3"), framework)
    assert after.tolist() != before.tolist()
    assert sorted(after.tolist()) == sorted(before.tolist())


MOMENTS = {
    "uniform": lambda low, high: ((low + high) / 2, (high - low) ** 2 / 12),
    "normal": lambda mean, std: (mean, std**2),
    "gamma": lambda alpha, scale: (alpha * scale, alpha * scale**2),
    "exponential": lambda rate: (1 / rate, 1 / rate**2),
    "poisson": lambda rate: (rate, rate),
    "negative_binomial": lambda k, p: (k * (1 - p) / p, k * (1 - p) / p**2),
    "generalized_negative_binomial": lambda mean, alpha: (mean, mean + alpha * mean**2),
    "randint": lambda low, high: ((low + high - 1) / 2, ((high - low) ** 2 - 1) / 12),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_distributions_have_the_right_moments(framework, name):
    import numpy

    inputs, (drawn,) = compute(small_case(name, (400, 100)), framework)
    if name == "sample_multinomial":
        chances, values = inputs[0] / inputs[0].sum(1, keepdims=True), numpy.arange(100)
        mean = (chances @ values)[:, None]
        variance = (chances @ values**2)[:, None] - mean**2
    else:
        mean, variance = MOMENTS[name.partition("_")[2]](*inputs, **OPS[name].params)
    standardised = (drawn - mean) / numpy.sqrt(variance)
    assert abs(standardised.mean()) < 7 / math.sqrt(drawn.size)
    assert standardised.var() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("name", "optimizer", "options", "state"),
    [
        ("sgd_momentum_update", "SGD", {"momentum": 0.9}, ["momentum_buffer"]),
        ("nesterov_update", "SGD", {"momentum": 0.9, "nesterov": True}, ["momentum_buffer"]),
        ("rmsprop_update", "RMSprop", {}, ["square_avg"]),
        ("centred_rmsprop_update", "RMSprop", {"centered": True}, ["grad_avg", "square_avg"]),
        ("adam_update", "Adam", {}, ["exp_avg", "exp_avg_sq"]),
    ],
)
def test_updates_agree_with_torchs_optimizers(name, optimizer, options, state):
    import torch

    inputs, outputs = compute(small_case(name), opened("numpy", "cpu"))
    weights, grad, *buffers = map(torch.tensor, inputs)
    weights.grad = grad
    reference = getattr(torch.optim, optimizer)([weights], lr=0.01, **options)
    reference.state[weights] = dict(zip(state, buffers, strict=True), step=torch.tensor(1e6))
    reference.step()
    assert torch.allclose(weights, torch.tensor(outputs[0]), atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [name for name in OPS if name.endswith("_update") and ("multi_" in name or "mixed_" in name)],
)
def test_updates_in_bulk_agree_with_torchs_sgd(name):
    import torch

    inputs, outputs = compute(small_case(name), opened("torch", "cpu"))
    inputs, count = list(map(torch.tensor, inputs)), 2 if "multi_" in name else 1
    rate = float(inputs.pop()) if "preloaded" in name else 0.01
    weights, grads, velocities = (inputs[at * count : (at + 1) * count] for at in range(3))
    options = {"momentum": 0.9 if velocities else 0, "nesterov": "nesterov" in name}
    reference = torch.optim.SGD(weights, lr=rate, **options)
    for each, grad in zip(weights, grads, strict=True):
        assert (each.dtype, grad.dtype == torch.float16) == (torch.float32, "mixed" in name)
        each.grad = grad.float()
    for each, velocity in zip(weights, velocities, strict=False):
        reference.state[each] = {"momentum_buffer": velocity}
    reference.step()
    halves = [each.half() for each in weights if "mixed" in name]
    torch.testing.assert_close(list(map(torch.tensor, outputs)), [*halves, *weights, *velocities])


def test_the_catalogue_covers_opperf():
    categories = collections.Counter(op.category for op in OPS.values())
    assert (len(categories), categories["random"]) == (23, 18)
    mapped = {name for op in OPS.values() for name in op.opperf}
    assert not mapped & set(" ".join(opperf_page.NO_COUNTERPART.values()).split())
    assert {"shuffle", "mp_nag_mom_update", "preloaded_multi_mp_sgd_mom_update"} <= mapped
