import collections
import copy
import dataclasses
import gc
import threading
import types
import weakref

import pytest
from support import rows

import devtimer
from devtimer._spans.layers import open_span

torch = pytest.importorskip("torch")
nn = torch.nn


class Cost(nn.Module):
    """Takes known virtual times, forward and backward."""

    def __init__(self, clock, forward, backward):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                clock.advance(forward)
                return x.clone()

            @staticmethod
            def backward(ctx, grad):
                clock.advance(backward)
                return grad

        self.function = Function

    def forward(self, x):
        return self.function.apply(x * self.weight) + 1


class Chain(nn.Module):
    def __init__(self, clock):
        super().__init__()
        self.a = Cost(clock, 1, 10)
        self.block = nn.Sequential(Cost(clock, 2, 20), Cost(clock, 3, 30))
        self.unwatched = [Cost(clock, 100, 1000)]

    def forward(self, x):
        y = self.a(x)
        aside = self.unwatched[0](y)  # made after `a` and before `block`, and in neither
        return self.block(y) + aside


def totals():
    return {path: round(row["total"]) for path, row in rows().items()}


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@pytest.mark.parametrize("run", [lambda function: function(), in_thread], ids=["here", "thread"])
def test_forward_and_backward_are_nested_rightly(clock, run):
    model = Chain(clock)
    with devtimer.watch(model, depth=2):
        with devtimer.timed("cpu", "forward"):
            loss = model(torch.ones(2)).sum()
        with devtimer.timed("cpu", "backward"):
            run(loss.backward)
    assert totals() == {
        "forward": 106,
        "forward/a": 1,
        "forward/block": 5,
        "forward/block/0": 2,
        "forward/block/1": 3,
        "backward": 1060,
        "backward/block": 50,
        "backward/block/1": 30,
        "backward/block/0": 20,
        "backward/a": 10,
    }


def test_backward_has_its_own_rows_without_spans_of_the_users(clock):
    model = Chain(clock)
    with devtimer.watch(model):
        loss = model(torch.ones(2)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert totals() == {"a": 1, "block": 5, "backward/block": 100, "backward/a": 20}


def test_forward_only_and_removal(clock):
    model = Chain(clock)
    attributes = [set(vars(module)) for module in model.modules()]
    watch = devtimer.watch(model, backward=False)
    model(torch.ones(2)).sum().backward()
    watch.remove()
    watch.remove()
    model(torch.ones(2)).sum().backward()
    assert totals() == {"a": 1, "block": 5}
    assert [set(vars(module)) for module in model.modules()] == attributes


class Awkward(nn.Module):
    def __init__(self, checkpointing):
        super().__init__()
        self.checkpointing = checkpointing
        self.first, self.relu = nn.Linear(4, 4), nn.ReLU(inplace=True)
        self.shared = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 4))
        self.alias, self.same = self.shared, nn.Identity()
        self.layers = nn.ModuleList([nn.GRU(4, 4)])

    def forward(self, x):
        from torch.utils.checkpoint import checkpoint

        x = self.same(self.relu(self.first(input=x)))
        if self.checkpointing is None:
            x = self.shared(x)
        else:
            x = checkpoint(self.shared, x, use_reentrant=self.checkpointing)
        x = self.alias(x)
        x += 1
        output, hidden = self.layers[0](x)
        return output.sum() + hidden.sum()


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("checkpointing", [None, False, True])
def test_outputs_and_gradients_are_unchanged(checkpointing, depth):
    torch.manual_seed(0)
    plain, x = Awkward(checkpointing), torch.randn(2, 3, 4)
    watched = copy.deepcopy(plain)
    with devtimer.watch(watched, depth):
        losses = [model(x) for model in (plain, watched)]
        with devtimer.timed("cpu", "backward"):
            for loss in losses:
                loss.backward()
    assert torch.equal(*losses)
    for mine, theirs in zip(plain.parameters(), watched.parameters(), strict=True):
        assert torch.equal(mine.grad, theirs.grad)
    counts = {path: row["count"] for path, row in rows().items() if "/0" not in path}
    expected = {"shared": 2, "backward/shared": 2, "backward/first": 1, "backward/layers.0": 1}
    assert counts.items() >= expected.items()
    assert any("shared (recomputed)" in path for path in counts) == (checkpointing is not None)
    assert open_span() is None


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_an_exception_leaves_no_span_open(failing):
    class Fails(nn.Linear):
        def forward(self, x):
            inner = super().forward(x)
            inner.register_hook(lambda _: 1 / 0)
            return inner * (2 if failing == "backward" else 1 / 0)

    model = nn.Sequential(Fails(1, 1))
    with devtimer.watch(model):
        with pytest.raises(ZeroDivisionError), devtimer.timed("cpu", "step"):
            model(torch.ones(1)).backward()
        with devtimer.timed("cpu", "after"):
            pass
    assert "after" in rows()


