"""torch.compile and forked DataLoader workers, on real torch."""

import gc
import inspect
import threading
import weakref

import pytest
from support import output, python, rows

import devtimer
from devtimer import timed
from devtimer._frameworks.torch import compiling

pytestmark = [pytest.mark.slow, pytest.mark.framework]


@pytest.fixture(params=["torch first", "devtimer first"])
def torch(request, monkeypatch):
    import torch

    known = compiling.quick_compiler() if request.param == "torch first" else None
    monkeypatch.setattr(compiling.known, "compiler", known)
    torch._dynamo.reset()
    return torch


@pytest.fixture
def compile_counting(torch):
    """torch.compile, with the graphs that it makes kept in `.graphs`."""

    def compile(function, **options):
        def backend(graph, _):
            compile.graphs.append(graph)
            return graph.forward

        return torch.compile(function, backend=backend, **options)

    compile.graphs = []
    return compile


def test_spans_inside_a_compiled_function_keep_one_graph(torch, compile_counting):
    @devtimer.profile
    def helper(x):
        return x.cos()

    @devtimer.profile
    def halves(x):
        yield x / 2

    traces_generators = torch.__version__ >= "2.3"

    def function(x):
        with devtimer.timed("cpu", "a") as span:
            y = x.sin()
            with timed():
                y = helper(y) + (sum(halves(x)) if traces_generators else x / 2)
        return y, span.elapsed

    compiled, x = compile_counting(function, fullgraph=True), torch.ones(3)
    for step in range(12):
        result, elapsed = compiled(x)
        with devtimer.timed("cpu", f"outside {step}"):
            devtimer.configure(enabled=step % 2)
    assert torch.equal(result, x.sin().cos() + x / 2)
    assert elapsed != elapsed
    assert len(compile_counting.graphs) == 1


def test_an_import_after_compiling_does_not_recompile(torch, compile_counting, monkeypatch):
    import sys

    compiled = compile_counting(devtimer.profile(lambda x: x + 1), fullgraph=True)
    compiled(torch.ones(1))
    monkeypatch.setitem(sys.modules, "imported_later", sys)
    compiled(torch.ones(1))
    assert len(compile_counting.graphs) == 1


def test_many_decorated_functions_stay_under_the_recompile_limit(torch, compile_counting):
    for number in range(20):
        function = eval(f"lambda x: x + {number}")
        compiled = compile_counting(devtimer.profile(function), fullgraph=True)
        assert compiled(torch.zeros(1)).item() == number
    assert len(compile_counting.graphs) == 20


def test_a_compiled_function_is_timed_from_outside(torch, compile_counting):
    function = devtimer.profile(name="step")(compile_counting(lambda x: x * 2, fullgraph=True))
    for _ in range(3):
        function(torch.ones(2))
    assert (rows()["step"]["count"], len(compile_counting.graphs)) == (3, 1)


