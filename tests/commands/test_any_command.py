"""`devtimer run` before a launcher or a shell script, and what the program sees of it."""

import contextlib
import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import ROOT, cli, output, rows, run

from devtimer import Profile, _processes, _spool

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent
SPANS = """
import multiprocessing, os, shutil, signal, sys, time, devtimer
def spans(count, name="work"):
    for _ in range(count):
        with devtimer.timed("cpu", name): pass
"""
TRAIN = """
import os, time, torch
data = torch.utils.data.TensorDataset(torch.randn(24, 4))
net, loader = torch.nn.Linear(4, 1), torch.utils.data.DataLoader(data, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
def train(net, optimizer, loader):
    for (x,) in loader:
        net(x).sum().backward(), optimizer.step()
"""
DDP = """
torch.distributed.init_process_group("gloo")
net = torch.nn.parallel.DistributedDataParallel(net)
train(net, optimizer, loader)
"""
ACCELERATE = """
from accelerate import Accelerator
train(*Accelerator(cpu=True).prepare(net, optimizer, loader))
"""
LIGHTNING = """
import lightning
class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net
    def training_step(self, batch):
        return self.net(batch[0]).sum()
    def configure_optimizers(self):
        return optimizer
lightning.Trainer(
    max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", logger=False
).fit(Task(), loader)
"""
TORCHRUN = (BIN / "torchrun", "--standalone", "--nproc-per-node", 2)
LAUNCHES = {
    "torchrun": (TORCHRUN, DDP, 12),
    "mpiexec": ((BIN / "mpiexec", "-n", 2, sys.executable), "train(net, optimizer, loader)", 12),
    "accelerate": (
        (BIN / "accelerate", "launch", "--multi_gpu", "--num_processes", 2),
        ACCELERATE,
        6,
    ),
    "lightning": ((), LIGHTNING, 6),
}


def write(folder, source, name="job.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return name


def counts(file):
    return {path: row["count"] for path, row in rows(Profile.load(file)).items()}


@pytest.mark.framework
@pytest.mark.parametrize("launcher", LAUNCHES)
def test_two_ranks_give_one_report_and_one_file(tmp_path, launcher):
    command, source, steps = LAUNCHES[launcher]
    job = write(tmp_path, TRAIN + source)
    result = cli("run", "-o", "run.json", *command, job, cwd=tmp_path, env={"OMP_NUM_THREADS": 1})
    output(result)
    assert (result.stderr.count("On cpu"), f"2 ranks; {steps} steps" in result.stderr) == (1, True)
    assert [file.name for file in tmp_path.glob("*run*")] == ["run.json"]
    assert counts(tmp_path / "run.json")["optimizer"] == 2 * steps


@pytest.mark.framework
def test_a_rank_that_crashes_is_named_in_the_report(tmp_path):
    crash = "time.sleep(2)\nif torch.distributed.get_rank(): os.abort()\ntime.sleep(60)"
    job = write(tmp_path, TRAIN + DDP + crash)
    result = cli("run", "-o", "run-{rank}.json", *TORCHRUN, job, cwd=tmp_path)
    assert (result.returncode, "Rank 1 is dead" in result.stderr) == (1, True)
    assert sorted(file.name for file in tmp_path.glob("run*")) == ["run-0.json", "run-1.json"]


def test_a_shell_script_and_its_status(tmp_path):
    write(tmp_path, SPANS + "spans(3, sys.argv[1])")
    lines = f"#!/bin/sh\n{sys.executable} job.py a\n{sys.executable} job.py b\nexit 7\n"
    (tmp_path / write(tmp_path, lines, "go.sh")).chmod(0o755)
    result = cli("run", "-o", "run.json", "go.sh", cwd=tmp_path)
    assert (result.returncode, "ended with status 7" in result.stderr) == (7, True)
    assert "open spans are missing" not in result.stderr
    assert counts(tmp_path / "run.json") == {"a": 3, "b": 3}


@pytest.mark.alone
def test_runs_that_measure_nothing_add_up():
    nap = f"{sys.executable} -c 'import time; time.sleep(0.5)'"
    assert "The 2 runs took 1." in cli("run", "sh", "-c", f"{nap}; {nap}").stderr


def test_a_command_in_which_nothing_records_says_why(tmp_path):
    result = cli("run", "sh", "-c", f"PYTHONPATH=. {sys.executable} -c 'print(1)'", cwd=tmp_path)
    assert (output(result), "PYTHONPATH=...:$PYTHONPATH" in result.stderr) == ("1", True)


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), 9)", -9), ("os._exit(0)", 0)]
)
def test_a_report_outlives_the_program_and_no_folder_does(tmp_path, ending, status):
    job = write(tmp_path, f"{SPANS}spans(3); time.sleep(1); {ending}")
    result = cli("run", job, cwd=tmp_path, env={"TMPDIR": tmp_path})
    assert (result.returncode, "ended without saving" in result.stderr) == (status, True)
    assert "\nwork " in result.stderr
    assert os.listdir(tmp_path) == [job]


