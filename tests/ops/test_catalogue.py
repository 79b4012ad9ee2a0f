"""Every framework computes the same thing."""

import collections
import functools
import math

import pytest

from devtimer.ops._catalogue import BUILT_IN
from devtimer.ops._frameworks import arrays_in, open_framework
from devtimer.ops._plan import Case
from devtimer.ops._runner import prepare
from tools import opperf_page

pytestmark = pytest.mark.slow

OPS = dict(BUILT_IN)
SAMPLERS = [name for name in OPS if name.startswith(("random_", "sample_"))]
ON_GPU = [
    pytest.param(("torch", "cuda"), marks=pytest.mark.cuda, id="torch.cuda"),
    pytest.param(("cupy", "cuda"), marks=pytest.mark.cuda, id="cupy"),
]
opened = functools.cache(open_framework)


@pytest.fixture(params=[("numpy", "cpu"), ("torch", "cpu"), ("dpnp", "cpu"), *ON_GPU], ids="-".join)
def framework(request):
    import cuda_rigs

    name, device = request.param
    if name == "dpnp":
        request.getfixturevalue("sycl")
    if device == "cuda" and (cuda_rigs.SIMULATED or not cuda_rigs.find(name)):
        pytest.skip("needs a real GPU")
    if device == "cuda":  # a GPU machine may have only the framework
        for module in "array_api_compat", "torch":
            pytest.importorskip(module)
    return opened(name, device)


def compute(name, framework, shape=None):
    """The inputs and the outputs, in NumPy. None if the operator is unsupported."""
    op = OPS[name]
    case = Case(op, shape or tuple(min(size, 8) for size in op.shapes[0]), "float32", op.params)
    try:
        function, inputs, _ = prepare(case, framework, seed=0)
    except NotImplementedError:
        return None
    with framework.fallbacks():
        outputs = arrays_in(function(*inputs))
    return [[framework.to_numpy(x) for x in arrays] for arrays in (inputs, outputs)]


def test_values_agree_with_torch_or_numpy(framework):
    import numpy

    reference = opened("numpy" if framework.name == "torch" else "torch", "cpu")
    compared, wrong = 0, []
    for name in OPS.keys() - {*SAMPLERS, "dropout"}:
        mine, theirs = compute(name, framework), compute(name, reference)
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
    assert not wrong
    assert compared >= 150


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

    inputs, (drawn,) = compute(name, framework, (400, 100))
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

    inputs, outputs = compute(name, opened("numpy", "cpu"))
    weights, grad, *buffers = map(torch.tensor, inputs)
    weights.grad = grad
    reference = getattr(torch.optim, optimizer)([weights], lr=0.01, **options)
    reference.state[weights] = dict(zip(state, buffers, strict=True), step=torch.tensor(1e6))
    reference.step()
    assert torch.allclose(weights, torch.tensor(outputs[0]), atol=1e-6)


def test_the_catalogue_covers_opperf():
    categories = collections.Counter(op.category for op in OPS.values())
    assert (len(categories), categories["random"]) == (23, 18)
    mapped = {name for op in OPS.values() for name in op.opperf}
    assert not mapped & set(" ".join(opperf_page.NO_COUNTERPART.values()).split())
