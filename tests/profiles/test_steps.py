import copy
import logging
import pickle
import sys
import time

import pytest
from support import caught, output, python, rows, work

import devtimer


def test_steps_times_each_fetch_and_ends_each_step(clock):
    def slow():
        for number in range(3):
            clock.advance(0.02)
            yield number

    devtimer.subscribe((records := []).append, per="step")
    assert list(devtimer.steps(slow())) == [0, 1, 2]
    assert rows()["data"]["count"] == 3
    assert records == [(n, {"data": pytest.approx(20, abs=0.01)}) for n in range(3)]


def test_steps_has_a_length_repeats_and_ends_its_step_on_break():
    devtimer.subscribe((records := []).append, per="step")
    batches = devtimer.steps([1, 2])
    for _ in batches:
        break
    assert (len(batches), list(batches)) == (2, [1, 2])
    assert [record.step for record in records] == [0, 1, 2]
    with pytest.raises(TypeError, match=r"range\(5\)"):
        devtimer.steps(5)


def test_records_come_late_with_their_own_numbers_and_never_wait(sim, clock):
    devtimer.warmup("sim")
    unsubscribe = devtimer.subscribe((records := []).append, per="step")
    sim.launch(1.0)
    began = clock.true
    for number in range(300):
        with devtimer.timed("sim", "step"):
            work(sim, 0.002 + number * 1e-5, "a")
            work(sim, 0.004, "a")
        devtimer.step()
        clock.advance(0.007)
    assert clock.true - began < 300 * 0.007 * 1.02
    assert 0 < len(records) < 200
    unsubscribe()
    assert [record.step for record in records] == list(range(300))
    for number, ms in records:
        assert ms == pytest.approx(dict.fromkeys(["step", "step/a"], 6 + number / 100), abs=0.01)
    work(sim, 0.001)
    devtimer.step()
    unsubscribe()
    assert len(records) == 300


def test_a_step_may_end_inside_the_span_that_times_it(clock):
    @devtimer.profile(name="train")
    def train(seconds):
        clock.advance(seconds)
        devtimer.step()

    devtimer.subscribe((records := []).append, per="step")
    with devtimer.timed("cpu", "run"):
        for seconds in 1, 2, 3:
            train(seconds)
    assert records == [(n, {"run/train": pytest.approx(1e3 * (n + 1), abs=0.1)}) for n in range(3)]


def test_numbers_follow_a_resumed_job_a_reset_and_a_pause():
    devtimer.subscribe((records := []).append, per="step")
    devtimer.step(5000)
    devtimer.reset()
    devtimer.step()
    devtimer.disable()
    devtimer.step()
    devtimer.enable()
    devtimer.step()
    assert [record.step for record in records] == [5000, 5001, 5003]


def test_a_path_with_a_missing_figure_is_left_out_of_its_step(sim):
    devtimer.configure(fallback=False)
    sim.rate = 2
    devtimer.subscribe((records := []).append, per="step")
    with caught():
        work(sim, 0.1)
        with devtimer.timed("cpu", "host"):
            time.sleep(1)
        devtimer.step()
    assert list(records[0].ms) == ["host"]


def test_span_records_and_a_callback_that_times_itself(sim):
    records = []
    devtimer.subscribe(devtimer.profile(records.append))
    work(sim, 0.01)
    devtimer.snapshot()
    devtimer.snapshot()
    (record,) = records
    assert record[:5] == ("work", "sim:0", pytest.approx(0.01, abs=1e-5), "ok", "device")


def test_a_callbacks_error_is_logged_and_harms_nobody(caplog):
    devtimer.subscribe(lambda _: 1 / 0, per="step")
    devtimer.subscribe((records := []).append, per="step")
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            devtimer.step()
    assert len(records) == 3
    assert caplog.text.count("ZeroDivisionError") == 1


def test_a_callback_that_holds_its_callers_frame_is_no_signal_handler(caplog):
    def callback(record):
        caller = sys._getframe(1)
        raise KeyError(caller.f_lineno)

    devtimer.subscribe(callback, per="step")
    devtimer.step()
    assert caplog.text.count("a devtimer subscriber raised") == 1


def test_bad_subscriptions():
    with pytest.raises(ValueError, match="'span' or 'step'"):
        devtimer.subscribe(print, per="epoch")
    with pytest.raises(TypeError, match="a function to call"):
        devtimer.subscribe("step")


def test_the_rest_is_delivered_at_exit_and_not_by_a_forked_child():
    code = """
        import os, sys, devtimer
        from devtimer.testing import SimulatedDevice
        sim = SimulatedDevice()
        devtimer.subscribe(lambda record: print(record.step, *record.ms), per="step")
        for _ in range(3):
            with devtimer.timed("sim", "work"): sim.launch(0.2)
            devtimer.step()
        if os.fork(): os.wait()
        else: devtimer.step()
    """
    assert output(python(code)).splitlines() == ["0 work", "1 work", "2 work"]


