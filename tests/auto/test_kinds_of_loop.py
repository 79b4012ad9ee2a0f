"""Loops whose steps, samples or evaluations are easy to get wrong, on the real torch."""

import collections
import functools
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from programs import counts, each, loader, model, sgd, train
from support import rows
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import devtimer

pytestmark = pytest.mark.usefixtures("phases")
X = torch.ones(2, 4)
WITHOUT_DATA = ("forward", "backward", "optimizer", "steps")


def process():
    return devtimer.snapshot()._processes[0]


def test_an_optimizer_that_is_stepped_for_each_group():
    net = nn.Linear(4, 1)
    optimizer = torch.optim.AdamW([{"params": [net.weight]}, {"params": [net.bias]}])
    for _ in range(6):
        net(X).sum().backward()
        for group in (groups := optimizer.param_groups):
            optimizer.param_groups = [group]
            optimizer.step()
        optimizer.param_groups = groups
    assert counts() == each(6, "forward", "backward", "steps") | {"optimizer": 12}


def test_a_search_that_keeps_its_optimizers():
    kept = []
    for _ in range(40):
        kept.append(sgd(net := model()))
        train(net, kept[-1], [(X, X[:, :1])] * 3)
    assert (counts(), process().counts) == (each(120, *WITHOUT_DATA), {"samples": 240})


def test_optimizers_in_gradient_hooks():
    net = model()
    optimizers = {weight: torch.optim.SGD([weight], 0.1) for weight in net.parameters()}
    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(lambda each: optimizers[each].step())
    for x, _ in loader(5):
        net(x).sum().backward()
    assert counts() == each(5, "data", "forward", "backward", "steps")


@pytest.mark.parametrize("threads", ["of a pool", "new for each step"])
def test_threads_that_take_turns(clock, threads):
    optimizer = sgd(net := model())
    net.register_forward_hook(lambda *_: clock.advance(0.01))
    one_step = functools.partial(train, net, optimizer, [(X, X[:, :1])])
    pools = [ThreadPoolExecutor(1) for _ in range(3)]
    for turn in range(100):
        if threads == "of a pool":
            pools[turn % 3].submit(one_step).result()
        else:
            (thread := threading.Thread(target=one_step)).start()
            thread.join()
    [pool.shutdown() for pool in pools]
    assert counts() == each(100, *WITHOUT_DATA)
    assert rows()["forward"]["per_step"] == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_rollouts_are_not_called_evaluation(clock, mode):
    optimizer = sgd(policy := model())
    for _ in range(4):
        getattr(policy, mode)()
        for _ in range(8):
            with torch.no_grad():
                policy(X[:1])
            clock.advance(0.01)  # the simulator
        train(policy.train(), optimizer, [(X, X[:, :1])] * 2)
    assert counts() == each(8, *WITHOUT_DATA) | {"inference": 32}
    assert devtimer.snapshot().diagnosis().path is None


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.ones(10, 4))


