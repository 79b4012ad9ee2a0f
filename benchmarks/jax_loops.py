"""What `devtimer run` costs a JAX step of 5 ms, and how right its `dry` is.

    python benchmarks/jax_loops.py

It runs on JAX's CPU device, with one thread for the device so that the host has a core too.
"""

import os
import statistics
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import common
import flax.linen as nn
import jax
import numpy
import optax
from flax.training.train_state import TrainState

import devtimer
from devtimer._process.state import state

ROUNDS, STEPS = 150, 40


class Training:
    def __init__(self, seconds):
        layers = [layer for _ in range(8) for layer in (nn.Dense(128), nn.tanh)]
        self._model, self._x = nn.Sequential(layers), numpy.ones((256, 128), "f4")
        weights = self._model.init(jax.random.key(0), self._x)
        self._state = TrainState.create(apply_fn=None, params=weights, tx=optax.adam(1e-4))
        self._step = jax.jit(self._train_step, donate_argnums=0)
        for _ in range(3):
            self._x = jax.numpy.ones((round(len(self._x) * seconds / self.mean(50)), 128))

    def _train_step(self, trained, x):
        gradients = jax.grad(lambda weights: self._model.apply(weights, x).var())(trained.params)
        return trained.apply_gradients(grads=gradients), x.sum()

    def queue(self):
        self._state, loss = self._step(self._state, self._x)
        return loss

    def mean(self, steps, waits=True):
        for _ in range(3):
            self.queue().block_until_ready()
        began = time.perf_counter()
        for _ in range(steps):
            loss = self.queue()
            if waits:
                loss.block_until_ready()
        loss.block_until_ready()
        return (time.perf_counter() - began) / steps


def cost(training, waits):
    """Plain and profiled steps take turns. The monitor is at its last rate, as in a long job."""
    ratios = []
    for _ in range(ROUNDS):
        plain = training.mean(STEPS, waits)
        with devtimer.auto():
            state.monitor._monitor._began -= 100
            state.monitor._monitor._has_steps = True
            profiled = training.mean(STEPS, waits)
            began = time.perf_counter()
            state.recorder.read()
            ratios.append((profiled + (time.perf_counter() - began) / STEPS) / plain)
    slower, kind = statistics.median(ratios) - 1, "waits for each" if waits else "runs ahead"
    figure = f"{slower:.1%} on {plain * 1e3:.1f} ms"
    common.verdict(f"cost, in a loop that {kind}", figure, "2%", slower <= 0.02)


def dry(training, pause, waits):
    """The truth is all the time in which the device did not work, by the program's own clock."""
    busy = training.mean(200, waits=False)
    with devtimer.auto():
        devtimer.reset()
        began, steps = time.perf_counter(), 0
        while time.perf_counter() < began + 6:
            loss, steps = training.queue(), steps + 1
            if waits:
                loss.block_until_ready()
            time.sleep(pause)
        loss.block_until_ready()
        seconds = time.perf_counter() - began
        found = devtimer.snapshot().diagnosis().dry
    busy = (busy + training.mean(200, waits=False)) / 2
    truth = max(0.0, 1 - busy * steps / seconds)
    name = f"{pause * 1e3:g} ms on the host {'after' if waits else 'beside'} each step"
    common.verdict(
        f"dry, {name}", f"{found:.0%} for {truth:.0%}", "8 points", abs(found - truth) <= 0.08
    )


if __name__ == "__main__":
    job = Training(0.005)
    for loop in (0, False), (0.002, True), (0.01, True), (0.01, False), (0.03, False):
        dry(job, *loop)
    for is_waiting in True, False:
        cost(job, is_waiting)
    common.finish()
