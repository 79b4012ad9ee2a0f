"""Under the budget, a loop has the same counts as when every step is followed in full."""

import io
import random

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
