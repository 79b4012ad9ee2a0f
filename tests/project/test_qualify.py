"""`make qualify` goes on past failures, and its report says what it ran on."""

import re
import sys

import pytest
from markdown_it import MarkdownIt
from support import ROOT, run

sys.path.insert(0, str(ROOT / "tools"))
import qualify

pytestmark = pytest.mark.slow

HOST = {"versions": {"Python": "3"}, "adapters": ["cupy"], "installed": []}
GPU = {"devices": ["cupy:0"], "facts": {"name": "A100"}, "place": "hardware"}


@pytest.fixture
def qualified(monkeypatch, tmp_path):
    """Run some programs as the steps. Return the exit status and the report."""

    def run_steps(*steps, found=GPU):
        monkeypatch.setattr(
            qualify, "ask", lambda question, _: HOST if question == "host" else found
        )
        monkeypatch.setattr(qualify, "plan", lambda devices: [*steps] if devices else [])
        monkeypatch.setattr(sys, "argv", ["qualify", "--output", str(tmp_path / "report.md")])
        return qualify.main(), (tmp_path / "report.md").read_text()

    return run_steps


def step(title, code, usual=20, needs=()):
    return qualify.Step(title, ("-c", code), usual, needs)


def test_each_ending_is_reported_and_the_run_goes_on(qualified):
    status, report = qualified(
        step("Fails", "raise KeyError('why')"),
        step("Crashes", "import os; os.kill(os.getpid(), 9)"),
        step("Hangs", "import time; time.sleep(600)", usual=0.1),
        step("Lacks", "", needs=("numpy",)),
        step("Overhead", "print('MISSED a case'); exit(1)"),
        step("Overhead that breaks", "print('MISSED a case'); 1 / 0"),
        step("Passes", "print('the last word')"),
    )
    assert status == 1
    assert dict(re.findall(r"^\| ([^|]+) \| ([^|]+) \| \d+ \|$", report, re.MULTILINE)) == {
        "Fails": "FAILED with status 1",
        "Crashes": "FAILED with status -9",
        "Hangs": "RAN OUT OF TIME",
        "Lacks": "not run: install numpy",
        "Overhead": "ran; 1 of its speed targets missed",
        "Overhead that breaks": "FAILED with status 1",
        "Passes": "passed",
    }
    assert all(text in report for text in ("KeyError: 'why'", "the last word", "A100"))


@pytest.mark.parametrize(
    ("found", "status", "notice"),
    [
        (GPU, 0, None),
        (GPU | {"place": "simulated"}, 0, "**A simulated runtime."),
        (GPU | {"place": "cpu"}, 0, "**No GPU was found"),
        ({"reason": "no driver"}, 2, "**No GPU was found"),
        ({"crashed": "it hung"}, 1, "**No GPU was found"),
    ],
)
def test_the_report_opens_by_saying_if_there_was_no_gpu(qualified, found, status, notice):
    result, report = qualified(step("Passes", ""), found=found)
    assert result == status
    assert report.splitlines()[2].startswith(notice or "Python 3")


def test_the_report_fits_a_bug_report_and_keeps_output_as_text(qualified):
    noisy = f"print('```\\n# <b>x</b>\\x1b[31m', {str(ROOT / 'x')!r}, 'y' * 10**6, 'end')"
    found = GPU | {"facts": {"name": "a | <b>card</b>\n# *x*"}}
    _, report = qualified(*(step(f"Step {n}", noisy) for n in range(3)), found=found)
    page = MarkdownIt().enable("table").render(report)
    assert len(report) < 65_536
    assert (page.count("<h1>"), page.count("<pre>"), page.count(" end\n")) == (1, 3, 3)
    assert "<td>name a | &lt;b&gt;card&lt;/b&gt; # *x*</td>" in page
    assert not any(text in page for text in ("<b>", "\x1b", str(ROOT)))


def test_the_survey_calls_a_cpu_device_what_it_is(sycl):
    found = qualify.ask("dpctl", 120)
    is_cpu = all(device.is_cpu for device in sycl[0].get_devices())
    assert found["place"] == ("cpu" if is_cpu else "hardware")
    titles = [each.title.partition(",")[0] for each in qualify.plan({"dpctl": found})]
    assert titles == [
        "doctor --long",
        "Tests",
        "Soak for false alarms",
        "Monitor",
        "Hidden launch",
        "Overhead",
        "Operators",
    ]


def test_a_report_that_cannot_be_written_is_refused_before_the_run(tmp_path):
    result = run(sys.executable, ROOT / "tools/qualify.py", "--output", tmp_path / "no/report.md")
    assert result.returncode == 2
    assert "choose another file" in result.stderr