@pytest.mark.parametrize("form", ["with", "decorator"])
def test_a_graph_break_inside_a_span_does_no_harm(torch, compile_counting, sim, form):
    def broken(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    def block(x):
        with devtimer.timed("sim", "block"):
            return broken(x)

    compiled = compile_counting(block if form == "with" else devtimer.profile("sim")(broken))
    for _ in range(12):
        assert torch.equal(compiled(torch.ones(2)), torch.ones(2).sin().cos())
    assert len(compile_counting.graphs) == 2


def test_forked_dataloader_workers_start_clean():
    code = """
        import torch, devtimer
        from devtimer.testing import SimulatedDevice
        sim = SimulatedDevice()

        class Data(torch.utils.data.Dataset):
            def __len__(self): return 4
            @devtimer.profile(name="item")
            def __getitem__(self, index):
                with devtimer.timed("cpu", "decode"): pass
                return " ".join(row["path"] for row in devtimer.snapshot().rows())

        with devtimer.timed("sim", "epoch"):
            sim.launch(0.1)
            workers = {"num_workers": 2, "multiprocessing_context": "fork"}
            loader = torch.utils.data.DataLoader(Data(), **workers)
            seen = {path for (batch,) in loader for path in batch.split()}
        print(*sorted(seen), "|", *(row["path"] for row in devtimer.snapshot().rows()))
    """
    assert output(python(code)) == "item item/decode | epoch"


def test_the_first_use_may_be_inside_a_compiled_function(torch):
    if torch.__version__ < "2.3":
        pytest.skip("its Dynamo does not see names that are loaded at first use")
    code = """
        import torch, devtimer
        @torch.compile(backend="eager", fullgraph=True)
        def function(x):
            with devtimer.timed("cuda"):
                return x + 1
        print(function(torch.ones(1)).item())
    """
    assert output(python(code)) == "2.0"


@pytest.mark.parametrize("early_span", [False, True])
def test_importing_torch_after_devtimer_causes_no_recompile(early_span):
    code = f"""
        from devtimer import timed
        import torch
        def span():
            with timed("cpu", "span"): pass
        {early_span} and span()
        graphs = []
        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
        def function(x):
            span()
            return x + 1
        for _ in range(3):
            function(torch.ones(1)), span()
        import devtimer
        print(len(graphs), devtimer.snapshot().rows()[0]["count"])
    """
    assert output(python(code)) == f"1 {3 + early_span}"


def test_an_export_that_runs_the_python_code_is_not_timed(torch):
    if torch.__version__ < "2.3":
        pytest.skip("its export is always Dynamo's")

    class Model(torch.nn.Module):
        def forward(self, x):
            with timed("cpu", "traced"):
                return x + 1

    torch.export.export(Model(), (torch.ones(1),), strict=False)
    assert not rows()


def test_spans_in_other_threads_go_on_while_one_thread_compiles(torch):
    def elsewhere():
        with timed("cpu", "block"):
            timed("cpu", "decorated")(abs)(1)

    def backend(graph, _):
        thread = threading.Thread(target=elsewhere)
        thread.start(), thread.join()
        made.append(timed("cpu", "made while compiling")(abs))
        return graph.forward

    made = []
    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    made[0](1)
    assert set(rows()) == {"block", "block/decorated", "made while compiling"}


def shifted(x):
    return x + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_finds_the_names_of_a_decorated_function(torch):
    functional = torch.nn.functional

    class Model(torch.nn.Module):
        @devtimer.profile(name="forward")
        def forward(self, x):
            return functional.relu(shifted(x))

    @devtimer.profile
    def local(x):
        return functional.relu(shifted(x))

    x = torch.tensor([-3.0, 1.0])
    for function in Model(), local:
        assert torch.jit.script(function)(x).tolist() == function(x).tolist() == [0, 2]
    assert torch.jit.script(devtimer.profile(shifted))(x).tolist() == [-2, 2]
    assert rows()["forward"]["count"] == 1


def test_each_kind_of_wrapper_compiles_to_one_graph(torch, compile_counting):
    functional = torch.nn.functional

    class Model(torch.nn.Module):
        @devtimer.profile
        def forward(self, x):
            return functional.relu(x)

    inner = devtimer.profile(shifted)
    functions = (Model(), inner, lambda x: inner(x) * 2, devtimer.profile(Model().forward))
    for function in functions:
        compiled = compile_counting(function, fullgraph=True)
        for _ in range(3):
            assert torch.equal(compiled(torch.ones(2)), function(torch.ones(2)))
    assert len(compile_counting.graphs) == len(functions)


def test_a_wrapper_under_another_name_still_passes_for_a_function(torch):
    timed = devtimer.profile(shifted)
    assert inspect.isfunction(timed)
    assert torch.equal(torch.fx.symbolic_trace(timed)(torch.ones(1)), shifted(torch.ones(1)))


def test_a_decorator_keeps_its_tensor_no_longer_than_the_function_lives(torch):
    tensor = torch.ones(1)
    alive = weakref.ref(tensor)
    gc.disable()
    try:
        devtimer.timed(tensor)(lambda: None)()
        del tensor
        assert alive() is None
    finally:
        gc.enable()
