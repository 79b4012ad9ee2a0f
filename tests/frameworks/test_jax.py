"""JAX's hooks, with the real Flax and Optax on the CPU."""

import gc
import time
import weakref

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.training.train_state import TrainState
from support import rows

import devtimer
from devtimer._process.state import state


@pytest.fixture(autouse=True)
def hooks():
    with devtimer.auto(monitor=False):
        yield


def process():
    return devtimer.snapshot()._processes[0]


def counts():
    return {path: row["count"] for path, row in rows().items()}


def test_flax_and_optax_get_steps_and_rows_and_keep_their_donation():
    model, x = nn.Dense(8), np.ones((4, 8), "f4")
    weights = model.init(jax.random.key(0), x)
    trained = TrainState.create(apply_fn=model.apply, params=weights, tx=optax.adam(0.1))

    def train_step(trained, x):
        loss, gradients = jax.value_and_grad(lambda w: model.apply(w, x).var())(trained.params)
        return trained.apply_gradients(grads=gradients), loss

    @jax.jit
    def eval_step(trained, x):
        return model.apply(trained.params, x).mean()

    train_step = jax.jit(train_step, donate_argnums=0)
    for step in range(30):
        before = trained.params["params"]["kernel"]
        trained, loss = train_step(trained, x)
        if step % 10 == 9:
            [eval_step(trained, x) for _ in range(20)]
    assert before.is_deleted()
    assert (counts(), process().steps) == ({"train_step": 30, "eval_step": 60}, 30)
    last, loss = weakref.ref(loss), None
    gc.collect()
    assert last() is None


def test_flax_nnx():
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def train_step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: model(x).var())(model))

    for _ in range(12):
        train_step(model, optimizer, np.ones((2, 4), "f4"))
    assert (counts(), process().steps) == ({"train_step": 12}, 12)


def test_an_optimizer_outside_any_jitted_function_ends_no_steps():
    optimizer, weights = optax.adam(0.1), jnp.ones(4)
    kept = optimizer.init(weights)

    @jax.jit
    def gradients(weights):
        return 2 * weights

    for _ in range(10):
        updates, kept = optimizer.update(gradients(weights), kept)
        weights = optax.apply_updates(weights, updates)
    assert (counts(), process().steps) == ({"gradients": 10}, 10)


def test_pmap():
    work, x = jax.pmap(lambda x: x + 1), jnp.ones((1, 2))
    for _ in range(10):
        x = work(x)
    assert (counts(), process().steps) == ({"pmap": 10}, 10)


def test_two_closures_of_one_function_are_no_recompile():
    closures = [jax.jit(lambda x, factor=factor: factor * x) for factor in (1, 2)]
    for size, each in enumerate(closures, 1):
        each(np.ones(size))
    assert process().recompiles == []


@pytest.mark.alone
def test_an_evaluation_is_not_charged_with_the_steps_that_were_queued_before_it(monkeypatch):
    monkeypatch.setattr(state.selector.registry.adapters()["jax"], "initialized_device", lambda: 0)
    work, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((700, 700))
    devtimer.configure(monitor=True)
    deadline = time.monotonic() + 60
    while state.monitor.samples().count < 200 and time.monotonic() < deadline:
        for _ in range(10):
            x = work(x)
        with devtimer.timed("cpu", "eval"):
            x.block_until_ready()
    shares = {path: row["share"] for path, row in rows().items()}
    assert shares["<lambda>"] > shares["eval"]


def test_calls_with_effects_and_after_a_check_for_nans_are_seen_and_the_check_works():
    @jax.jit
    def noisy(x):
        jax.debug.callback(lambda _: None, x)
        return x + 1

    divide, x = jax.jit(lambda x: x / x), jnp.ones(2)
    for _ in range(3):
        divide(x := noisy(x))
        with jax.debug_nans(True), pytest.raises(FloatingPointError):
            jnp.log(-x)
    assert counts() == {"noisy": 3, "<lambda>": 3}


def test_each_recompile_has_its_line_and_the_argument_that_changed():
    def scale(batch, factor):
        return batch["x"] * factor

    scale = jax.jit(scale, static_argnums=1)
    for size in 2, 3, 4, 4:
        scale({"x": np.ones(size, "f4")}, 7)
    scale({"x": np.ones(4, "f4")}, 1234567)
    shapes, static = process().recompiles
    assert (shapes.function, shapes.count, shapes.file) == ("scale", 2, __file__)
    assert (static.count, static.line - shapes.line, static.seconds > 0) == (1, 1, True)
    assert shapes.change == "batch['x'] went from float32[3] to float32[4]"
    assert static.change == "the static argument factor changed"
    assert "Recompiled: 'scale' 2 times" in str(devtimer.snapshot())


def test_a_function_that_is_jitted_anew_in_a_loop_is_told_of():
    for number in range(5):
        jax.jit(lambda x, number=number: x + number)(1.0)
    assert "made and jitted anew" in process().recompiles[0].change


@pytest.mark.alone
def test_the_monitor_sees_where_the_device_runs_dry_and_compiles_nothing(monkeypatch):
    adapter = state.selector.registry.adapters()["jax"]
    monkeypatch.setattr(adapter, "initialized_device", lambda: 0)
    work, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((600, 600))
    work(x).block_until_ready()
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(note := lambda *a, **_: compiles.append(a))

    def prepare():
        time.sleep(0.1)

    devtimer.configure(monitor=True)
    deadline = time.monotonic() + 60
    while state.monitor.samples().count < 100 and time.monotonic() < deadline:
        x = work(x).block_until_ready()
        prepare()
        devtimer.step()
    jax.monitoring.unregister_event_duration_listener(note)
    assert (devtimer.snapshot().diagnosis().dry_lines[0].function, compiles) == ("prepare", [])


def test_without_the_private_hook_recompiles_are_still_counted(monkeypatch, caplog):
    from devtimer import _auto

    _auto._hooks.remove_user()
    monkeypatch.delattr(jax._src.api, "_post_hook_state")
    _auto._hooks.add_user()
    monkeypatch.undo()
    double = jax.jit(lambda x: 2 * x)
    for size in range(1, 7):
        double(np.ones(size))
        devtimer.step()
    assert caplog.text.count("cannot see the jitted calls") == 1
    assert [(each.function, each.count) for each in process().recompiles] == [("<lambda>", 5)]
