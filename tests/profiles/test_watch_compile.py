"""Watching adds no work for torch.compile, and says so when compiled code hides layers."""

import contextlib
import warnings

import pytest
from support import caught, rows

import devtimer

torch = pytest.importorskip("torch")
nn = torch.nn

BLOCKS = 12  # more than Dynamo's limit on recompiles


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.activation = nn.Linear(2, 2), nn.Tanh()

    def forward(self, x):
        return x + self.activation(self.linear(x))


class Stack(nn.Module):
    def __init__(self, count=BLOCKS, block=Block):
        super().__init__()
        self.blocks = nn.ModuleList(block() for _ in range(count))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Backend:
    """Counts the graphs that it is given."""

    def __init__(self):
        torch._dynamo.reset()
        self.graphs = 0

    def __call__(self, graph, inputs):
        self.graphs += 1
        return graph.forward


@pytest.fixture(autouse=True)
def dynamo():
    yield pytest.importorskip("torch._dynamo")
    torch._dynamo.reset()


def wrap_the_model(model, **options):
    return torch.compile(model, **options)


def compile_the_model(model, **options):
    model.compile(**options)
    return model


def compile_the_blocks(model, **options):
    for block in model.blocks:
        block.compile(**options)
    return model


def wrap_the_blocks(model, **options):
    for index, block in enumerate(model.blocks):
        model.blocks[index] = torch.compile(block, **options)
    return model


def compile_a_step(model, **options):
    return torch.compile(lambda x: model(x), **options)  # noqa: PLW0108


WAYS = [wrap_the_model, compile_the_model, compile_the_blocks, wrap_the_blocks, compile_a_step]


def train(way, when, make, depth=2, fullgraph=True):
    """Return the number of graphs, the gradients and devtimer's warnings."""
    torch.manual_seed(0)
    model, backend, x = make(), Backend(), torch.ones(2, requires_grad=True)
    with caught(RuntimeWarning) as messages, contextlib.ExitStack() as watching:
        if when == "before":
            watching.enter_context(devtimer.watch(model, depth))
        run = way(model, backend=backend, fullgraph=fullgraph)
        run(x).sum().backward()
        if when == "after":
            watched = run if isinstance(run, nn.Module) else model
            watching.enter_context(devtimer.watch(watched, depth))
        run(x).sum().backward()
        watching.close()
        run(x).sum().backward()
    return backend.graphs, x.grad.tolist(), messages


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", WAYS)
def test_no_graph_is_added_and_hidden_layers_are_reported_once(way, when):
    *expected, _ = train(way, "never", Stack)
    *got, messages = train(way, when, Stack)
    assert got == expected
    if way is compile_a_step and torch.__version__ < "2.5":
        return  # these versions keep torch's own modules in the graph, so some layers do run
    assert len(messages) == 1
    assert "compiled code get no rows" in messages[0]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", [compile_the_blocks, wrap_the_blocks])
def test_a_layer_compiled_as_a_whole_has_its_rows(way, when):
    assert not train(way, when, lambda: Stack(2), depth=1)[2]
    counts = {path: row["count"] for path, row in rows().items()}
    paths = ["blocks.0", "blocks.1", "backward/blocks.0", "backward/blocks.1"]
    assert counts == dict.fromkeys(paths, 2 if when == "before" else 1)


def test_a_layer_compiled_in_the_middle_of_a_run_keeps_its_row():
    model, backend = Stack(1), Backend()
    with devtimer.watch(model, backward=False):
        model(torch.ones(2))
        compile_the_blocks(model, backend=backend)
        model(torch.ones(2))
    assert (rows()["blocks.0"]["count"], backend.graphs) == (2, 1)
    model(torch.ones(3, 2))  # the block is still compiled
    assert backend.graphs == 2


def test_a_built_in_layer_wrapped_after_the_watch_has_its_row():
    model = Stack(1, lambda: nn.Sequential(nn.Linear(2, 2)))
    with devtimer.watch(model, backward=False):
        wrap_the_blocks(model, backend="eager")(torch.ones(2))
    assert rows()["blocks.0"]["count"] == 1


class Hooked(Block):
    """Dynamo traces the whole call of a module that has a hook, and so meets devtimer's code."""

    def __init__(self):
        super().__init__()
        self.linear.register_forward_hook(lambda module, inputs, output: output * 2)


class Breaks(Block):
    def forward(self, x):
        x = self.linear(x)
        torch._dynamo.graph_break()
        return self.activation(x)


@pytest.mark.parametrize("block", [Hooked, Breaks])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("way", WAYS)
def test_hooks_and_graph_breaks_of_the_programs_own(way, when, block):
    options = {"make": lambda: Stack(3, block), "fullgraph": block is Hooked}
    graphs, gradients, _ = train(way, "never", **options)
    # The documented limit: nothing tells `watch` that this model is in compiled code.
    unseen = block is Hooked and (
        way is compile_a_step or (way, when) == (wrap_the_model, "before")
    )
    got = train(way, when, **options)
    assert graphs <= got[0] <= graphs + unseen
    assert got[1] == gradients


def test_a_backward_inside_a_compiled_function_is_timed():
    model, backend = Stack(1), Backend()
    with devtimer.watch(model):
        torch.compile(lambda loss: loss.backward(), backend=backend)(model(torch.ones(2)).sum())
    assert (set(rows()), backend.graphs) == ({"blocks.0", "backward/blocks.0"}, 0)


def test_a_warning_made_an_error_does_not_stop_the_forward(caplog):
    model = Stack(1)
    with devtimer.watch(model), warnings.catch_warnings():
        warnings.filterwarnings("error", "devtimer")
        compile_the_model(model, backend="eager")(torch.ones(2))
    assert "the model is compiled" in caplog.text


def test_a_module_kept_from_the_compiler_is_not_called_compiled():
    model = Stack(1)
    model.blocks[0] = torch.compiler.disable(model.blocks[0])
    with caught(RuntimeWarning) as messages, devtimer.watch(model, depth=2, backward=False):
        model(torch.ones(2))
    assert not messages
    assert set(rows()) == {"blocks.0", "blocks.0/linear", "blocks.0/activation"}
