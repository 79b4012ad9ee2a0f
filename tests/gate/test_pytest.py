"""The pytest plugin's gates, on real projects. Their kernels sleep, so load cannot reverse them."""

import json
import shutil
import subprocess
import sys

import pytest
from support import output, run

from devtimer import Measurement

pytestmark = pytest.mark.slow

TESTS = """
import os, time, pytest

def nap(name):
    if os.environ.get(name) == "skip":
        pytest.skip()
    return lambda: time.sleep(float(os.environ.get(name, 0.004)))

def test_a(devtimer_bench):
    devtimer_bench(nap("A"), "cpu", runs=12)

def test_b(devtimer_bench):
    devtimer_bench(nap("B"), "cpu", runs=12)

@pytest.mark.devtimer(threshold="2000%")
def test_loose(devtimer_bench):
    devtimer_bench(nap("LOOSE"), "cpu", runs=12)
    devtimer_bench(nap("TIGHT"), "cpu", runs=12, threshold=0.9, name="tight")
"""


@pytest.fixture
def pytest_in(tmp_path):
    def start(*options, cwd=tmp_path, path=(), **variables):
        plugin = ("-p", "devtimer._integrations.pytest_plugin", "--devtimer-threshold=90%")
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1} | variables
        done = run(sys.executable, "-m", "pytest", *plugin, *options, env=env, cwd=cwd, path=path)
        start.text = " ".join((done.stdout + done.stderr).split())
        return done.returncode

    return start


@pytest.fixture
def baseline(tmp_path, pytest_in):
    (tmp_path / "test_speed.py").write_text(TESTS)
    assert pytest_in("--devtimer-save=base.json") == 0
    return tmp_path / "base.json"


def names(path):
    return [each.name.partition("::")[2] for each in Measurement.load_all(path)]


def test_a_failing_run_never_overwrites_its_baseline(baseline, pytest_in):
    before, both = (
        baseline.read_bytes(),
        ("--devtimer-save=base.json", "--devtimer-compare=base.json"),
    )
    assert [pytest_in(*both, A=0.05) for _ in range(2)] == [1, 1]
    assert pytest_in("--devtimer-save=base.json", A="raises") == 1
    assert baseline.read_bytes() == before
    assert "test_b" in names(baseline.with_suffix(".json.rejected"))
    assert pytest_in("--devtimer-save=new.json", both[1], "--devtimer-json=out.json", A=0.05) == 1
    assert len(names(baseline.with_name("new.json"))) == 4
    findings = json.loads(baseline.with_name("out.json").read_text())["findings"]
    assert [each["name"] for each in findings if each["fails"]] == ["test_speed.py::test_a"]


def test_saving_some_tests_keeps_the_others_and_drops_the_deleted(baseline, pytest_in):
    every = names(baseline)
    for selection in ("-k", "test_a"), ("test_speed.py::test_b",):
        assert (
            pytest_in("--devtimer-save=base.json", "--devtimer-compare=base.json", *selection) == 0
        )
        assert names(baseline) == every
    baseline.with_name("test_speed.py").write_text(TESTS.replace("test_b", "test_c"))
    assert pytest_in("--devtimer-save=base.json") == 0
    assert set(names(baseline)) == {*every, "test_c"} - {"test_b"}


def test_a_benchmark_that_goes_unmatched_fails_the_gate(baseline, pytest_in):
    compare, tests = "--devtimer-compare=base.json", baseline.with_name("test_speed.py")
    assert pytest_in(compare, B="skip") == 1
    tests.write_text(TESTS.replace("test_b", "test_c"))
    assert (
        pytest_in(compare),
        "Only in the old run: 'test_speed.py::test_b'" in pytest_in.text,
    ) == (1, True)
    assert pytest_in(compare, "--devtimer-allow-missing") == 0
    tests.rename(tests.with_name("test_moved.py"))
    assert pytest_in(compare, "--devtimer-allow-missing") == 1
    assert "nothing in common" in pytest_in.text