@pytest.mark.framework
def test_a_tensorboard_logger_is_one_line(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(tmp_path)
    stop = devtimer.subscribe(lambda r: writer.add_scalars("ms", r.ms, r.step), per="step")
    for _ in devtimer.steps(range(4)):
        with devtimer.timed("cpu", "forward"):
            time.sleep(0.002)
    stop()
    writer.close()
    scalars = EventAccumulator(str(tmp_path / "ms_forward")).Reload().Scalars("ms")
    assert [scalar.step for scalar in scalars] == [0, 1, 2, 3]
    assert all(scalar.value >= 2 for scalar in scalars)


def test_steps_stands_in_for_any_loader():
    class Loader(list):
        def set_epoch(self, epoch):
            self.epoch = epoch

    timed = devtimer.steps(loader := Loader([1, 2]))
    timed.set_epoch(3)
    timed.shuffle = True
    assert (loader.epoch, loader.shuffle, len(timed), hasattr(timed, "nope")) == (3, True, 2, False)
    of_generator = devtimer.steps(number for number in range(3))
    assert (bool(of_generator), bool(devtimer.steps([]))) == (True, False)
    assert [next(of_generator), next(of_generator)] == [0, 1]
    assert rows()["data"]["count"] == 2


@pytest.mark.framework
def test_steps_of_a_data_loader_is_one_that_a_trainer_can_rebuild():
    from torch.utils.data import DataLoader

    timed = devtimer.steps(loader := DataLoader(range(8), batch_size=2))
    assert isinstance(timed, DataLoader)
    assert timed.sampler is loader.sampler
    shard = type(timed)(timed.dataset, batch_size=2, sampler=[1, 3, 5, 7])
    assert [batch.tolist() for batch in shard] == [[1, 3], [5, 7]]
    saved = pickle.loads(pickle.dumps(timed))
    assert type(saved) is DataLoader
    for each in copy.copy(timed), copy.deepcopy(timed), devtimer.steps(timed), saved, loader:
        assert len(list(each)) == 4
    assert {path: row["count"] for path, row in rows().items()} == {"data": 2 + 3 * 4}


def test_a_steps_record_has_the_time_at_which_it_finished(sim):
    unsubscribe = devtimer.subscribe((records := []).append, per="step")
    for number in range(30):
        work(sim, 0.05)
        if number % 10 == 9:
            sim.synchronize()
        devtimer.step()
    unsubscribe()
    assert [record.elapsed for record in records[1:]] == pytest.approx([0.05] * 29, rel=0.01)
    number, ms = records[5]
    assert (number, list(ms), round(records[5].elapsed_ms)) == (5, ["work"], 50)


def step_numbers(body):
    unsubscribe = devtimer.subscribe((records := []).append, per="step")
    body()
    unsubscribe()
    return [record.step for record in records if record.elapsed > 0 or not record.step]


@pytest.mark.parametrize("how", ["step()", "every"])
def test_gradient_accumulation(clock, how):
    def train():
        for number in devtimer.steps(range(40), every=4 if how == "every" else None):
            clock.advance(0.01)
            if how == "step()" and number % 4 == 3:
                devtimer.step()

    assert step_numbers(train) == list(range(10))
    assert "10 steps" in str(devtimer.snapshot())
    assert devtimer.snapshot().diagnosis().step == pytest.approx(0.04, rel=0.01)


@pytest.mark.framework
@pytest.mark.parametrize("how", ["inside", "named", "every", "no_grad"])
def test_an_evaluation_loader_ends_no_steps(clock, how):
    import torch

    def evaluate():
        name, every = "val" if how == "named" else "batches", 0 if how == "every" else None
        with torch.set_grad_enabled(how != "no_grad"):
            for _ in devtimer.steps(range(3), name, every=every):
                clock.advance(0.001)

    for _ in range(2):
        for _ in devtimer.steps(range(5)):
            clock.advance(0.01)
            if how == "inside":
                evaluate()
        if how != "inside":
            evaluate()
    assert "; 10 steps" in str(devtimer.snapshot())


def test_a_wrong_every():
    for every in -1, 1.5, "4":
        with pytest.raises(ValueError, match="use a number of batches"):
            devtimer.steps([], every=every)


def train_for(clock, batches=20, **options):
    for _ in devtimer.steps(range(batches), **options):
        clock.advance(0.01)


def evaluate(clock):
    for _ in devtimer.steps(range(30), "val"):
        clock.advance(0.002)


def steps_and_length():
    profile = devtimer.snapshot()
    return profile._processes[0].steps, round(profile.diagnosis().step, 4)


@pytest.mark.parametrize("name", ["data", "val"])
def test_an_iterator_that_is_kept_after_a_peek_gives_way(clock, name):
    kept = iter(devtimer.steps(range(5), name))
    next(kept)
    train_for(clock)
    next(kept), next(kept)
    assert steps_and_length() == (20, 0.01)


def test_warm_up_steps_before_the_loop_leave_it_its_own(clock):
    for _ in range(3):
        clock.advance(0.01)
        devtimer.step()
    train_for(clock)
    assert steps_and_length() == (23, 0.01)


@pytest.mark.parametrize("every", [None, 1])
def test_evaluations_before_and_after_training_are_no_steps(clock, every):
    evaluate(clock), train_for(clock, every=every), evaluate(clock)
    assert steps_and_length() == (20, 0.01)


def test_a_new_iterator_for_each_batch(clock):
    loader = devtimer.steps(range(5))
    for _ in range(200):
        next(iter(loader))
        clock.advance(0.01)
    assert steps_and_length() == (200, pytest.approx(0.01, rel=0.02))


def test_a_step_in_which_timing_was_off_has_no_length(clock):
    for number in range(20):
        if number == 10:
            devtimer.disable(), clock.advance(10), devtimer.enable()
        clock.advance(0.01)
        devtimer.step()
    assert steps_and_length() == (20, 0.01)


@pytest.mark.framework
def test_an_iterator_starts_when_the_loaders_own_would(clock):
    import torch

    def draws(wrap):
        torch.manual_seed(0)
        batches = iter(wrap(torch.utils.data.DataLoader(range(8), batch_size=4, shuffle=True)))
        return len(batches), torch.rand(1).item(), next(batches).tolist()

    assert draws(devtimer.steps) == draws(lambda loader: loader)