Pair = collections.namedtuple("Pair", "x y")
IMAGES = [(torch.ones(3, 2 + number % 3, 4), {"boxes": X}) for number in range(10)]
LOADERS = {
    "a short last batch": (DataLoader(torch.ones(10, 4), 4), 10),
    "without it": (DataLoader(torch.ones(10, 4), 4, drop_last=True), 8),
    "tuples of images": (
        DataLoader(IMAGES, 4, collate_fn=lambda b: tuple(zip(*b, strict=True))),
        10,
    ),
    "the sequence first": (
        DataLoader(torch.ones(10, 2, 4), 4, collate_fn=lambda b: torch.stack(b, 1)),
        10,
    ),
    "a stream": (DataLoader(Stream(), 4), 10),
    "batches of any size": (DataLoader(torch.ones(10, 4), batch_sampler=[[0], [1, 2, 3]]), 4),
    "ready batches": (DataLoader([Pair(X, X[:, 0])] * 3, batch_size=None), 6),
    "single images": (DataLoader([(torch.ones(3, 2, 4), 1)] * 3, batch_size=None), None),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_samples_are_right_or_absent(kind):
    batches, samples = LOADERS[kind]
    optimizer = sgd(net := model())
    for _ in range(2):
        for _ in batches:
            net(X[0]).sum().backward()  # so that only the loader can tell
            optimizer.step()
    assert process().counts.get("samples") == (samples and 2 * samples)


def test_the_fetch_that_ends_an_epoch_is_in_the_total(clock):
    class Slow(IterableDataset):
        def __iter__(self):
            yield from [(X[0], X[0, :1])] * 3
            clock.advance(2)

    for wrap in iter, devtimer.steps:
        devtimer.reset()
        for _ in range(2):
            train(net := model(), sgd(net), wrap(DataLoader(Slow())))
        data = rows()["data"]
        assert (data["count"], round(data["total"], 2), round(data["max"], 2)) == (6, 4, 2)


def test_a_span_inside_a_phase_follows_it_into_evaluation(clock):
    @devtimer.profile("cpu", name="attention")
    def attend(*_):
        clock.advance(0.01)

    @devtimer.profile("cpu", name="parts")
    def parts():
        yield from range(3)

    optimizer = sgd(net := model())
    net.register_forward_hook(attend)
    net.register_forward_hook(lambda *_: list(parts()).clear())
    train(net, optimizer, loader(3))
    with torch.no_grad():
        for x, _ in loader(2):
            net(x)
    found, inner = rows(), ("forward/attention", "forward/parts")
    assert counts() == each(3) | each(3, *inner) | {"eval": 1} | each(
        2, "eval/data", "eval/forward", *(f"eval/{path}" for path in inner)
    )
    assert found["forward/attention"]["total"] == pytest.approx(0.03, rel=0.01)
    assert found["forward"]["self"] < 0.001
    assert found["forward"]["share"] > found["forward/attention"]["share"] > 0.95


@pytest.mark.parametrize("is_first", [True, False])
def test_a_span_of_the_programs_keeps_its_name_and_its_row(is_first):
    optimizer = sgd(net := model())
    with devtimer.watch(net, backward=False):
        for _ in range(1 + (not is_first)):
            if "forward" in counts() or is_first:
                with devtimer.timed("cpu", "forward"):
                    pass
            train(net, optimizer, loader(3))
    passes, found = 3 if is_first else 6, counts()
    assert [found[path] for path in ("forward", "forward (phase)", "forward (phase)/0")] == [
        1,
        passes,
        passes,
    ]


def test_phases_reach_subscribers_and_the_trace():
    devtimer.configure(trace=100)
    devtimer.subscribe((spans := []).append)
    devtimer.subscribe((steps := []).append, per="step")
    train(net := model(), sgd(net), [(X, X[:, :1])] * 4)
    trace = process().trace
    expected = [
        (n, name) for n in range(4) for name in ("forward", "forward", "backward", "optimizer")
    ]
    assert [(each.step, each.path) for each in spans] == expected
    assert [(each.step, each.path) for each in trace] == expected
    assert [(each.step, list(each.ms), each.counts) for each in steps] == [
        (n, ["forward", "backward", "optimizer"], {"samples": 2}) for n in range(4)
    ]


def test_a_slow_subscriber_is_in_no_step_and_no_phase(clock):
    devtimer.subscribe(lambda _: clock.advance(0.05), per="step")
    optimizer = sgd(net := model())
    net.register_forward_hook(lambda *_: clock.advance(0.1))
    train(net, optimizer, loader(100))
    run = process().run
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.1, rel=0.01)
    assert (run.steps, run.devtimer) == pytest.approx((9.9, 5), rel=0.05)


# The hooks change nothing that a program can see.


def test_an_optimizer_gets_the_very_closure_that_it_was_given():
    class Mine(torch.optim.Optimizer):
        def step(self, closure):
            return closure

    for given in print, lambda: None, functools.partial(print, end=""):
        assert Mine(model().parameters(), {}).step(given) is given


def test_no_weight_has_a_weak_reference():
    net = model()
    for _ in range(3):
        net(X).sum().backward()
    torch.utils.swap_tensors(net[3].bias, nn.Parameter(torch.zeros(1)))
    assert [weight.__weakref__ for weight in net.parameters()] == [None] * 4


def test_torchscript_still_knows_torch_save(tmp_path, monkeypatch):
    def dump(x):
        torch.save(x, "x.pt")
        return x

    monkeypatch.chdir(tmp_path)
    assert torch.jit.script(dump)(X).shape == X.shape
    torch.save(X, "a.pt"), torch.save(X, io.BytesIO(), _use_new_zipfile_serialization=False)
    assert counts() == {"checkpoint": 1, "steps": 0}