def test_thresholds_for_each_test(baseline, pytest_in):
    compare = "--devtimer-compare=base.json"
    assert pytest_in(compare, "--devtimer-threshold=*::test_a=2000%", A=0.03, LOOSE=0.03) == 0
    assert pytest_in(compare, TIGHT=0.05) == 1


def test_under_xdist_figures_are_shown_and_never_saved(baseline, pytest_in):
    assert pytest_in("-p", "xdist.plugin", "-n2") == 0
    assert (
        "test_speed.py::test_b 4." in pytest_in.text or "test_speed.py::test_b 5." in pytest_in.text
    )
    assert "ran side by side" in pytest_in.text
    for options in ("-n2",), ("--tx=2*popen", "--dist=load"), ("--tx=popen", "-d"):
        assert pytest_in("-p", "xdist.plugin", *options, "--devtimer-save=base.json") == 4


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    return output(
        subprocess.run(
            ["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, check=False
        )
    )


# What `pip install -e .` leaves behind for some layouts: a finder that points at the working tree.
FINDER = """
import sys, importlib.util
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "my_kernels":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder())
"""


@pytest.fixture
def project(tmp_path):
    """A repository whose working tree has a slower kernel than its commit."""
    root = tmp_path / "my project"
    (package := root / "src" / "my_kernels").mkdir(parents=True)
    (package / "__init__.py").write_text("from .naps import quick, steady\n")
    source = "import time\ndef quick(): time.sleep({})\ndef steady(): time.sleep(0.002)\n"
    (package / "naps.py").write_text(source.format(0.002))
    (root / "tests").mkdir()
    (root / ".gitattributes").write_text("tests export-ignore\n")
    (root / "tests" / "test_speed.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('name', ['quick', 'steady'])\n"
        "def test_it(devtimer_bench, name):\n"
        "    devtimer_bench(getattr(__import__('my_kernels'), name), 'cpu', max_time=0.1)\n"
        "def test_other():\n"
        "    print('ran', file=open(__file__ + '.log', 'a'))\n"
    )
    for command in ("init",), ("add", "."), ("commit", "-m", "first"):
        git(root, *command)
    (package / "naps.py").write_text(source.format(0.02))
    return root


@pytest.mark.parametrize("install", ["path", "finder", "ini"])
def test_against_runs_the_revisions_own_code(project, pytest_in, tmp_path, install):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        FINDER.format(str(project / "src/my_kernels/__init__.py"))
    )
    path = {"path": [project / "src"], "finder": [site], "ini": []}[install]
    options = ["-o", "pythonpath=src"] * (install == "ini") + ["--devtimer-against=HEAD"]
    assert pytest_in(*options, project / "tests", cwd=project, path=path) == 1
    assert "FAILED tests/test_speed.py::test_it[quick]" in pytest_in.text
    assert "1 failed, 2 passed" in pytest_in.text
    assert (project / "tests" / "test_speed.py.log").read_text() == "ran\n"
    assert git(project, "diff", "--cached", "--name-only") == ""


def test_against_passes_new_tests_and_equal_code(project, pytest_in):
    tests = project / "tests"
    shutil.copy(tests / "test_speed.py", tests / "test_added.py")
    selection = ("test_added.py::test_it[quick]", "test_speed.py::test_it[steady]")
    assert pytest_in("--devtimer-against=HEAD", *selection, cwd=tests, path=[project / "src"]) == 0
    assert "1 new" in pytest_in.text


def test_against_refuses_an_installed_copy_and_a_wrong_revision(project, pytest_in, tmp_path):
    shutil.copytree(project / "src", tmp_path / "site")
    assert pytest_in("--devtimer-against=HEAD", cwd=project, path=[tmp_path / "site"]) == 1
    assert "and not from the revision" in pytest_in.text
    assert pytest_in("--devtimer-against=mian", cwd=project) == 4
    assert "git has no revision 'mian'" in pytest_in.text


def test_against_never_borrows_a_module_that_the_revision_lacks(project, pytest_in):
    (project / "src/my_kernels/__init__.py").write_text(
        "from .naps import *\nfrom . import built\n"
    )
    git(project, "commit", "-am", "second")
    (project / "src/my_kernels/built.py").write_text("")
    assert pytest_in("--devtimer-against=HEAD", cwd=project, path=[project / "src"]) == 1
    assert "The old side ended with status 1" in pytest_in.text


