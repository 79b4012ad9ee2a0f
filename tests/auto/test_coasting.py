"""Under the budget, a loop has the same counts as when every step is followed in full."""

import io
import random
import sys
import threading

import pytest
import torch
from programs import counts, loader, model, sgd, train
from support import rows
from torch import nn

import devtimer
from devtimer._auto.routine import Routine
from devtimer._recording.state import state

X = torch.ones(3, 4)


def epochs():
    net, held_out = model(), loader(2)
    optimizer, data = sgd(net), torch.utils.data.DataLoader(loader(401).dataset, batch_size=3)
    for _ in range(3):
        train(net, optimizer, data, every=2)
        for x, _ in held_out:
            with torch.no_grad():
                net(x)
        torch.save(net.state_dict(), io.BytesIO())


def irregular():
    net, extra, rng = model(), nn.Linear(1, 1), random.Random(0)
    optimizer = sgd(net)
    for x, _ in loader(500):
        for _ in range(1 + (rng.random() < 0.03)):
            y = net(x)
            (extra(y) if rng.random() < 0.03 else y).sum().backward()
        if rng.random() < 0.01:
            devtimer.snapshot()
        optimizer.step()


def closures():
    net, rng = model(), random.Random(0)
    optimizer = sgd(net)
    for _ in range(400):
        optimizer.step(lambda: [net(X).sum().backward() for _ in range(1 + (rng.random() < 0.03))])


def scaled_with_two_optimizers():
    first, second, scaler = nn.Linear(4, 4), model(), torch.amp.GradScaler("cpu")
    optimizers = sgd(first), sgd(second)
    for x, _ in loader(400):
        scaler.scale(second(first(x)).sum()).backward()
        scaler.step(optimizers[0]), scaler.step(optimizers[1]), scaler.update()


@torch.no_grad()
def inference():
    net = model().eval()
    for _ in range(400):
        net(X)


@pytest.mark.parametrize(
    "program", [epochs, irregular, closures, scaled_with_two_optimizers, inference]
)
def test_counts_are_exact(program, caplog, monkeypatch, tmp_path):
    rounds, count = [], Routine.count
    monkeypatch.setattr(Routine, "count", lambda r, *a: (rounds.append(r.rounds), count(r, *a)))

    def outcome(budget):
        state.renew()
        devtimer.configure(budget=budget)
        with devtimer.auto(monitor=False):
            program()
        devtimer.snapshot().save(tmp_path / "run.json")
        profile = devtimer.Profile.load(tmp_path / "run.json")
        (process,) = profile._processes
        return counts(profile), process.counts, process.step_times.count, process.history.count

    assert outcome("off") == outcome(0.01)
    assert sum(rounds) > 150
    assert "devtimer" not in caplog.text


def test_a_stalled_fetch_in_an_untimed_step_is_named_and_seen_by_the_monitor(clock):
    seen = []

    class Data(list):
        def __getitem__(self, index):
            clock.advance(3.0 if index == 300 else 0.002)
            seen.append(state.recorder.finder.phase_in(state.journal.thread))
            return X

    with devtimer.auto(monitor=False):
        net = model()
        optimizer = sgd(net)
        for x in torch.utils.data.DataLoader(Data(range(400))):
            net(x).sum().backward(), optimizer.step()
    assert seen[300].path == "data"
    assert "Slow step 300: 3.00 s, with 2.99 s extra in 'data'" in str(devtimer.snapshot())
    assert rows()["data"]["total"] == pytest.approx(3.8, rel=0.01)


def two_models():
    first, second = nn.Linear(4, 4), model()
    with torch.no_grad():
        for _ in range(300):
            second(first(X))


def evaluation_first():
    net = model()
    with torch.no_grad():
        for x, _ in loader(400):
            net(x)
    train(net, sgd(net), loader(200))


def own_steps():
    net = model()
    optimizer = sgd(net)
    for _ in range(3):
        train(net, optimizer, loader(300))
        devtimer.step()


def nested_batches():
    net = model()
    optimizer, data = sgd(net), [X[0]] * 600
    for x in torch.utils.data.DataLoader(data, 2, collate_fn=torch.nested.nested_tensor):
        net(x.to_padded_tensor(0)).sum().backward(), optimizer.step()


def reset_and_threads():
    """A thread takes over at its first forward, so the fetch before that is not seen."""
    net = model()
    optimizer = sgd(net)
    train(net, optimizer, loader(200))
    devtimer.reset()
    (thread := threading.Thread(target=train, args=(net, optimizer, loader(200)))).start()
    thread.join()
    train(net, optimizer, loader(100))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize(
    ("program", "forwards", "steps", "samples"),
    [
        (two_models, 300, 600, 900),
        (evaluation_first, 200, 200, 400),
        (own_steps, 900, 3, 1800),
        (nested_batches, 300, 300, 600),
        (reset_and_threads, 300, 300, 596),
    ],
)
def test_loops_that_change_after_coasting_has_begun(program, forwards, steps, samples):
    with devtimer.auto(monitor=False):
        program()
    assert (counts()["forward"], counts()["steps"]) == (forwards, steps)
    assert devtimer.snapshot()._processes[0].counts == {"samples": samples}


def test_totals_cover_the_steps_that_coasted(clock):
    net = model()
    net.register_forward_hook(lambda *_: clock.advance(0.004))
    with devtimer.auto(monitor=False):
        train(net, sgd(net), loader(1000))
    found = rows()["forward"]
    assert found["untimed"] > 800
    assert (found["total"], found["mean"]) == pytest.approx((4.0, 0.004), rel=0.02)


def test_an_interrupt_at_any_line_of_the_hooks_harms_no_later_step():
    net, rng = model(), random.Random(0)
    optimizer, batch, left = sgd(net), [(X, X[:, :1])], 0

    def trace(frame, event, argument):
        nonlocal left
        if "devtimer" not in frame.f_globals.get("__name__", ""):
            return None
        if event == "line" and not (left := left - 1):
            raise KeyboardInterrupt
        return trace

    with devtimer.auto(monitor=False):
        for _ in range(600):
            left = rng.randint(1, 80 if state.recorder.finder.routine.is_coasting else 900)
            sys.settrace(trace)
            try:
                train(net, optimizer, batch)
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            train(net, optimizer, batch * 4)
    found = counts()
    assert found.keys() == {"forward", "backward", "optimizer", "steps"}
    assert all(2300 <= count <= 3000 for count in found.values()), found