def test_no_tensor_outlives_its_graph():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    gc.disable()
    try:
        with devtimer.watch(model):
            x = torch.ones(2)
            model(x)
            watched = weakref.ref(x)
            del x
            assert watched() is None
    finally:
        gc.enable()


def test_a_deleted_model_is_freed_at_once():
    model = nn.Sequential(nn.Linear(2, 2))
    gc.disable()
    try:
        with devtimer.watch(model):
            model(torch.ones(2)).sum().backward()
            weight = weakref.ref(model[0].weight)
            del model
            assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("first_to_go", [0, 1])
def test_two_watches_give_one_set_of_rows_and_end_separately(clock, first_to_go):
    model = Chain(clock)
    watches = [devtimer.watch(model), devtimer.watch(model)]
    for remaining in watches.pop(first_to_go), watches.pop():
        devtimer.reset()
        model(torch.ones(2)).sum().backward()
        assert totals() == {"a": 1, "block": 5, "backward/block": 50, "backward/a": 10}
        remaining.remove()
    devtimer.reset()
    model(torch.ones(2)).sum().backward()
    assert not rows()


def test_the_latest_watch_of_a_layer_decides_its_options(clock):
    model = Chain(clock)
    with devtimer.watch(model), devtimer.watch(model, backward=False):
        model(torch.ones(2)).sum().backward()
    assert totals() == {"a": 1, "block": 5}


def test_a_watch_of_a_part_nests_in_a_watch_of_the_whole(clock):
    model = Chain(clock)
    with devtimer.watch(model, depth=2):
        model(torch.ones(2)).sum().backward()
    expected = totals()
    devtimer.reset()
    with devtimer.watch(model), devtimer.watch(model.block):
        model(torch.ones(2)).sum().backward()
    assert totals() == expected


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object

    @property
    def costly(self):
        raise AssertionError("the program's own code was run")


def with_a_cycle(tensor):
    box = types.SimpleNamespace(others=list(range(100)), value=tensor)
    box.others.append(box)
    return box


OUTPUTS = {
    "slots": (Slotted, lambda out: out.value),
    "cycle": (with_a_cycle, lambda out: out.value),
    "mapping": (lambda y: collections.UserDict(k=(None, [y])), lambda out: out["k"][1][0]),
    "deque": (lambda y: collections.deque([y]), lambda out: out[0]),
    "distribution": (lambda y: torch.distributions.Laplace(y, 1.0), lambda out: out.loc),
    "beside_much_else": (lambda y: (y, [[]] * 100_000), lambda out: out[0]),
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_backward_is_found_in_any_kind_of_output(clock, kind):
    pack, unpack = OUTPUTS[kind]

    class Packs(Cost):
        def forward(self, x):
            return pack(super().forward(x))

    model = nn.Sequential(Packs(clock, 1, 10))
    with devtimer.watch(model):
        unpack(model(torch.ones(2))).sum().backward()
    assert totals() == {"0": 1, "backward/0": 10}


def test_a_fused_inference_path_is_kept():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x = torch.randn(2, 3, 8)
    with torch.no_grad():
        expected = model(x)
        with devtimer.watch(model, depth=2):
            assert torch.equal(model(x), expected)
    assert set(rows()) == {"layers.0", "layers.1"}


def test_function_transforms_are_unchanged():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.randn(3, 2)
    per_sample = torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))
    expected = per_sample(x)
    with devtimer.watch(model):
        assert torch.equal(per_sample(x), expected)
    assert set(rows()) == {"0", "1", "backward/0", "backward/1"}


def test_layers_on_an_asynchronous_device(sim):
    model = nn.Sequential(nn.Linear(1, 1))
    with devtimer.watch(model, device="sim"):
        model[0].register_forward_pre_hook(lambda *_: sim.launch(0.01))
        model(torch.ones(1)).backward()
    assert rows()["0"]["total"] == pytest.approx(0.01, abs=1e-4)
    assert rows()["backward/0"]["device"] == "sim:0"


def test_bad_input():
    with pytest.raises(TypeError, match="Module instance"):
        devtimer.watch(nn.Linear)
    with pytest.raises(ValueError, match="no children"):
        devtimer.watch(nn.Linear(1, 1))
    with pytest.raises(ValueError, match="depth=0"):
        devtimer.watch(nn.Sequential(nn.ReLU()), 0)
