import json
import signal
import sys
import textwrap

import pytest
from support import ROOT, cli, output, python, rows, run

from devtimer import Profile

pytestmark = pytest.mark.slow

SPAN = "import devtimer\nwith devtimer.timed('cpu', 'work'): pass\n"
SELF_PORTRAIT = (
    "import sys, pickle, __main__\nclass Mine: pass\npickle.dumps(Mine())\n"
    "print(sys.argv, __name__, __file__, __package__, sys.path[0], __main__.Mine is Mine)"
)


@pytest.mark.parametrize("program", [["app/__main__.py"], ["-m", "app"], ["app"]], ids=" ".join)
@pytest.mark.parametrize(
    "ending",
    ["", "sys.exit(3)", "sys.exit('why')", "raise ValueError('mine')", "raise KeyboardInterrupt"],
)
def test_a_program_behaves_as_under_python(tmp_path, program, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(f"{SPAN}{SELF_PORTRAIT}\n{ending}")
    arguments = [*program, "-o", "x", "--trace", "--", "-m", "--help"]
    expected = run(sys.executable, *arguments, cwd=tmp_path)
    result = cli("run", "-o", "out.json", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (expected.returncode, expected.stdout)
    # On a busy machine, the report begins with advice on cores.
    starts = (expected.stderr + words for words in ("The host limits the run", "1. Gain up to"))
    assert result.stderr.startswith(tuple(starts))
    assert "The host limits the run" in result.stderr
    assert list(rows(Profile.load(tmp_path / "out.json"))) == ["work"]


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_workers_run_and_their_spans_are_in_the_report(tmp_path, method):
    source = f"""
        import multiprocessing, devtimer
        def worker():
            for _ in range(5):
                with devtimer.timed("cpu", "worker"): pass
        if __name__ == "__main__":
            with devtimer.timed("cpu", "parent"):
                context = multiprocessing.get_context({method!r})
                workers = [context.Process(target=worker) for _ in range(2)]
                [each.start() for each in workers], [each.join() for each in workers]
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    result = cli("run", "-o", "out.json", "--trace", "trace.json", "job.py", cwd=tmp_path)
    output(result)
    counts = {path: row["count"] for path, row in rows(Profile.load(tmp_path / "out.json")).items()}
    assert counts == {"parent": 1, "worker": 10}
    assert result.stderr.count("On cpu") == 1
    assert "still running" not in result.stderr
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["missing.py"], "no such file"),
        (["-o", "job.py/out.json", "job.py"], "cannot write"),
        (["-o", "job.py", "job.py"], "overwritten"),
        (["--on-hang=exit", "--no-monitor", "job.py"], "needs the monitor"),
        (["-o", "job.py", sys.executable, "job.py"], "overwritten"),
        (["-o", "run-{rnak}.json", "job.py"], "{rank}"),
    ],
)
def test_a_wrong_call_is_refused_before_the_program_runs(tmp_path, arguments, cause):
    (tmp_path / "job.py").write_text("print('ran')")
    result = cli("run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("variable", ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"])
def test_output_is_saved_at_exit_under_the_launchers_rank(tmp_path, variable):
    env = {"DEVTIMER_OUTPUT": "logs/run-{rank}.json", variable: 7}
    output(python(SPAN * 2 + "import os; os.chdir('/')", env=env, cwd=tmp_path))
    assert rows(Profile.load(tmp_path / "logs" / "run-7.json"))["work"]["count"] == 2


def test_a_killed_job_leaves_its_profile(tmp_path):
    code = """
        import os, time, devtimer
        for _ in range(100):
            with devtimer.timed("cpu", "work"): time.sleep(0.005)
        os.kill(os.getpid(), 9)
    """
    env = {"DEVTIMER_OUTPUT": "run.json", "DEVTIMER_SAVE_INTERVAL": "0.1"}
    assert python(code, env=env, cwd=tmp_path).returncode == -signal.SIGKILL
    profile = Profile.load(tmp_path / "run.json")
    assert rows(profile)["work"]["count"] > 50
    assert "Saved while still running" in str(profile)


def test_a_worker_does_not_overwrite_its_parents_file(tmp_path):
    code = SPAN + "import os\nif not os.fork():\n with devtimer.timed('cpu', 'child'): pass\n"
    output(python(code + "else: os.wait()", env={"DEVTIMER_OUTPUT": "r{rank}.json"}, cwd=tmp_path))
    (childs,) = tmp_path.glob("r0-pid*.json")
    assert list(rows(Profile.load(tmp_path / "r0.json"))) == ["work"]
    assert list(rows(Profile.load(childs))) == ["child"]


def test_a_save_that_fails_is_logged_and_the_job_goes_on(tmp_path):
    (tmp_path / "file").touch()
    result = python(SPAN + "print('done')", env={"DEVTIMER_OUTPUT": tmp_path / "file" / "run.json"})
    assert output(result) == "done"
    assert "could not save" in result.stderr


def test_report_merges_files_and_names_one_that_is_wrong():
    sample = ROOT / "tests" / "samples" / "profile-v1.json"
    merged = json.loads(output(cli("report", sample, sample, "--format", "json")))
    assert [row["count"] for row in merged["rows"]] == [40, 40, 40]
    for wrong in ROOT / "README.md", ROOT / "missing.json", ROOT:
        result = cli("report", sample, wrong)
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr.count("\n") == 1
        assert wrong.name in result.stderr
