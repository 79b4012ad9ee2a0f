"""Automatic phases of plain training loops."""

import contextlib
import copy
import gc
import io
import pickle
import threading
import weakref

import pytest
import torch
from programs import counts, each, loader, model, sgd, train, words
from support import rows
from torch import nn
from torch.utils.checkpoint import checkpoint

import devtimer
from devtimer._process.state import state

pytestmark = pytest.mark.usefixtures("phases")
X = torch.ones(2, 4)


def samples():
    return devtimer.snapshot()._processes[0].counts["samples"]


def test_four_micro_batches_make_one_step():
    train(net := model(), sgd(net), loader(12), every=4)
    assert counts() == each(12) | each(3, "optimizer", "steps")
    assert samples() == 24
    assert "Unseen" not in words()


def test_each_phase_has_its_own_time(clock):
    class Slow(torch.autograd.Function):
        forward = staticmethod(lambda _, x: (clock.advance(0.02), x.clone())[1])
        backward = staticmethod(lambda _, grad: (clock.advance(0.04), grad)[1])

    class Data(list):
        def __getitem__(self, index):
            clock.advance(0.01)
            return X[0]

    net = model()
    net.register_forward_hook(lambda *call: Slow.apply(call[2]))
    (optimizer := sgd(net)).register_step_pre_hook(lambda *_: clock.advance(0.005))
    for x in torch.utils.data.DataLoader(Data(range(8))):
        loss = net(x).sum()
        clock.advance(0.025)
        loss.backward()
        optimizer.step()
    shares = {path: round(row["share"], 2) for path, row in rows().items()}
    assert shares == {"data": 0.1, "forward": 0.2, "backward": 0.4, "optimizer": 0.05}
    assert "9.99 samples/s" in words() or "10 samples/s" in words()


def evaluate(net, batches, how):
    net.train(how == "no_grad only")
    with torch.set_grad_enabled(how not in ("around", "no_grad only")):
        for x, y in batches:
            with torch.inference_mode() if how == "inside" else contextlib.nullcontext():
                nn.MSELoss()(net(x), y)
    net.train()


@pytest.mark.parametrize("how", ["around", "inside", "no_grad only", "eval only"])
def test_evaluation_and_saving_have_their_own_rows(how):
    net, held_out = model(), loader(3)
    optimizer = sgd(net)
    for _ in range(2):
        train(net, optimizer, loader(5))
        evaluate(net, held_out, how)
        torch.save(net.state_dict(), io.BytesIO()), torch.save(optimizer.state_dict(), io.BytesIO())
    assert counts() == each(10) | each(2, "eval", "checkpoint") | each(
        6, "eval/data", "eval/forward"
    )
    assert samples() == 20
    found = rows()
    assert found["eval"]["total"] >= found["eval/data"]["total"] + found["eval/forward"]["total"]


@pytest.mark.parametrize("batches", [1, 4])
def test_an_evaluation_before_training_is_one_too(batches):
    devtimer.subscribe((records := []).append, per="step")
    evaluate(net := model(), loader(batches), "inside")
    train(net, sgd(net), loader(5))
    assert counts() == each(5) | {"eval": 1} | each(batches, "eval/data", "eval/forward")
    assert samples() == 10
    assert [record.step for record in records] == list(range(5))


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_program_that_only_infers_has_a_step_for_each_call(has_gradients):
    net = model().eval()
    with torch.set_grad_enabled(has_gradients):
        for x, y in loader(7):
            nn.MSELoss()(net(x), y)
    assert counts() == each(7, "data", "forward", "steps")
    assert samples() == 14


def test_a_forward_that_is_called_by_name_counts_once():
    net = model()
    for _ in range(4):
        net.forward(X)
    assert counts() == each(4, "forward", "steps")
    devtimer.reset()
    train(net.forward, sgd(net), loader(5))
    assert counts() == each(5)


@pytest.mark.parametrize("teacher_is", ["another", "itself"])
def test_targets_made_without_gradients_are_part_of_the_forward(teacher_is):
    net = model()
    optimizer, teacher = sgd(net), model().eval() if teacher_is == "another" else net
    for x, _ in loader(6):
        with torch.no_grad():
            target = teacher(x)
        (net(x) - target).sum().backward()
        optimizer.step()
    assert counts() == each(6)


def test_a_step_that_the_scaler_skips_is_a_step():
    net, scaler = model(), torch.amp.GradScaler("cpu")
    optimizer = sgd(net)
    for number, (x, _) in enumerate(loader(6)):
        scaler.scale(net(x).sum() * (torch.inf if number % 2 == 0 else 1)).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    assert scaler.get_scale() == 2**13
    assert counts() == each(6)


