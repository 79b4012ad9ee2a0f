"""Loops whose steps, samples or evaluations are easy to get wrong, on the real torch."""

import collections
import contextlib
import contextvars
import functools
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
import torch
from programs import counts, each, loader, model, sgd, train
from support import rows
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset

import devtimer
from devtimer._process.state import state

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
    "sequences of any number": (
        DataLoader(range(4), batch_sampler=[[0], [1, 2, 3]], collate_fn=lambda _: (X, X)),
        None,
    ),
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


def test_clipping_each_micro_batch_is_no_update():
    optimizer = sgd(net := model())
    for number, (x, _) in enumerate(loader(16), 1):
        net(x).sum().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        devtimer.snapshot()
        if not number % 8:
            optimizer.step()
    assert counts()["steps"] == 2


def test_passes_over_different_weights_before_an_unseen_update():
    nets = [model(), model()]
    for x, _ in loader(6):
        for net in nets:
            net(x).sum().backward()
        for weight in (weight for net in nets for weight in net.parameters()):
            weight.data.sub_(weight.grad)
            weight.grad = None
    assert (counts()["steps"], process().counts) == (6, {"samples": 12})


def test_a_model_inside_a_reentrant_checkpoint_is_trained():
    optimizer = sgd(net := model())
    for x, _ in loader(5):
        checkpoint(net, x.requires_grad_(), use_reentrant=True).sum().backward()
        optimizer.step()
    assert counts() == each(5)


def test_an_attack_inside_each_step_is_no_evaluation():
    optimizer = sgd(net := model())
    for x, y in loader(5):
        for _ in range(3):
            torch.autograd.grad(net.eval()(x.requires_grad_()).sum(), x)
        train(net.train(), optimizer, [(x, y)])
    assert (counts()["inference"], "eval" in counts()) == (15, False)


def test_a_closure_that_takes_its_batch_again_has_no_count_of_samples():
    net = model()
    optimizer = torch.optim.LBFGS(net.parameters(), lr=0.01, max_iter=3)
    for _ in range(3):
        optimizer.step(lambda: ((loss := net(X).square().sum()).backward(), loss)[1])
    assert (counts()["steps"], process().counts) == (3, {})


def test_a_batch_that_vmap_hides_has_no_count_of_samples():
    optimizer = sgd(net := nn.Linear(4, 1))
    for _ in range(3):
        torch.func.vmap(lambda x: net(x[None]))(X).sum().backward()
        optimizer.step()
    assert (counts()["steps"], process().counts) == (3, {})


def test_a_fetch_that_fails_gives_no_samples():
    def collate(rows):
        return torch.stack(rows) if rows[0][0] else 1 / 0

    optimizer, batches = sgd(net := model()), DataLoader(torch.eye(4), 2, collate_fn=collate)
    for _ in range(3):
        iterator = iter(batches)
        for _ in range(2):
            with contextlib.suppress(ZeroDivisionError):
                train(net, optimizer, [(next(iterator), X[:, :1])])
    assert process().counts == {"samples": 6}


def test_spans_after_an_optimizer_has_raised_are_not_inside_it():
    optimizer = sgd(net := model())
    train(net, optimizer, loader(2))
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    with devtimer.timed("cpu", "export"):
        pass
    assert "export" in rows()


def test_a_thread_with_a_copied_context_has_its_own_phases():
    optimizer = sgd(net := model())
    train(net, optimizer, loader(1))
    save = functools.partial(contextvars.copy_context().run, torch.save, X, io.BytesIO())
    with ThreadPoolExecutor(1) as pool:
        net.register_forward_hook(lambda *_: pool.submit(save).result())
        train(net, optimizer, loader(1))
    assert counts()["checkpoint"] == 1


def test_a_models_call_can_be_sent_to_another_process():
    net = nn.Linear(4, 1)
    assert cloudpickle.loads(cloudpickle.dumps(net.__call__))(X).equal(net(X))


def test_a_function_mode_sees_only_the_programs_calls(phases):
    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen[-1].append(function)
            return function(*args, **kwargs or {})

    seen, net = [], model()
    for _ in range(2):
        seen.append([])
        batches = DataLoader([(X[0], X[0, :1])] * 3, 2)
        with Noting():
            for x, _ in batches:
                net(x).sum().backward()
        phases.remove()
    assert seen[0] == seen[1]


def test_optimizers_that_are_made_while_timing_is_off_leave_nothing_behind():
    devtimer.disable()
    for _ in range(20):
        sgd(model())
    assert len(state.log.events) < 5
