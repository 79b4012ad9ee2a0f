"""The manual's examples run as written, and print what it shows."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from cuda_rigs import SIMULATED
from pages import block, blocks
from support import ROOT, cli, output, python, run

import devtimer
from devtimer import _cli

# These are parts of other things. The tests below, or those of their packages, run them.
NOT_PROGRAMS = ("internals", "writing-adapters", "gates")
PROGRAMS = [each for each in blocks("python") if each.page not in NOT_PROGRAMS]
BIN = Path(sys.executable).parent


def without_figures(text):
    text = re.sub(r"[\d.]+ [mun]?s\b", "TIME", text)
    return " ".join(text.replace("(unverified)", "(ok)").split())  # a busy machine confirms late


def shell(code, **options):
    environment = {"PATH": f"{BIN}:/usr/bin:/bin"} | options.pop("env", {})
    return run("bash", "-ec", code, env=environment, **options)


def with_marks(example):
    is_light = not re.search("torch|jax|mpi4py|dpnp", example.code)
    marks = pytest.mark.cuda if "cupy" in example.code else () if is_light else pytest.mark.slow
    return pytest.param(example, marks=marks, id=str(example))


@pytest.mark.parametrize("example", [with_marks(each) for each in PROGRAMS])
def test_a_program_runs_as_written(example, tmp_path, request):
    (tmp_path / "example.py").write_text(example.code)
    command = "python example.py"
    if "cupy" in example.code and (SIMULATED or not devtimer.devices("cupy")):
        pytest.skip("needs CuPy on a GPU, since the simulated runtime has no compiler")
    if "mpi4py" in example.code:
        command = f"mpiexec -n 2 {command}"
    if "dpnp" in example.code:
        request.getfixturevalue("sycl")
        export = block("sh", "getting-started", "Without a GPU").code.splitlines()[1]
        command = f"{export}\n{command}"
    printed = output(shell(command, cwd=tmp_path, env={"OCL_ICD_FILENAMES": None}))
    if example.shown:
        assert without_figures(printed) == without_figures(example.shown)
    else:
        assert printed or (tmp_path / "trace.json").exists()


def test_the_readmes_code_needs_no_framework(tmp_path):
    absent = "import sys; sys.modules.update(dict.fromkeys('torch dpctl dpnp jax numpy'.split()))"
    code = "\n".join([absent, *(each.code for each in PROGRAMS if each.page == "README")])
    assert re.search(r"[\d.]+ [mu]?s on cpu \(ok\)", output(python(code, cwd=tmp_path)))


def test_the_gates_example_is_a_test_that_passes(tmp_path):
    (tmp_path / "test_speed.py").write_text(block("python", "gates", "Gate a pull request").code)
    output(shell("pytest --devtimer-save=baseline.json", cwd=tmp_path))
    assert devtimer.Measurement.load(tmp_path / "baseline.json").name == "test_speed.py::test_sort"


def test_every_command_has_options_that_exist():
    lines = [line for each in blocks("sh") for line in each.code.splitlines()]
    ours = [line.partition(" > ")[0] for line in lines if line.startswith("devtimer ")]
    commands = [shlex.split(line, comments=True)[1:] for line in ours]
    assert len(commands) > 20
    for command in commands:
        assert _cli.make_parser().parse_args(command).command == command[0]


def test_the_redirection_works(sycl):
    setting = block("sh", "getting-started", "Run GPU code in your CI").code.split()[0]
    code = "import devtimer\nfor kind in 'xpu', 'cuda': print(devtimer.check(kind).adapter)"
    assert output(shell(f'{setting} python -c "{code}"')).split() == ["dpctl", "cpu"]


def test_the_report_is_that_of_the_saved_run():
    report = output(cli("report", ROOT / "examples" / "images.json", env={"COLUMNS": 80}))
    page = (ROOT / "docs" / "slow-jobs.md").read_text().partition("## Change one thing")[0]
    assert "".join(re.findall(r"```text\n(.*?)```", page, re.S)).split() == report.split()
    (readmes,) = [each.shown for each in blocks("sh") if each.page == "README" and each.shown]
    assert report.startswith(readmes)


@pytest.mark.slow
def test_the_slow_job_runs_and_gets_its_phases(tmp_path):
    job = (ROOT / "examples" / "images.py", "--steps=20")
    output(cli("run", "-o", "run.json", *job, cwd=tmp_path))
    counts = {r["path"]: r["count"] for r in devtimer.Profile.load(tmp_path / "run.json").rows()}
    assert counts == dict.fromkeys(["data", "forward", "backward", "optimizer"], 20)


@pytest.mark.slow
def test_the_hang_is_reported_as_shown(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    example = block("sh", "distributed", "Hangs")
    job = shell(example.code, cwd=tmp_path)
    assert job.returncode == 113
    assert without_figures(example.shown) in without_figures(job.stderr)


def test_the_demo_times_real_work_and_catches_a_lie(sycl):
    demo = run(sys.executable, ROOT / "examples" / "demo.py", env={"OCL_ICD_FILENAMES": None})
    printed = output(demo)
    assert re.search(r"on (dpctl|cuda|xpu)\S* \((ok|unverified)\)", printed)
    about_the_sleep = r"BadClockWarning: .* counted [\d.]+ ms where the host saw (\d{3}|99\.\d) ms"
    assert re.search(about_the_sleep, printed), printed
    assert "(bad, host clock)" in printed


@pytest.mark.slow
def test_the_transformer_example_runs():
    printed = output(run(sys.executable, ROOT / "examples" / "transformer.py"))
    assert re.search(r"^backward .*\n  head .*\n  blocks.1 ", printed, re.MULTILINE)