@pytest.mark.parametrize("by_keyword", [False, True])
def test_a_closures_passes_are_not_the_optimizers(clock, by_keyword):
    net, calls = model(), []
    optimizer = torch.optim.LBFGS(
        net.parameters(), max_iter=100, tolerance_grad=0, tolerance_change=-1
    )

    def closure():
        calls.append(clock.advance(1.0))
        optimizer.zero_grad()
        (loss := net(X).square().sum()).backward()
        return loss

    for _ in range(4):
        optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)
    assert counts() == each(len(calls), "forward", "backward") | each(4, "optimizer", "steps")
    assert rows()["optimizer"]["total"] < 0.1


class Searching(torch.optim.SGD):
    """It works for 0.1 s before, between and after two calls of its closure."""

    work = None

    @torch.no_grad()
    def step(self, closure):
        for _ in range(2):
            self.work()
            with torch.enable_grad():
                closure()
        self.work()


def search(clock, steps, passes=lambda net: net(X).sum().backward(), has_gradients=True):
    optimizer = Searching((net := model()).parameters())
    optimizer.work = lambda: clock.advance(0.1)

    def closure():
        with torch.no_grad():
            clock.advance(1.0)
            with torch.enable_grad():
                passes(net)
        clock.advance(1.0)

    for _ in range(steps):
        if has_gradients:
            net(X).sum().backward()
        optimizer.step(closure)


@pytest.mark.parametrize(
    "passes",
    [
        lambda net: net(X).sum().backward(),
        lambda net: net(X),
        lambda net: (net(X).sum().backward(), torch.save({}, io.BytesIO())),
        lambda net: None,
    ],
    ids=["both passes", "only a forward", "a save", "no pass"],
)
def test_an_optimizer_has_all_of_its_own_time_and_none_of_its_closures(clock, passes):
    search(clock, 4, passes)
    row = rows()["optimizer"]
    assert (row["count"], counts()["steps"]) == (4, 4)
    assert (row["total"], row["p50"]) == pytest.approx((1.2, 0.3), rel=0.02)


def test_an_optimizer_that_begins_with_its_closure_comes_after_the_passes(clock):
    search(clock, 4, has_gradients=False)
    assert counts() == each(8, "forward", "backward") | each(4, "optimizer", "steps")
    assert list(rows()) == ["forward", "backward", "optimizer"]
    # Only the time before the very first pass is left out.
    assert rows()["optimizer"]["total"] == pytest.approx(1.2 - 0.1, rel=0.02)


def test_a_step_with_a_closure_is_one_for_the_budget_and_for_kernels(clock):
    search(clock, 200)
    assert state.log.step_ends == 200


def test_two_optimizers_make_one_step():
    generator, critic = nn.Linear(4, 4), model()
    optimizers = sgd(generator), sgd(critic)
    devtimer.subscribe((records := []).append, per="step")
    for x, _ in loader(6):
        (critic(x) - critic(generator(X).detach())).sum().backward()
        optimizers[1].step()
        critic(generator(X)).sum().backward()
        optimizers[0].step()
    found = counts()
    assert [found[key] for key in ("steps", "data", "backward", "optimizer")] == [6, 6, 12, 12]
    assert (samples(), len(records)) == (12, 6)


def test_an_optimizer_that_calls_another_steps_once():
    class Mine(torch.optim.SGD):
        def step(self):
            super().step()

    sgd(net := model())
    train(net, Mine(net.parameters(), lr=0.1), loader(5))
    assert counts() == each(5)


def test_a_new_optimizer_takes_over():
    net = model()
    for _ in range(3):
        train(net, sgd(net), loader(4))
        gc.collect()
    assert counts() == each(12)


@pytest.mark.parametrize("update", ["in place", "through data"])
def test_without_an_optimizer_the_weights_show_the_steps(update):
    net = model()
    for number, (x, _) in enumerate(loader(12), 1):
        net(x).sum().backward()
        for weight in net.parameters() if number % 3 == 0 else ():
            with torch.no_grad():
                (weight if update == "in place" else weight.data).sub_(0.01 * weight.grad)
            weight.grad.zero_()
    assert counts() == each(12, "data", "forward", "backward") | {"steps": 4}
    assert "Unseen phases, which have no row: 'optimizer'" in words()


def test_without_a_loader_the_inputs_are_the_samples():
    train(net := model(), sgd(net), [(torch.ones(5, 4), torch.ones(5, 1))] * 4)
    assert (counts(), samples()) == (each(4, "forward", "backward", "optimizer", "steps"), 20)
    assert "'data', since no torch DataLoader" in words()


def test_the_programs_own_count_of_samples_wins():
    net = model()
    optimizer = sgd(net)
    for batch in loader(4):
        train(net, optimizer, [batch])
        devtimer.count(samples=100)
    assert samples() == 400


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_is_part_of_the_backward(reentrant):
    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    train(net := Net(nn.Linear(4, 4), model()), sgd(net), loader(5))
    assert counts() == each(5)


