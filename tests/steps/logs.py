"""Logs that are made up from a line of text, and read without any framework or clock."""

import math
from collections import Counter, deque

from devtimer._log import events
from devtimer._log.events import Phase
from devtimer._notices import Notices
from devtimer._rows.table import Table
from devtimer._settings import Settings
from devtimer._steps.collector import Collections
from devtimer._steps.reader import Reader

MAIN = "main"


class MadeUpLog:
    """Each word of a script is an event, and each phase takes a second.

    `iter`, `data` and `used-up` are fetches. `F` is a model in training, `f` one without gradients
    and `e` one in evaluation mode too. `loss` has no weights, and `B` is a backward pass, with `B+`
    if an optimizer steps in it. `O` is an optimizer. `step` is the program's own call.
    `R` is a graph's replay, with `R+` if the graph holds an optimizer's step.
    `F:model:8` names a model and its batch size, `O:name` an optimizer and `data:name` a loader.
    """

    def __init__(self, read_every=math.inf):
        self.now, self.events, self.steps = 0.0, deque(), []
        self._read_every, self._count, self._last_word = read_every, 0, ""
        notices = Notices()
        settings = Settings(notices)
        self.table = Table(settings, notices)
        self.reader = Reader(0.0, MAIN, self.table, settings, notices, Collections(), self)

    def take_step(self, step):
        self.steps.append(step)

    def take_evaluation(self, evaluation):
        pass

    def run(self, script, thread=MAIN, seconds=1.0):
        for word in script.split():
            self._add(*word.split(":"), thread=thread, seconds=seconds)
            self._last_word, self._count = word, self._count + 1
            if not self._count % self._read_every:
                self.reader.read(self.events, self.now)
        return self

    def _add(self, kind, name="", size="4", *, thread, seconds):
        if kind == "wait":
            self.now += float(name)
        elif kind == "step":
            self.events.append(events.StepEnded(self.now, thread, None, None))
        elif kind == "optimizer-made":
            self.events.append(events.OptimizerMade(self.now))
        else:
            phase = self._phase(kind, hash(name) or 1, int(size))
            phase.thread, phase.ended, phase.left = thread, self.now + seconds, self.now + seconds
            self.events.append(phase)
            self.now += seconds

    def _phase(self, kind, source, size):
        if kind in ("iter", "data", "used-up"):
            phase = Phase(self.now, events.DATA, source)
            phase.samples = size if kind == "data" else 0
            phase.joins = kind == "used-up" or self._last_word.startswith("iter")
        elif kind in ("R", "R+"):
            phase = Phase(self.now, events.REPLAY, source)
            phase.has_updated, phase.samples = kind == "R+", None
        elif kind in "Ffe":
            phase = Phase(self.now, events.FORWARD, source)
            phase.samples, phase.has_gradients, phase.is_training = size, kind == "F", kind != "e"
            phase.shape = (size, 2)
        else:
            kinds = {"B": events.BACKWARD, "O": events.OPTIMIZER, "s": events.CHECKPOINT}
            is_optimizer = kind == "O"
            phase = Phase(
                self.now, kinds.get(kind[0], events.FORWARD), source if is_optimizer else None
            )
            phase.has_updated = kind in ("O", "B+")
        return phase

    def finish(self):
        self.reader.read(self.events, self.now, decide_all=True)
        return self

    def counts(self):
        found = Counter({row.path: row.statistics().count for row in self.table.rows()})
        return dict(+found) | {"steps": self.reader.count}

    def samples(self):
        counts = self.reader.counts
        return counts.as_reported(counts.totals).get("samples")

    def lengths(self):
        return [step.elapsed for step in self.steps]