def test_the_program_gets_its_own_modules_and_settings(tmp_path):
    (tmp_path / "site").mkdir(), (tmp_path / "temporary").mkdir()
    write(tmp_path / "site", "mark = 'theirs'", "sitecustomize.py")
    for name in "selectors", "statistics", "json", "platform":
        write(tmp_path, f"print('ran {name}')", f"{name}.py")
    source = """
        import os, sys, json, selectors, sitecustomize
        os.environ["TMPDIR"] = os.path.abspath("temporary")
        import tempfile
        print(sitecustomize.mark, tempfile.gettempdir(), sys.path, __debug__)
        print(sys.stdout.write_through)
    """
    options = {"cwd": tmp_path, "path": [tmp_path / "site"], "env": {"PYTHONUNBUFFERED": None}}
    python = (sys.executable, "-u", "-O")
    plain = run(*python, job := write(tmp_path, source), **options)
    assert output(run(*python, "-m", "devtimer", "run", job, **options)) == output(plain)


def test_a_namesake_on_the_path_is_the_programs_alone(tmp_path):
    (tmp_path / "src").mkdir()
    for name in "inspect", "tokenize":
        write(tmp_path / "src", f"print('ran {name}')", f"{name}.py")
    script = f"PYTHONPATH=src:$PYTHONPATH {sys.executable} -c 'import tokenize'"
    result = cli("run", "sh", "-c", script, cwd=tmp_path)
    assert (output(result), "The run took" in result.stderr) == ("ran tokenize", True)


def test_the_status_is_kept_if_the_caller_ignores_its_children():
    starter = """import os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN), os.execv(sys.argv[1], sys.argv[1:])"""
    command = (sys.executable, "-m", "devtimer", "run", "sh", "-c", "exit 3")
    assert run(sys.executable, "-c", starter, *command).returncode == 3


def test_deepspeeds_argument_reaches_the_program(tmp_path):
    job = write(tmp_path, "import sys; print(*sys.argv[1:])")
    assert output(cli("--local_rank=1", "run", job, "x", cwd=tmp_path)) == "--local_rank=1 x"


@contextlib.contextmanager
def started(folder, source, **options):
    """The command, once its program has printed a line."""
    command = [sys.executable, "-m", "devtimer", "run", "-o", "run.json", write(folder, source)]
    options = {"stdin": subprocess.PIPE, "start_new_session": True} | options
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes, **options) as process:
        try:
            process.first_line = process.stdout.readline()
            yield process
        finally:
            process.kill()


COUNTS_SIGNALS = """
    import os, signal, time
    heard = []
    for each in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
        signal.signal(each, lambda number, _: heard.append(number))
    print(os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp(), flush=True)
    while not heard:
        time.sleep(0.01)
    time.sleep(1)
    print(*heard)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the command", "to its group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program_once(tmp_path, send, number):
    with started(tmp_path, COUNTS_SIGNALS) as process:
        send(process.pid, number)
        assert (process.communicate(timeout=60)[0], process.returncode) == (f"{int(number)}\n", 0)


def test_so_does_ctrl_c_on_its_terminal(tmp_path):
    keyboard, terminal = pty.openpty()
    take_terminal = lambda: os.close(os.open(os.ttyname(0), os.O_RDWR))  # noqa: E731
    with started(tmp_path, COUNTS_SIGNALS, stdin=terminal, preexec_fn=take_terminal) as process:
        os.write(keyboard, b"\x03")
        assert (process.first_line, process.communicate(timeout=60)[0]) == ("True\n", "2\n")
    os.close(keyboard), os.close(terminal)


def test_killing_the_command_kills_the_program_and_the_next_run_tidies_up(tmp_path):
    with started(
        tmp_path, "import os, time; print(os.getpid(), flush=True); time.sleep(99)"
    ) as job:
        job.kill()
        job.communicate(timeout=60)
    deadline = time.monotonic() + 20  # a process closes its pipes just before it ends
    while not _processes.has_ended(int(job.first_line)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert list(tmp_path.glob("devtimer-*"))
    output(cli("run", "true", env={"TMPDIR": tmp_path}))
    assert not list(tmp_path.glob("devtimer-*"))


def test_what_was_saved_survives_a_cleaning_of_the_temporary_folder(tmp_path):
    source = """
