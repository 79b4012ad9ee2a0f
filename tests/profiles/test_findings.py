"""Every format walks the same findings, and none claims more than the profile shows."""

import io
import json
import re

import pytest
from jobs import job, process_of
from support import ROOT

from devtimer import Profile
from devtimer._analysis import findings
from devtimer._analysis.data import Clock
from devtimer._cli import main


@pytest.fixture
def shown(tmp_path, capsys):
    def words(profile, view="table"):
        profile.save(file := tmp_path / "run.json")
        command = ["top", "--once"] if view == "top" else ["report", "--format", view]
        assert main([*command, str(file)]) == 0
        return " ".join(capsys.readouterr().out.split())

    return words


def steady(**fields):
    process = process_of({"forward": 0.01} for _ in range(20))
    vars(process).update(fields)
    return Profile([process])


@pytest.mark.parametrize("view", ["table", "markdown", "html", "json", "top"])
def test_a_new_finding_is_one_entry_and_stays_text(view, shown, monkeypatch):
    entries = [(each.name, each, lambda _, e=each: [f"{e.name} \x1b"]) for each in findings.Urgency]
    monkeypatch.setattr(findings, "_SOURCES", [*findings._SOURCES, *entries[::-1]])
    text = shown(steady(), view)
    assert (
        re.findall("ALARM|NOTE|DETAIL", text)
        == ["ALARM", "NOTE", "DETAIL"][: 2 if view == "top" else 3]
    )
    assert "\x1b" not in text


@pytest.mark.parametrize("view", ["table", "markdown", "html", "top"])
def test_a_bad_clock_comes_before_the_diagnosis(view, shown):
    clock = Clock("sim:0", "sim", False, "it runs backwards", {}, 1e-9, 0, 0, 0)
    text = shown(steady(clocks=[clock]), view)
    assert text.index("The clock of sim:0 is bad: it runs backwards.") < text.index("host limits")


def test_no_adapter_at_work_does_not_prove_that_there_is_no_accelerator():
    assert "unless it is one that devtimer cannot see" in steady().diagnosis().text


@pytest.mark.parametrize("automatic", [True, False])
def test_only_a_program_that_has_spans_is_told_how_to_mark_one(automatic, shown):
    profile = job(2, lambda rank, _: {"data": 0.001 + 0.01 * rank, "backward": 0.04})
    for process in profile._processes:
        process.automatic = automatic
    text = shown(profile)
    assert "assumes that the ranks wait in 'backward'" in text
    assert text.count("peers=True") == (0 if automatic else 2)


def test_unseen_phases_concern_only_a_program_whose_framework_was_hooked(shown):
    assert "Unseen" not in shown(steady(unseen=["data", "optimizer"]))
    assert "'optimizer', since no torch optimizer stepped outside compiled code or a back" in shown(
        steady(unseen=["optimizer"], automatic=True)
    )


def test_the_last_bar_of_throughput_does_not_fall_in_a_steady_job():
    """In this file, the last steps had not yet been given their counts."""
    profile = Profile.load(ROOT / "tests" / "samples" / "profile-v1-estimates.json")
    profile.report(page := io.StringIO(), format="html")
    chart = page.getvalue().partition("Throughput in tokens/s")[2].partition("</svg>")[0]
    heights = [float(each) for each in re.findall(r'height="([\d.]+)"', chart)]
    assert len(heights) > 10
    assert heights[-1] > 0.95
    profile.report(text := io.StringIO(), format="json")
    assert sum(each["steps"] for each in json.loads(text.getvalue())["history"]) == 599
