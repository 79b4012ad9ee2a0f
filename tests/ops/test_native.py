"""Every native operator runs what the framework's own call runs, and nothing more."""

import functools
import gc
import sys

import direct_calls
import pytest
from op_cases import compute, opened, small_case, to_numpy
from support import ROOT

from devtimer.ops._catalogue import BUILT_IN
from devtimer.ops._frameworks import outputs_of
from devtimer.ops._preparation import expected_result, prepare


def pairs(framework, table, **names):
    """The name, the timed call and the direct call of each native operator."""
    cases = {name: small_case(name) for name in BUILT_IN}
    native = {n for n, case in cases.items() if expected_result(case, framework).status == "native"}
    assert native == table.keys()
    for name, text in table.items():
        call, inputs = prepare(cases[name], framework, seed=0)
        scope = names | dict(zip("abc", inputs, strict=False))
        scope |= {"xs": inputs, "shape": cases[name].shape}
        before, _, direct = text.rpartition("; ")
        exec(before, scope)
        timed = functools.partial(call.function, *call.arguments)
        yield name, timed, eval(f"lambda: {direct}", scope)


def functions_run(call):
    """The Python functions that a call runs, other than devtimer's own, after a first call."""
    seen, ours = [], (str(ROOT / "devtimer"), "<string>")

    def note(frame, event, _):
        file = frame.f_code.co_filename
        # How many events dpnp handles depends on how much of its earlier work has finished.
        if event == "call" and not file.startswith(ours) and "_sycl_event" not in file:
            seen.append((file, frame.f_code.co_name))

    call()
    gc.disable()  # or it would run finalizers at any point
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return seen


def aten_operations(call):
    """With their options, such as `stable`, and the shapes of their tensors."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only

    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            options = {
                k: v for k, v in (kwargs or {}).items() if (k, v) != ("dtype", torch.float32)
            }
            shown = tree_map_only(torch.Tensor, lambda x: (x.shape, x.dtype), (args, options))
            seen.append((function, shown))
            return function(*args, **kwargs or {})

    with Recorder(), torch.no_grad():
        call()
    return seen


@pytest.mark.framework
def test_torch_runs_the_aten_operations_of_the_direct_call():
    import torch

    names = {"torch": torch, "F": torch.nn.functional, "D": torch.distributions}
    wrong = {}
    for name, timed, direct in pairs(opened("torch", "cpu"), direct_calls.TORCH, **names):
        ours, theirs = aten_operations(timed), aten_operations(direct)
        if not ours or ours != theirs:
            wrong[name] = ours, theirs
    assert not wrong


def sorts_asked_for(call, inputs):
    """The options with which NumPy's functions call the sorting methods of the inputs."""
    import numpy

    seen = []

    class Watched(numpy.ndarray):
        def sort(self, *arguments, **options):
            seen.append(("sort", arguments, options))

        def argsort(self, *arguments, **options):
            seen.append(("argsort", arguments, options))

    call(*(x.view(Watched) for x in inputs))
    return seen


def test_numpy_sorts_with_its_own_default_algorithm():
    import numpy

    for name in "sort", "argsort":
        call, inputs = prepare(small_case(name), opened("numpy", "cpu"), seed=0)
        direct = sorts_asked_for(getattr(numpy, name), inputs)
        assert sorts_asked_for(call.function, inputs) == direct != []


@pytest.mark.framework
@pytest.mark.parametrize("name", ["numpy", pytest.param("dpnp", marks=pytest.mark.slow)])
def test_numpy_and_dpnp_run_the_functions_of_the_direct_call(name, request):
    import numpy

    if name == "dpnp":
        request.getfixturevalue("sycl")
    framework, wrong = opened(name, "cpu"), []
    table = getattr(direct_calls, name.upper())
    for op, timed, direct in pairs(framework, table, np=framework.module, rng=framework.rng):
        with framework.fallbacks():
            same = functions_run(timed) == functions_run(direct)
            results = [list(map(to_numpy, outputs_of(call()))) for call in (timed, direct)]
        for ours, theirs in zip(*results, strict=True):
            same &= (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            same &= BUILT_IN[op].wants_context or numpy.array_equal(ours, theirs)
        if not same:
            wrong.append(op)
    assert not wrong


@pytest.mark.framework
@pytest.mark.slow
def test_jax_traces_the_primitives_of_the_direct_call():
    import jax
    import jax.scipy.linalg
    import jax.scipy.special

    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name in ("jit", "pjit"):
                yield from primitives(equation.params["jaxpr"].jaxpr)
            else:
                yield equation.primitive.name, [str(each.aval) for each in equation.outvars]

    names = {"jax": jax, "np": jax.numpy, "lax": jax.lax, "key": jax.random.PRNGKey(0)}
    wrong = []
    for name, *calls in pairs(opened("jax", "cpu"), direct_calls.JAX, **names):
        ours, theirs = (list(primitives(jax.make_jaxpr(call)().jaxpr)) for call in calls)
        if ours != theirs:
            wrong.append(name)
    assert not wrong


@pytest.mark.framework
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_no_built_in_operator_needs_a_compatibility_wrapper(name, monkeypatch):
    monkeypatch.setitem(sys.modules, f"array_api_compat.{name}", None)
    framework = opened.__wrapped__(name, "cpu")
    assert sum(bool(compute(small_case(op), framework)) for op in BUILT_IN) > 200