worker = multiprocessing.Process(target=spans, args=(4, "early"))
worker.start(), worker.join(), time.sleep(1), print(flush=True), sys.stdin.read(), spans(2, "late")
"""
    with started(tmp_path, SPANS + source) as process:
        assert "running" in output(cli("top", "--once", tmp_path / "run.json"))
        subprocess.run("rm -r devtimer-*", shell=True, cwd=tmp_path, check=True)
        time.sleep(1)
        process.communicate(timeout=60)
    assert counts(tmp_path / "run.json") == {"early": 4, "late": 2}


def test_a_job_runs_even_if_no_file_can_be_written(tmp_path):
    job = write(tmp_path, "print('ran'); exit(3)")
    result = run(
        "sh", "-c", f"ulimit -f 0; {sys.executable} -B -m devtimer run {job}", cwd=tmp_path
    )
    assert (result.returncode, result.stdout, "Set TMPDIR" in result.stderr) == (3, "ran\n", True)


def test_a_stuck_output_costs_neither_the_exit_nor_the_profile(tmp_path):
    os.mkfifo(tmp_path / "run.json")
    job = write(tmp_path, SPANS + "spans(3)")
    result = cli("run", "-o", "run.json", job, cwd=tmp_path, env={"TMPDIR": tmp_path})
    (kept,) = tmp_path.glob("unsaved-*/run.json")
    assert (result.returncode, counts(kept)) == (0, {"work": 3})
    assert str(kept.parent) in result.stderr


def test_many_epochs_of_workers_take_the_room_of_one(tmp_path):
    source = """
for _ in range(200):
    worker = multiprocessing.Process(target=lambda: (spans(2), time.sleep(0.02)))
    worker.start(), worker.join(), spans(1, "epoch")
"""
    result = cli("run", "-o", "run.json", write(tmp_path, SPANS + source), cwd=tmp_path)
    assert counts(tmp_path / "run.json") == {"work": 400, "epoch": 200}
    assert len(json.loads((tmp_path / "run.json").read_text())["processes"]) == 2
    assert "201 processes" in result.stderr


@pytest.mark.framework
def test_a_rank_on_another_host_reports_through_the_outputs_folder(tmp_path):
    """The other host is made up: its rank has another host name, and no temporary folder."""
    (tmp_path / "host").mkdir()
    elsewhere = """
        import json, os, platform
        if os.environ.get("PMI_RANK") == "1":
            platform.node = lambda: "elsewhere"
            machine, _, *rest = json.loads(os.environ["_DEVTIMER_RUN"])
            os.environ["_DEVTIMER_RUN"] = json.dumps([machine, "/missing", *rest])
    """
    write(tmp_path / "host", elsewhere, "sitecustomize.py")
    command = (BIN / "mpiexec", "-n", 2, sys.executable, write(tmp_path, SPANS + "spans(3)"))
    output(cli("run", "-o", "run.json", *command, cwd=tmp_path, path=[tmp_path / "host"]))
    processes = Profile.load(tmp_path / "run.json")._processes
    assert [each.environment["host"] == "elsewhere" for each in processes] == [False, True]
    assert not list(tmp_path.glob(".devtimer*"))


@pytest.mark.parametrize("thing", [os.system, _spool.Spool, _spool.read_part])
def test_a_part_can_name_no_code(tmp_path, thing):
    (tmp_path / "part").write_bytes(pickle.dumps(thing))
    with pytest.raises(pickle.UnpicklingError, match="no part of a profile"):
        _spool.read_part(tmp_path / "part")
