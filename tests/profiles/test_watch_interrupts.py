"""Interrupts, forks and devtimer's own failures leave a watched program as it would have been."""

import inspect
import itertools
import os
import sys

import pytest
from support import rows

import devtimer
from devtimer._spans.layers import open_span

torch = pytest.importorskip("torch")
nn = torch.nn
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

LAYERS_PACKAGE = os.path.dirname(inspect.getfile(devtimer.watch))


class Model(nn.Module):
    def __init__(self, reentrant=False):
        super().__init__()
        self.block, self.reentrant = nn.Sequential(nn.Linear(1, 1)), reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


def step(model):
    with devtimer.timed("cpu", "step"):
        model(torch.ones(1, requires_grad=True)).backward()


def counts_of_a_step(model):
    devtimer.reset()
    step(model)
    return {path: row["count"] for path, row in rows().items()}


def interrupt_at(moment, function):
    """Interrupt at the nth line run of `watch` or of the model. Return the error, if it came."""
    lines = itertools.count()

    def trace(frame, event, argument):
        code = frame.f_code
        is_ours = code.co_filename.startswith(LAYERS_PACKAGE)
        # The search for tensors changes nothing, and has most of the lines.
        if not (is_ours or code.co_name == "forward") or code.co_filename.endswith("tensors.py"):
            return None
        if event == "line" and next(lines) == moment:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
    assert next(lines) <= moment, "the interrupt was swallowed"
    return None


@pytest.mark.parametrize("reentrant", [False, True])
def test_an_interrupt_at_any_line_leaves_later_steps_right(reentrant):
    if not reentrant and torch.__version__ < "2.13":
        pytest.skip("older versions of this checkpoint do not survive a kept traceback themselves")
    model = Model(reentrant)
    with devtimer.watch(model, depth=2):
        expected = counts_of_a_step(model)
        for moment in itertools.count():
            # The error is kept with its traceback, as a notebook keeps it.
            error = interrupt_at(moment, lambda: step(model))
            if error is None:
                break
            assert open_span() is None, moment
            assert counts_of_a_step(model) == expected, moment
    assert moment > 200


def test_an_interrupt_in_an_autograd_node_ends_its_layers_spans():
    def interrupt(gradient):
        raise KeyboardInterrupt

    model = Model()
    with devtimer.watch(model, depth=2):
        expected = counts_of_a_step(model)
        with model.block[0].bias.register_hook(interrupt):
            with pytest.raises(KeyboardInterrupt) as kept:
                model(torch.ones(1, requires_grad=True)).backward()
        assert kept.value and open_span() is None
        assert counts_of_a_step(model) == expected


def test_a_failure_to_time_is_logged_once_and_not_raised(caplog):
    model = Model()
    with devtimer.watch(model, depth=2, device="no-such-device"):
        for _ in range(3):
            step(model)
    assert open_span() is None
    assert len(caplog.messages) == 1
    assert "no-such-device" in caplog.messages[0]


def test_a_watch_removed_during_a_step_leaves_no_span_open():
    model = Model()
    handle = devtimer.watch(model, depth=2)
    model.block[0].register_forward_hook(lambda *_: handle.remove())
    assert counts_of_a_step(model) == {"step": 1, "step/block": 1, "step/block/0": 1}
    assert open_span() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_inside_a_layer_goes_on():
    children = []

    class Forks(nn.Module):
        def forward(self, x):
            if not children:
                children.append(os.fork())
            return x

    model, status = nn.Sequential(Forks()), 1
    with devtimer.watch(model):
        try:
            model(torch.ones(1))
            devtimer.reset()
            model(torch.ones(1))
            status = int(set(rows()) != {"0"})
        finally:
            if children == [0]:
                os._exit(status)
    assert (status, os.waitpid(children[0], 0)[1]) == (0, 0)
