"""`--log`: sending the steps' metrics to the run that the program has opened in a tracker."""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ._errors import describe
from ._notices import log_now
from ._patches import Patches
from ._process.state import state
from ._records import StepRecord, metrics_of
from ._spans.hooking import around
from ._spans.overhead import aside
from ._spans.subscribing import subscribe

Send = Callable[[dict[str, float], int], object]  # it takes the metrics and the step's number

_FIRST_GAP, _LAST_GAP = 1.0, 10.0  # seconds between two sendings
_PATIENCE = 1.0  # for a tracker, and for the device, when the run is about to close


class _Tracker:
    """Steps are added up, and a thread sends their mean, so that a stuck tracker holds nobody."""

    def __init__(self, name: str, find_run: Callable[[], Send | None]) -> None:
        self._name, self._find_run = name, find_run
        self._sums = _Sums()
        self._gap, self._due = _FIRST_GAP, 0.0
        self._sender: threading.Thread | None = None
        self._has_steps = self._has_sent = self._has_failed = False
        self.is_warm = False  # a run's first step holds whatever came before the run
        self._process = state.log  # a forked child has another

    def take(self, record: StepRecord) -> None:
        was_warm, self.is_warm = self.is_warm, True
        if record.elapsed > 0 and was_warm:
            self._has_steps = True
            self._sums.add(record)
            if time.monotonic() > self._due:
                self._send()

    def _send(self) -> None:
        if self._has_failed or not self._sums.steps or (self._sender and self._sender.is_alive()):
            return
        sums, self._sums = self._sums, _Sums()
        self._due, self._gap = time.monotonic() + self._gap, min(2 * self._gap, _LAST_GAP)
        if send := self._quietly(self._find_run):
            self._has_sent, errand = True, functools.partial(send, sums.metrics(), sums.last_step)
            self._sender = threading.Thread(target=self._quietly, args=[errand], daemon=True)
            self._quietly(self._sender.start)

    def _quietly(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except Exception as error:
            self._has_failed = True
            log_now("WARNING", f"devtimer has stopped logging to {self._name}: {describe(error)}")
            return None

    def flush(self, *args: Any, **kwargs: Any) -> None:
        """Records come late, so the last ones are fetched before the program closes its run."""
        if state.log is self._process:
            aside(self._flush)

    def _flush(self) -> None:
        state.recorder.settle(_PATIENCE)
        state.subscribers.deliver(_PATIENCE)
        for _ in range(2):  # an earlier sending may be under way
            self._send()
            if self._sender and self._sender.is_alive():
                self._sender.join(_PATIENCE)

    def finish(self) -> None:
        self.flush()
        if self._has_steps and not (self._has_sent or self._has_failed or state.job.rank()):
            words = f"devtimer logged nothing to {self._name}, since the program had no run there"
            log_now("WARNING", f"{words} while it took its steps. devtimer starts none of its own.")

    def note_run(self, *args: Any, **kwargs: Any) -> Callable[[object], None]:
        if state.log.step_ends:
            self.flush()
        self.is_warm = False

        def register(result: object) -> None:
            """The last hook to be registered runs first at exit, and so before the tracker's."""
            atexit.unregister(self.finish)
            atexit.register(self.finish)

        return register


class _Sums:
    def __init__(self) -> None:
        self.steps = self.last_step = 0
        self._timed, self._seconds, self._outside = 0, 0.0, 0.0
        self._ms: dict[str, float] = defaultdict(float)
        self._counts: dict[str, float] = defaultdict(float)

    def add(self, record: StepRecord) -> None:
        self.steps, self.last_step = self.steps + 1, record.step
        self._seconds += record.elapsed
        for name, amount in record.counts.items():
            self._counts[name] += amount
        if record.timed:
            self._timed, self._outside = self._timed + 1, self._outside + record.outside
            for path, ms in record.ms.items():
                self._ms[path] += ms

    def metrics(self) -> dict[str, float]:
        ms = {path: each / self._timed for path, each in self._ms.items()}
        rates = {name: amount / self._seconds for name, amount in self._counts.items()}
        outside = self._outside / self._timed if self._timed else float("nan")
        return metrics_of(self._seconds / self.steps, outside, ms, rates)


def _tensorboard(patches: Patches) -> _Tracker:
    writers: list[weakref.ref[Any]] = []
    steps_before = 0

    def find_run() -> Send | None:
        """A closed writer would open a new file."""
        writer = next((w for each in writers if (w := each()) and w.all_writers), None)
        return writer and (
            lambda metrics, step: [writer.add_scalar(*each, step) for each in metrics.items()]
        )

    def note_writer(writer: object, *args: Any, **kwargs: Any) -> Callable[[object], None]:
        nonlocal steps_before
        register = tracker.note_run()
        # One that comes after steps is for another trial, and takes over.
        position = 0 if state.log.step_ends > steps_before else len(writers)
        writers.insert(position, weakref.ref(writer))
        writers[:], steps_before = [each for each in writers if each()], state.log.step_ends
        return register

    def add_hooks(module: Any) -> None:
        patches.replace(module.SummaryWriter, "__init__", around(note_writer))
        patches.replace(module.SummaryWriter, "close", around(tracker.flush))

    tracker = _Tracker("TensorBoard", find_run)
    for name in "torch.utils.tensorboard.writer", "tensorboardX.writer":
        patches.after_import(name, add_hooks)
    return tracker


def _wandb(patches: Patches) -> _Tracker:
    def find_run() -> Send | None:
        run: Any = getattr(sys.modules.get("wandb"), "run", None)

        def send(metrics: dict[str, float], step: int) -> None:
            """Without a commit, they join the program's next row, whose step stays the same."""
            run.define_metric("devtimer/*", step_metric="devtimer/step")
            run.log({**metrics, "devtimer/step": step}, commit=False)

        return None if run is None else send

    def add_hooks(module: Any) -> None:
        patches.replace(module.Run, "__init__", around(tracker.note_run))
        patches.replace(module.Run, "finish", around(tracker.flush))

    tracker = _Tracker("W&B", find_run)
    patches.after_import("wandb.sdk.wandb_run", add_hooks)
    return tracker


def _mlflow(patches: Patches) -> _Tracker:
    def find_run() -> Send | None:
        mlflow: Any = sys.modules.get("mlflow")
        run = mlflow and mlflow.active_run()
        return functools.partial(mlflow.log_metrics, run_id=run.info.run_id) if run else None

    def add_hooks(module: Any) -> None:
        patches.replace(module, "start_run", around(tracker.note_run))
        patches.replace(module, "end_run", around(tracker.flush))

    tracker = _Tracker("MLflow", find_run)
    patches.after_import("mlflow.tracking.fluent", add_hooks)
    return tracker


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb, "mlflow": _mlflow}


def log_to(name: str) -> None:
    tracker = _TRACKERS[name](Patches())
    subscribe(tracker.take, per="step")
    atexit.register(tracker.finish)
