import dataclasses
import json
import sys

import pytest
from support import ROOT, output, run, work

import devtimer
from devtimer import Measurement
from devtimer._cli import main

SAMPLES = ROOT / "tests" / "samples"


@pytest.fixture
def save(sim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(path, seconds, **changes):
        measurements = [
            devtimer.bench(lambda s=each: sim.launch(s), "sim", name=name, runs=20)
            for name, each in seconds.items()
        ]
        Measurement.save_all([dataclasses.replace(m, **changes) for m in measurements], path)

    return save


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


def test_a_measurement_comes_back_whole(sim, tmp_path):
    result = devtimer.bench(lambda: sim.launch(0.01), "sim", flops=10)
    result.save(tmp_path / "m.json")
    assert Measurement.load(tmp_path / "m.json") == result
    with pytest.raises(ValueError, match="one name"):
        Measurement.save_all([result, result], tmp_path / "m.json")
    assert Measurement.load(SAMPLES / "benchmark-v1.json").median == pytest.approx(0.01, rel=0.05)


def test_a_regression_exits_1_and_everything_that_differs_is_named(save, capsys):
    save("old.json", {"a|b": 0.01, "kept": 0.01, "gone": 0.01}, environment={"driver": "1"})
    new = {"a|b": 0.012, "kept": 0.0102, "added": 0.01}
    save("new.json", new, environment={"driver": "2"}, source="host", device="cuda:0")
    assert main(["compare", "old.json", "new.json"]) == 1
    text = printed(capsys)
    for expected in (
        "a|b 10.0 ms 12.0 ms 1.20x 1.20 to 1.20 slower",
        "1.02 same",
        "Only in the old run: 'gone'. Only in the new run: 'added'.",
        "Different device for all: sim:0, then cuda:0.",
        "Different clock source for all: device, then host.",
        "Different driver: 1, then 2.",
        "not paired",
    ):
        assert expected in text
    lenient = ["--threshold=25%", "--format=markdown"]
    assert main(["compare", "old.json", *lenient, "new.json"]) == 1
    assert main(["compare", "old.json", "new.json", *lenient, "--allow-missing"]) == 0
    assert "| a\\|b | 10.0 ms |" in printed(capsys)
    assert main(["compare", "new.json", "old.json", "--allow-missing"]) == 0


def test_profiles_compare_too_but_not_on_a_single_span(sim, save, capsys):
    for path, seconds in ("old.json", 0.01), ("new.json", 0.02):
        devtimer.reset()
        work(sim, seconds, "once")
        for _ in range(10):
            work(sim, seconds, "often")
        devtimer.snapshot().save(path)
    assert main(["compare", "old.json", "new.json"]) == 1
    assert "once 10.0 ms 20.0 ms 2.00x - inconclusive" in printed(capsys)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SAMPLES / "profile-v1.json"], "two of the same kind"),
        (["other.json"], "no name is in both"),
        (["old.json", "--threshold", "5"], "0.05 or 5%"),
        (["old.json", "--plot", "x.jpg"], ".png or .svg"),
    ],
)
def test_a_wrong_call_exits_2(save, capsys, arguments, cause):
    save("old.json", {"a": 0.01})
    save("other.json", {"b": 0.01})
    assert main(["compare", "old.json", *map(str, arguments)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.framework
def test_reports_and_plots(save, tmp_path, capsys):
    save("old.json", {"$\\bad{$ <x>": 0.01, "b": 1.0})
    assert main(["report", "old.json", "--format=json", "--plot", "a.png"]) == 0
    assert len(json.loads(capsys.readouterr().out)["measurements"]) == 2
    assert main(["compare", "old.json", "old.json", "--plot", "b.svg"]) == 0
    assert main(["report", str(SAMPLES / "profile-v1.json"), "--plot", "c.svg"]) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "step/forward" in (tmp_path / "c.svg").read_text()
    assert "&lt;x&gt;" in (tmp_path / "b.svg").read_text()


def test_the_pytest_fixture_saves_compares_and_costs_nothing_unused(tmp_path):
    (tmp_path / "test_speed.py").write_text(
        "import os, sys, time\n"
        "def test_unused():\n"
        "    assert not {'devtimer._api', 'devtimer._spans', 'rich'} & set(sys.modules)\n"
        "def test_sleep(devtimer_bench):\n"
        "    devtimer_bench(lambda: time.sleep(float(os.environ['NAP'])), 'cpu', runs=12)\n"
    )

    def pytest_with(nap, *options):
        plugin = ("-p", "devtimer._integrations.pytest_plugin")
        env = {"NAP": nap, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        return run(sys.executable, "-m", "pytest", *plugin, *options, env=env, cwd=tmp_path)

    assert "2 passed" in output(pytest_with(0))
    output(pytest_with(0.001, "-k", "sleep", "--devtimer-save=base.json"))
    assert Measurement.load(tmp_path / "base.json").name == "test_speed.py::test_sleep"
    slower = pytest_with(0.05, "-k", "sleep", "--devtimer-compare=base.json")
    assert (slower.returncode, "x the baseline's time" in slower.stdout) == (1, True)
    assert "1 faster" in output(pytest_with(0, "-k", "sleep", "--devtimer-compare=base.json"))
    assert "missing.json" in pytest_with(0, "--devtimer-compare=missing.json").stderr


@pytest.mark.framework
def test_the_magics_in_real_ipython(tmp_path):
    (tmp_path / "cells.py").write_text(
        "shell = get_ipython()\n"
        "cells = ['%load_ext devtimer', 'import time, devtimer; d = {1: 2}',\n"
        "  'a = %devtimer -d cpu -t 0.05 f\"{d[1]} <b>\"',\n"
        "  '%%devtimer -t 0.05 nap = 0.002\\ntime.sleep(nap)']\n"
        "results = [shell.run_cell(cell) for cell in cells]\n"
        "assert all(result.success for result in results)\n"
        "assert results[-1].result.median >= 0.002 > a.median\n"
        "shell.display_formatter.active_types = shell.display_formatter.format_types\n"
        "with devtimer.timed('cpu', '<i>'): pass\n"
        "for shown in a, devtimer.snapshot(), devtimer.compare(int, str, max_time=0.05):\n"
        "    print(shell.display_formatter.format(shown)[0]['text/html'])\n"
    )
    ipython = (sys.executable, "-m", "IPython", "--quick", "--HistoryManager.enabled=False")
    page = output(run(*ipython, "cells.py", cwd=tmp_path, env={"IPYTHONDIR": tmp_path}))
    assert page.count("<table>") == 3
    assert "&lt;b&gt;" in page
    assert "<td>&lt;i&gt;</td>" in page
