"""A step's metrics, and `--log` with the real trackers, offline."""

import json
import re
import textwrap

import pytest
from support import cli, output

import devtimer
from devtimer._records import metrics_of


def test_a_steps_metrics(clock):
    records = []
    unsubscribe = devtimer.subscribe(records.append, per="step")
    for _ in range(3):
        with devtimer.timed("cpu", "eval"), devtimer.timed("cpu", "forward"):
            clock.advance(0.03)
        clock.advance(0.01)
        devtimer.count(tokens=8)
        devtimer.step()
    unsubscribe()
    expected = {"step_ms": 40, "outside_ms": 10, "tokens_per_s": 200}
    expected |= {"spans/eval_ms": 30, "spans/eval/forward_ms": 30}
    expected = {f"devtimer/{key}": value for key, value in expected.items()}
    assert records[1].metrics == pytest.approx(expected, rel=0.01)
    assert "devtimer/step_ms" not in records[0].metrics  # its start is unknown


def test_any_name_gives_a_key_of_its_own_that_a_file_store_can_hold():
    names = ["a b", "a_b", "a:b", "../a", "a//b", "/a", "a/", "a", "a_ms/b", "é", "è", "x" * 999]
    keys = list(metrics_of(1, 1, dict.fromkeys(names, 1), {}))
    assert len(keys) == len(names) + 2
    for key in keys:
        assert re.fullmatch(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", key, re.ASCII) and len(key) <= 250
        assert not any(other.startswith(f"{key}/") for other in keys)


STEPS = """
import json, time, devtimer
def steps(each=lambda step: None):
    for step in range(30):
        with devtimer.timed("cpu", "eval"), devtimer.timed("cpu", "forward"):
            time.sleep(0.005)
        each(step), devtimer.step()
"""
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}


def logged(folder, tracker, source):
    (folder / "job.py").write_text(STEPS + textwrap.dedent(source))
    folders = {f"WANDB_{name}DIR": folder for name in ("", "CACHE_", "CONFIG_", "DATA_")}
    result = cli("run", "--log", tracker, "job.py", cwd=folder, env=OFFLINE | folders)
    return json.loads(output(result) or "null"), result.stderr


@pytest.mark.framework
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["writer.close()", ""])
def test_tensorboard(ending, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    source = f"""
        from torch.utils.tensorboard import SummaryWriter
        writer = SummaryWriter("logs")
        steps(lambda step: writer.add_scalar("loss", 1.0, 100 * step))
        {ending}
    """
    logged(tmp_path, "tensorboard", source)
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [each.step for each in events.Scalars("loss")] == list(range(0, 3000, 100))
    ours = events.Scalars("devtimer/spans/eval/forward_ms")
    assert (len(ours) < 8, ours[-1].step, ours[-1].value >= 5) == (True, 29, True)
    assert len(list((tmp_path / "logs").iterdir())) == 1


@pytest.mark.framework
@pytest.mark.slow
def test_each_trials_writer_gets_its_own_steps(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    source = """
        from torch.utils.tensorboard import SummaryWriter
        writers = []
        for trial in "ab":
            writers.append(SummaryWriter(trial))
            steps()
    """
    logged(tmp_path, "tensorboard", source)
    runs = (EventAccumulator(str(tmp_path / trial)).Reload() for trial in "ab")
    first, second = ([each.step for each in run.Scalars("devtimer/step_ms")] for run in runs)
    assert (first[-1], second[0] > 30, second[-1]) == (29, True, 59)


@pytest.mark.framework
@pytest.mark.slow
def test_wandb(tmp_path):
    source = """
        import wandb
        run, numbers = wandb.init(), []
        steps(lambda step: (run.log({"loss": 1.0}), numbers.append(run.step)))
        run.finish()
        print(json.dumps(numbers))
    """
    assert logged(tmp_path, "wandb", source)[0] == list(range(1, 31))
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"devtimer/spans/eval/forward_ms" in file.read_bytes()


@pytest.mark.framework
@pytest.mark.slow
def test_mlflow(tmp_path):
    source = """
        import mlflow
        mlflow.set_tracking_uri("file:mlruns")
        with mlflow.start_run() as run:
            steps()
        client = mlflow.MlflowClient()
        history = client.get_metric_history(run.info.run_id, "devtimer/step_ms")
        runs = client.search_runs([run.info.experiment_id])
        print(json.dumps([history[-1].step, len(runs), sorted(runs[0].data.metrics)]))
    """
    keys = ["outside_ms", "spans/eval/forward_ms", "spans/eval_ms", "step_ms"]
    assert logged(tmp_path, "mlflow", source)[0] == [29, 1, [f"devtimer/{key}" for key in keys]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [("1 / 0", "has stopped logging to W&B"), ("time.sleep(999)", ""), (None, "logged nothing")],
)
def test_a_tracker_that_fails_is_stuck_or_is_missing_does_not_hurt(fault, words, tmp_path):
    double = f"""
        import sys, types
        run = types.SimpleNamespace(define_metric=lambda *a, **k: {fault})
        sys.modules["wandb"] = types.SimpleNamespace(run=run)
    """
    source = textwrap.dedent(double if fault else "") + "steps()\nprint(1)"
    printed, errors = logged(tmp_path, "wandb", source)
    assert (printed, words in errors, "Traceback" in errors) == (1, True, False)