@pytest.mark.parametrize("where", ["forward", "backward", "optimizer", "data"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_passes_through_and_later_steps_are_found(where, error):
    def fail(*_):
        raise error("mine")

    net, batches = model(), loader(1, collate_fn=fail if where == "data" else None)
    optimizer = sgd(net)
    train(net, optimizer, loader(2))
    hook = {
        "forward": net[1].register_forward_hook,
        "backward": net[0].weight.register_hook,
        "optimizer": optimizer.register_step_pre_hook,
    }.get(where, lambda _: None)(fail)
    with pytest.raises(error, match="mine"):
        train(net, optimizer, batches)
    if hook:
        hook.remove()
    train(net, optimizer, loader(3))
    assert counts().keys() == each(0).keys()
    assert (counts()["steps"], counts()["forward"]) == (5, 5 + (where != "data"))


def test_the_programs_own_steps_come_first():
    net = model()
    optimizer = sgd(net)
    for _ in range(4):
        train(net, optimizer, loader(3))
        devtimer.step()
    assert counts() == each(12) | {"steps": 4}


def test_the_programs_own_spans_and_layers_nest_with_the_phases():
    net = nn.Sequential(nn.Linear(4, 1))
    optimizer = sgd(net)
    with devtimer.watch(net):
        for batch in devtimer.steps(loader(3)):
            with devtimer.timed("cpu", "train"):
                train(net, optimizer, [batch])
    inner = ["forward", "forward/0", "backward", "backward/0", "optimizer"]
    assert counts() == each(3, "data", "train", "steps", *(f"train/{name}" for name in inner))


def test_a_thread_that_fetches_ahead_is_not_the_loop():
    net, batches = model(), []
    (thread := threading.Thread(target=lambda: batches.extend(loader(4)))).start()
    thread.join()
    (thread := threading.Thread(target=train, args=(net, sgd(net), batches))).start()
    thread.join()
    assert counts() == each(4, "forward", "backward", "optimizer", "steps")


def test_a_loaders_workers_have_no_phases():
    train(net := model(), sgd(net), loader(6, num_workers=2))
    assert counts() == each(6)


def test_conversions_and_copies_are_no_phases():
    net = model().eval()
    torch.jit.trace(net, X, check_trace=False), torch.fx.symbolic_trace(net), torch.jit.script(net)
    torch.export.export(net, (X,))
    pickle.loads(pickle.dumps(copy.deepcopy(net)))
    assert counts() == {"steps": 0}


def test_nothing_is_kept_alive():
    net, batches = model(), loader(3)
    optimizer = sgd(net)
    train(net, optimizer, batches)
    references = [weakref.ref(each) for each in (net, net[0].weight, optimizer, batches.dataset)]
    del net, batches, optimizer
    gc.collect()
    assert [each() for each in references] == [None] * 4


def test_results_are_the_same_bit_for_bit_and_the_handle_undoes_everything(phases):
    def weights():
        torch.manual_seed(0)
        net = model()
        train(net, torch.optim.AdamW(net.parameters()), loader(9, shuffle=True), every=3)
        return [each.tolist() for each in net.parameters()], torch.rand(1).item()

    with_phases = weights()
    devtimer.auto(monitor=False).remove()  # another handle leaves the first in force
    assert nn.Module.__call__ is not nn.Module._wrapped_call_impl
    phases.remove(), phases.remove()
    assert weights() == with_phases
    assert counts()["steps"] == 3
    assert nn.Module.__call__ is nn.Module._wrapped_call_impl
    assert torch.serialization._save.__code__.co_name == "_save"
    assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward


def test_turning_it_on_again_keeps_what_was_measured(phases):
    train(net := model(), optimizer := sgd(net), loader(5))
    phases.remove()
    with devtimer.auto(monitor=False):
        train(net, optimizer, loader(4))
    assert counts() == each(9)
    assert devtimer.snapshot()._processes[0].history.count == 7  # without each run's first step


def test_a_sequence_is_not_taken_for_a_batch():
    with torch.no_grad():
        nn.LSTM(4, 4)(torch.ones(50, 3, 4))
    assert devtimer.snapshot()._processes[0].counts == {}


def test_the_time_between_cells_is_no_step(phases, clock, monkeypatch):
    import IPython
    from IPython.core.events import EventManager, available_events

    phases.remove()
    shell = type("Shell", (), {"events": EventManager(None, available_events)})
    monkeypatch.setattr(IPython, "get_ipython", lambda: shell)
    with devtimer.auto(monitor=False):
        for _ in range(2):
            train(net := model(), sgd(net), loader(5))
            shell.events.trigger("post_run_cell", None)
            clock.advance(60)
    assert devtimer.snapshot().diagnosis().step < 1
    assert not shell.events.callbacks["post_run_cell"]
