import asyncio
import contextlib
import functools
import inspect
import pickle
import traceback
import weakref

import pytest
from support import python, rows, work

import devtimer


@devtimer.profile
def add(a: int, b: int = 2) -> int:
    """Adds."""
    return a + b


def test_a_function_keeps_its_face():
    assert (add(1), add.__name__, add.__doc__) == (3, "add", "Adds.")
    assert str(inspect.signature(add)) == "(a: int, b: int = 2) -> int"
    assert pickle.loads(pickle.dumps(add)) is add
    assert list(rows()) == ["add"]


@pytest.mark.parametrize("decorator", [devtimer.profile, devtimer.timed])
def test_each_call_gets_a_span_even_in_recursion(sim, decorator):
    @decorator("sim", name="f")
    def recurse(depth):
        sim.launch(0.01)
        return depth and recurse(depth - 1)

    recurse(1)
    recurse(1)
    table = rows()
    assert (table["f"]["count"], table["f/f"]["count"]) == (2, 2)
    assert table["f"]["mean"] == pytest.approx(0.02, abs=1e-4)


def test_methods_take_their_qualified_names():
    class Model:
        @devtimer.timed("cpu")
        def plain(self):
            return self

        @devtimer.profile
        @classmethod
        def shared(cls):
            return cls

        @devtimer.profile
        @staticmethod
        def static():
            return 1

    model = Model()
    assert (model.plain(), model.shared(), model.static()) == (model, Model, 1)
    assert devtimer.profile(functools.partial(max, 4))(1) == 4
    names = [path.rpartition("<locals>.")[2] for path in rows()]
    assert names == ["Model.plain", "Model.shared", "Model.static", "max"]


def test_decorating_touches_no_device():
    function = devtimer.profile("cuda:7")(lambda: None)
    with pytest.raises(devtimer.DeviceUnavailableError):
        function()


def test_a_coroutine_is_timed_to_its_end(clock):
    @devtimer.profile(name="fetch")
    async def fetch():
        await asyncio.sleep(0)
        clock.advance(0.2)
        return 7

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(fetch()) == 7
    assert rows()["fetch"]["total"] == pytest.approx(0.2, abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_generator_is_timed_while_it_runs(sim, clock, device):
    @devtimer.profile(device, name="batches")
    def batches():
        for number in range(3):
            with devtimer.timed(device, "load"):
                clock.advance(0.01)
            yield number

    assert inspect.isgeneratorfunction(batches)
    for number in batches():
        with devtimer.timed(device, "consume"):
            clock.advance(1)
        assert rows()["batches"]["total"] == pytest.approx(0.01 * (number + 1), abs=5e-4)
    table = rows()
    assert set(table) == {"batches", "batches/load", "consume"}
    assert (table["batches"]["count"], table["batches"]["unverified"]) == (1, 0)
    assert table["batches"]["total"] == pytest.approx(0.03, abs=5e-4)
    assert table["batches"]["host_total"] == pytest.approx(0.03, abs=5e-4)
    assert table["batches"]["self"] < 5e-4


def test_a_span_left_open_across_a_yield_does_not_adopt_the_consumer(sim):
    @devtimer.profile(name="outer")
    def generate():
        with devtimer.timed("cpu", "open"):
            yield
            work(sim, 0.001, "resumed")

    for _ in generate():
        work(sim, 0.001, "consumer")
    assert set(rows()) == {"outer", "outer/open", "outer/open/resumed", "consumer"}


def test_send_throw_close_and_return_pass_through():
    events = []

    @devtimer.profile
    def echo():
        try:
            events.append((yield 1))
            yield 2
        except KeyError:
            yield "caught"
        finally:
            events.append("closed")
        return "done"

    generator = echo()
    assert [next(generator), generator.send("x"), generator.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    generator = echo()
    next(generator)
    generator.close()
    assert events == ["x", "closed", "closed"]


def test_a_generator_does_not_keep_what_it_yielded_alive():
    class Batch:
        pass

    @devtimer.profile
    def batches():
        yield Batch()

    generator = batches()
    batch = weakref.ref(next(generator))
    assert batch() is None


def test_an_async_generator_is_timed_while_it_runs(clock):
    closed = []

    @devtimer.profile(name="stream")
    async def stream():
        try:
            while True:
                await asyncio.sleep(0)
                clock.advance(0.01)
                yield 1
        finally:
            closed.append(True)

    async def main():
        items = stream()
        for _ in range(3):
            clock.advance(await anext(items))
        await items.aclose()

    assert inspect.isasyncgenfunction(stream)
    asyncio.run(main())
    assert closed == [True]
    assert rows()["stream"]["total"] == pytest.approx(0.03, abs=1e-4)


@pytest.mark.framework
def test_what_cannot_be_decorated_is_refused_with_the_alternative():
    import torch

    with pytest.raises(TypeError, match="decorate the methods"):
        devtimer.profile(dict)
    with pytest.raises(TypeError, match="decorate its forward"):
        devtimer.profile("cpu")(torch.nn.Linear(1, 1))
    with pytest.raises(TypeError, match="with parentheses"):
        devtimer.timed(add)(1)


def test_above_contextmanager_the_generator_is_timed(clock):
    @devtimer.profile("cpu", name="opened")
    @contextlib.contextmanager
    def opened():
        clock.advance(0.1)
        yield 7
        clock.advance(0.2)

    with opened() as value:
        clock.advance(5)
    assert (value, rows()["opened"]["total"]) == (7, pytest.approx(0.3, abs=1e-3))


def test_a_wrappers_code_points_at_the_functions_source():
    """joblib.Memory reads the source from there, and would never see the function change."""

    def plain():
        return 1 / 0

    def generator():
        yield

    for function in plain, generator:
        timed = devtimer.profile(function)
        assert inspect.getsource(timed.__code__) == inspect.getsource(function)
        assert timed.__globals__ is globals()  # dill pickles them
    with pytest.raises(ZeroDivisionError) as raised:
        devtimer.profile(plain)()
    assert "def plain" in traceback.format_tb(raised.tb)[1]


@pytest.mark.parametrize("listening", [False, True])
def test_finalisers_still_run_when_python_has_cleared_devtimers_modules(listening):
    code = f"""
        import os, devtimer
        devtimer.configure(trace={int(listening)})
        @devtimer.profile
        def close(write=os.write): write(1, b"closed ")
        @devtimer.profile
        def decorated():
            try: yield
            finally: close()
        def with_block():
            with devtimer.timed("cpu"): yield
        class Owner:
            def __del__(self): close()
        os.kept = [decorated(), with_block(), iter(devtimer.steps([1, 2]))]
        for each in os.kept: next(each)
        os.kept.append(Owner())
    """
    result = python(code)
    assert (result.stdout, result.stderr) == ("closed closed ", "")