def test_nothing_turns_a_gate_off_quietly(baseline, pytest_in):
    assert [pytest_in(f"--devtimer-{key}=") for key in ("against", "compare")] == [4, 4]
    assert pytest_in("--devtimer-compare=b*.json", "--devtimer-save=b2.json", A=0.05) == 1
    assert not baseline.with_name("b2.json").exists()
    (folder := baseline.with_name("gpu")).mkdir()
    (folder / "test_gpu.py").write_text(TESTS)
    assert pytest_in("--devtimer-save=base.json") == 0
    (folder / "conftest.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    assert pytest_in("--devtimer-compare=base.json") == 1
    assert "4 missing" in pytest_in.text
    assert pytest_in("--devtimer-compare=base.json", "--ignore=gpu") == 0


def test_against_fails_a_benchmark_that_it_could_not_run(project, pytest_in):
    (project / "tests/test_late.py").write_text(
        "def test_late(request): request.getfixturevalue('devtimer_bench')(list, runs=3)"
    )
    options = ("-k", "late or steady", "-p", "no:cacheprovider", "--strict-config")
    assert pytest_in("--devtimer-against=HEAD", *options, cwd=project, path=[project / "src"]) == 1
    assert "1 failed, 1 passed" in pytest_in.text
    assert "the gate never ran it" in pytest_in.text


def test_against_refuses_what_pip_copied_from_any_layout(project, pytest_in, tmp_path):
    git(project, "mv", "src", "source")
    git(project, "commit", "-m", "second")
    shutil.copytree(project / "source", site := tmp_path / "site")
    (info := site / "kernel_kit-1.dist-info").mkdir()
    (info / "RECORD").write_text("my_kernels/__init__.py,,\n")
    (info / "direct_url.json").write_text(json.dumps({"url": project.as_uri(), "dir_info": {}}))
    assert pytest_in("--devtimer-against=HEAD", cwd=project, path=[site]) == 1
    assert "and not from the revision" in pytest_in.text


@pytest.mark.parametrize("install", ["path", "finder"])
def test_against_lends_the_revision_a_generated_version_file(project, pytest_in, tmp_path, install):
    package = project / "src/my_kernels"
    (project / ".gitignore").write_text("_version.py\n")
    (package / "_version.py").write_text("version = '1.0'\n")
    (package / "__init__.py").write_text("from .naps import *\nfrom ._version import version\n")
    git(project, "add", ".")
    git(project, "commit", "-m", "second")
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(FINDER.format(str(package / "__init__.py")))
    path = [site if install == "finder" else project / "src"]
    status = pytest_in("--devtimer-against=HEAD", "-k", "steady", cwd=project, path=path)
    assert status == 0, pytest_in.text


def test_against_turns_pytest_cov_off_in_its_sides_only(project, pytest_in, tmp_path):
    (tmp_path / "mock_cov.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--no-cov', action='store_true')\n"
        "def pytest_configure(config):\n"
        "    print(config.option.no_cov, file=open(__file__ + '.log', 'a'))\n"
    )
    options = ("--devtimer-against=HEAD", "-p", "mock_cov", "-k", "steady")
    assert pytest_in(*options, cwd=project, path=[project / "src", tmp_path]) == 0
    own, *sides = (tmp_path / "mock_cov.py.log").read_text().split()
    assert (own, set(sides)) == ("False", {"True"})


def test_with_several_ranks_a_slowdown_fails_the_run_and_cuts_no_test_short(baseline, pytest_in):
    assert pytest_in("--devtimer-compare=base.json", "-k", "test_a", A=0.05, WORLD_SIZE=2) == 1
    assert ("1 passed" in pytest_in.text, "1 slower" in pytest_in.text) == (True, True)


def test_against_refuses_to_run_as_one_of_several_ranks(project, pytest_in):
    assert pytest_in("--devtimer-against=HEAD", cwd=project, WORLD_SIZE=2) == 4
    assert "the gate runs in a job of 2 ranks" in pytest_in.text
