"""Spans that never end, recurse or overlap must not distort the other rows."""

import contextlib
import random
import sys

import pytest
from support import output, python, rows, work

import devtimer
from devtimer._spans.nesting import open_spans


def top_level(name="fresh"):
    with devtimer.timed("cpu", name):
        pass
    return name in rows()


@pytest.mark.parametrize("device", ["cpu", "sim"])
@pytest.mark.parametrize("names", [1, 3])
def test_spans_that_never_end_cost_few_rows_and_reset_clears_them(sim, device, names):
    for number in range(5000):
        devtimer.timed(device, f"leak {number % names}").__enter__()
        work(sim, 1e-6)
    assert len(rows()) < 25
    assert sum(row["count"] for row in rows().values()) == 5000
    assert len(list(open_spans())) < 1100
    devtimer.reset()
    assert top_level()


def test_a_span_that_reset_disowned_may_still_end(clock):
    span = devtimer.timed("cpu", "long").__enter__()
    devtimer.reset()
    clock.advance(2)
    span.__exit__(None, None, None)
    assert span.elapsed == pytest.approx(2, abs=1e-3)
    with pytest.raises(RuntimeError, match="not open"):
        span.__exit__(None, None, None)


def test_reset_clears_a_span_in_a_generator_that_nobody_resumes():
    def batches():
        with devtimer.timed("cpu", "batch"):
            yield

    next(kept := batches())
    devtimer.reset()
    assert top_level()
    kept.close()


@contextlib.contextmanager
def by_contextmanager():
    with devtimer.timed("cpu", "train"):
        yield


@contextlib.contextmanager
def by_exit_stack():
    with contextlib.ExitStack() as stack:
        stack.enter_context(devtimer.timed("cpu", "train"))
        yield


class ByDelegation:
    def __enter__(self):
        self.span = devtimer.timed("cpu", "train").__enter__()

    def __exit__(self, *exception):
        self.span.__exit__(*exception)


@pytest.mark.parametrize("block", [by_contextmanager, by_exit_stack, ByDelegation])
def test_a_span_that_another_with_block_will_end_survives_reset(block):
    with block():
        devtimer.reset()
        assert not top_level("work")
    assert set(rows()) == {"train/work"}
    assert top_level()


def test_interleaved_generators_settle_on_one_path():
    def batches(name):
        for number in range(500):
            with devtimer.timed("cpu", name):
                yield number

    for _ in zip(batches("a"), batches("b"), strict=False):
        top_level("forward")
    assert rows()["a/b/forward"]["count"] == 500
    assert len(rows()) <= 4
    assert top_level()


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_deep_recursion_is_folded_and_its_time_counted_once(sim, clock, device):
    @devtimer.profile(device, name="f")
    def descend(depth):
        clock.advance(0.01)
        return depth and descend(depth - 1)

    descend(99)
    table = rows()
    assert list(table) == ["f", "f/f", "f/f/f", "f/f (recursive)"]
    folded = table["f/f (recursive)"]
    assert folded["count"] == 97
    assert [folded["total"], folded["self"], table["f"]["total"]] == pytest.approx(
        [0.97, 0.97, 1.0], rel=0.02
    )


@pytest.mark.parametrize("functions", [2, 5, 20])
def test_functions_that_call_each_other_cost_a_bounded_number_of_rows(functions):
    rng, calls = random.Random(functions), 0

    def visit(depth):
        nonlocal calls
        calls += 1
        with devtimer.timed("cpu", f"visit {rng.randrange(functions)}"):
            for _ in range(2 * bool(depth)):
                visit(depth - 1)

    with devtimer.timed("cpu", "root"):
        visit(13)
    assert sum(row["count"] for row in rows().values()) == calls + 1
    assert len(rows()) < 700
    assert top_level()


def test_a_name_that_repeats_without_recursion_keeps_its_rows():
    names = ["forward", "encoder", "forward", "block", "forward", "attention", "forward"]
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(devtimer.timed("cpu", name))
    assert list(rows())[-1] == "/".join(names)


def test_a_slash_in_a_name_makes_no_parent(clock, tmp_path):
    for name, seconds in ("GET /users", 1), ("GET /users/search", 9):
        with devtimer.timed("cpu", name):
            clock.advance(seconds)
    devtimer.snapshot().save(tmp_path / "p.json")
    for profile in devtimer.snapshot(), devtimer.Profile.load(tmp_path / "p.json"):
        lines = [line for line in str(profile).splitlines() if line.startswith("GET")]
        assert ["10%" in lines[0], "90%" in lines[1]] == [True, True]


