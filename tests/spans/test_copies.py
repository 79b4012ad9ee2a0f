"""Whatever of devtimer's a program can hold must copy and pickle, and load without devtimer."""

import copy
import functools
import inspect
import math
import pickle
import sys
import threading
import types

import cloudpickle
import pytest
from support import output, python, rows, run, work

import devtimer


def double(x):
    return 2 * x


async def fetch():
    return 1


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return self.factor * x

    def apply(self, x):
        return self.factor * x


def without_devtimer(data, expression, tmp_path):
    """Load a pickle as `it`, in a Python that has only the standard library and cloudpickle."""
    (tmp_path / "cloudpickle").symlink_to(cloudpickle.__path__[0])
    (tmp_path / "it.pickle").write_bytes(data)
    code = f"import pickle, sys; it = pickle.load(open('it.pickle', 'rb')); print({expression})"
    code += "; assert 'devtimer' not in sys.modules"
    return output(run(sys.executable, "-S", "-c", code, cwd=tmp_path, env={"PYTHONPATH": None}))


def test_a_checkpoint_of_spans_and_handles_loads_without_devtimer(sim, tmp_path):
    with devtimer.timed("sim", "open") as still_open:
        trainer = types.SimpleNamespace(
            ended=work(sim, 0.25),
            still_open=still_open,
            unused=devtimer.timed("sim"),
            unsubscribe=devtimer.subscribe(bool),
            batches=devtimer.steps([1, 2]),
            root=devtimer.profile(math.sqrt),
        )
        twin, data = copy.deepcopy(trainer), pickle.dumps(trainer)
    assert (twin.ended.elapsed, list(twin.batches)) == (trainer.ended.elapsed, [1, 2])
    with twin.unused, trainer.unused:
        pass
    shown = "round(it.ended.elapsed, 2), it.still_open.verdict, it.batches, it.root(4)"
    loaded = without_devtimer(data, f"{shown}, it.unsubscribe(), it.unused.__enter__()", tmp_path)
    assert loaded == "0.25 skipped [1, 2] 2.0 False None"


@pytest.mark.parametrize(
    "original",
    [double, functools.partial(max, 6), Scale(2), Scale(2).apply],
    ids=["function", "partial", "callable object", "method"],
)
def test_a_wrapper_that_is_stored_under_another_name_pickles_and_copies(original):
    timed = devtimer.profile("cpu", name="call")(original)
    assert pickle.loads(pickle.dumps(timed))(3) == 6
    assert copy.deepcopy(timed)(3) == timed(3) == 6
    assert rows()["call"]["count"] == 2
    assert copy.copy(timed)(3) == 6
    assert inspect.signature(devtimer.profile(double)) == inspect.signature(double)
    assert inspect.iscoroutinefunction(devtimer.profile(fetch))


def test_a_named_functions_attributes_pass_through_a_second_decorator(monkeypatch):
    monkeypatch.setattr(double, "note", "kept", raising=False)
    assert functools.wraps(devtimer.profile(double))(lambda: None).note == "kept"


def test_a_copy_of_an_object_with_a_timed_method_uses_its_own_state():
    scale = Scale(2)
    scale.apply = devtimer.profile(scale.apply)
    twin = copy.deepcopy(scale)
    twin.factor = 5
    assert (scale.apply(1), twin.apply(1), pickle.loads(pickle.dumps(twin)).apply(1)) == (2, 5, 5)


def test_a_wrapper_that_replaces_a_modules_function_pickles_by_name(monkeypatch):
    monkeypatch.setitem(globals(), "double", devtimer.profile(double))
    assert pickle.loads(pickle.dumps(double)) is double


def test_a_function_that_is_sent_away_still_waits_for_peers():
    pickle.loads(cloudpickle.dumps(devtimer.profile("cpu", "meet", peers=True)(lambda: 1)))()
    assert rows()["meet"]["peers"]


def test_cloudpickle_sends_a_function_that_is_timed_wherever_devtimer_is(sim, tmp_path):
    @devtimer.profile(name="call")
    def function(x):
        return x + 1

    @devtimer.profile("sim", name="generator", stream=threading.Lock())
    def generator():
        yield 5

    data = cloudpickle.dumps((function, generator))
    sent = pickle.loads(data)
    assert (sent[0](1), *sent[1]()) == (2, 5)
    assert set(rows()) == {"call", "generator"}
    assert without_devtimer(data, "it[0](1), *it[1]()", tmp_path) == "2 5"


@pytest.mark.parametrize("decorator", [devtimer.profile, devtimer.profile("cpu"), devtimer.timed()])
@pytest.mark.parametrize(
    "kind",
    [property, functools.cached_property, functools.partialmethod, functools.singledispatchmethod],
)
def test_a_descriptor_is_refused_where_it_is_written(decorator, kind):
    with pytest.raises(TypeError, match=f"below @{kind.__name__}"):
        decorator(kind(lambda self: 7))


def test_a_cached_method_keeps_its_binding_and_its_controls():
    class Model:
        @devtimer.profile(name="size")
        @functools.lru_cache  # noqa: B019
        def size(self, x):
            return x

    assert [Model().size(3), Model.size.cache_info().misses, rows()["size"]["count"]] == [3, 1, 1]


@pytest.mark.framework
def test_listing_the_devices_does_not_change_the_default_one():
    code = """
        import devtimer
        def default():
            with devtimer.timed() as span: pass
            return str(span).split()[-2]
        listed = devtimer.devices("jax")
        before = default()
        import jax
        array = jax.numpy.ones(3)
        print(*listed, before, "jax:0" in str([default(), devtimer.snapshot().rows()]))
    """
    assert output(python(code, env={"JAX_PLATFORMS": "cpu"})) == "jax:0 cpu True"