def test_a_name_with_a_slash_does_not_join_a_nested_row():
    with devtimer.timed("cpu", "a"):
        top_level("b")
    top_level("a/b")
    assert {path: row["count"] for path, row in rows().items()} == {"a": 1, "a/b": 1, "a/b (2)": 1}


def test_files_of_the_same_name_get_rows_of_their_own():
    for folder in "encoder", "decoder", "encoder":
        code = compile("with timed('cpu'): pass", f"/code/{folder}/same_name.py", "exec")
        exec(code, {"timed": devtimer.timed})
    counts = {path: row["count"] for path, row in rows().items()}
    assert counts == {"same_name.py:1": 2, "decoder/same_name.py:1": 1}


def test_first_is_the_first_call_whichever_stream_finishes_first(sim):
    work(sim, 0.2, stream="slow")
    for _ in range(600):
        work(sim, 2e-5, stream="quick")
    assert rows()["work"]["first"] == pytest.approx(0.2, abs=1e-3)


def test_a_generator_keeps_its_children_after_a_block_around_its_yield():
    @devtimer.profile(name="outer")
    def generate():
        with devtimer.timed("cpu", "open"):
            yield
        top_level("after")

    list(generate())
    assert set(rows()) == {"outer", "outer/open", "outer/after"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_real_interrupts_lose_no_span_that_ended():
    code = """
        import random, signal, devtimer
        from devtimer.testing import SimulatedDevice
        # The simulated queue is Python, and would itself be left half way by an interrupt.
        SimulatedDevice._submit = SimulatedDevice._run
        sim, ended, rng = SimulatedDevice(), 0, random.Random(0)
        devtimer.warmup("sim"), devtimer.snapshot(), devtimer.timed
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 1e-3))
                while True:
                    with devtimer.timed("sim", "work"): pass
                    ended += 1
            except KeyboardInterrupt:
                pass
        (row,) = devtimer.snapshot().rows()
        print(row["path"], 0 <= row["count"] - ended <= 1000, row["bad"], row["skipped"])
    """
    assert output(python(code)) == "work True 0 0"


def test_the_collector_may_close_a_timed_generator_at_any_allocation():
    code = """
        import contextvars, gc, devtimer
        variables = [contextvars.ContextVar(str(number)) for number in range(40)]

        @devtimer.profile("cpu", name="batches")
        def batches():
            with devtimer.timed("cpu", "open"):
                yield

        for number in range(20_000):
            gc.set_threshold(1 + number % 7)
            cycle = [batches()]
            next(cycle[0])
            cycle.append(cycle)
            del cycle
            variables[number % 40].set([number])
            with devtimer.timed("cpu", "work"): pass
        gc.collect()
        table = devtimer.snapshot().rows()
        for name in "batches", "work":
            print(sum(row["count"] for row in table if row["path"].endswith(name)))
    """
    assert output(python(code)).split() == ["20000", "20000"]


class Wrapper:
    def __init__(self, name):
        self.span = devtimer.timed("cpu", name)

    def __enter__(self):
        self.span.__enter__()

    def __exit__(self, *exception):
        self.span.__exit__(*exception)


def test_reset_clears_a_span_whose_wrapper_or_stack_is_gone_and_keeps_the_others():
    with Wrapper("wrapper"), contextlib.ExitStack() as stack:
        stack.enter_context(devtimer.timed("cpu", "stack"))
        contextlib.ExitStack().enter_context(devtimer.timed("cpu", "lost stack"))
        Wrapper("lost wrapper").__enter__()
        top_level("child")
        devtimer.reset()
        top_level("later")
    assert set(rows()) == {"wrapper/stack/later"}


def test_reset_clears_a_wrappers_span_that_only_a_traceback_keeps():
    def interrupted():
        wrapper = Wrapper("lost")
        wrapper.__enter__()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        interrupted()
    devtimer.reset()
    top_level("later")
    assert (set(rows()), bool(kept.tb)) == ({"later"}, True)


def test_reset_inside_a_running_generator_keeps_its_span():
    def epoch():
        with devtimer.timed("cpu", "epoch"):
            devtimer.reset()
            top_level("leaf")
            yield

    list(epoch())
    assert set(rows()) == {"epoch/leaf"}


@pytest.mark.parametrize("trace", [0, 10])
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_span_that_is_ended_twice_is_counted_once(sim, device, trace):
    devtimer.configure(trace=trace)
    with pytest.raises(RuntimeError, match="not open"), devtimer.timed(device, "a") as span:
        span.__exit__(kind=None, error=None, traceback=None)
    assert rows()["a"]["count"] == 1
