"""The manual names everything public, as it really is."""

import inspect
import operator
import re
import sys
import typing

import pytest
from pages import PAGES, block
from support import ROOT, output, run

import devtimer
from devtimer import _cli
from devtimer._analysis.advice import spans
from devtimer._analysis.advice.evidence import Kind
from devtimer._analysis.data import Process
from devtimer._analysis.summary import Summary
from devtimer._render import sections

REFERENCE = (ROOT / "docs" / "api.md").read_text()


def test_every_export_loads_and_is_documented():
    for module in devtimer, devtimer.ops, devtimer.testing:
        for name in set(module.__all__) - {"__version__"}:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`@?(ops\.|testing\.)?{name}\b", REFERENCE), name


def test_the_reference_gives_each_functions_real_parameters():
    cells = re.findall(r"^\| (`.*?) \|", REFERENCE, re.MULTILINE)
    calls = re.findall(r"`([\w.]+)\((.*?)\)`", " ".join(cells))
    assert len(calls) > 30
    for name, written in calls:
        real = inspect.signature(operator.attrgetter(name)(devtimer)).parameters
        names = re.findall(r"(?:^|, )\**(\w+)", re.sub(r"=[(\[].*?[)\]]", "", written))
        assert names == [each for each in real if each != "self"], name


@pytest.mark.parametrize("command", _cli._COMMANDS)
def test_every_option_of_a_command_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        _cli.main([command, "--help"])
    options = set(re.findall(r"--[a-z-]+[a-z]", capsys.readouterr().out)) - {"--help"}
    page = (ROOT / "docs" / ("operators.md" if command == "ops" else "commands.md")).read_text()
    assert options and [each for each in options if each not in page] == []


def test_every_link_leads_somewhere():
    for page in ROOT / "CHANGELOG.md", *PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_manual_shows_a_whole_adapter_and_names_every_member():
    module = ROOT / "examples" / "devtimer-opencl" / "devtimer_opencl.py"
    assert block("python", "writing-adapters", "Writing an adapter").code == module.read_text()
    page = (ROOT / "docs" / "writing-adapters.md").read_text()
    members = [name for name in vars(devtimer.Backend) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"`{name}\b", page)] == []


def test_every_kind_of_advice_is_documented():
    page = (ROOT / "docs" / "slow-jobs.md").read_text().partition("## Kinds of advice")[2]
    table = page.partition("\n## ")[0]
    assert [kind for kind in typing.get_args(Kind) if f"`{kind}`" not in table] == []


def test_the_internals_show_a_real_rule():
    shown = block("python", "internals", "Add a kind of advice").code
    assert shown == inspect.getsource(spans.checkpoints)


def test_the_section_that_the_internals_show_works():
    names = dict(vars(sections))
    exec(block("python", "internals", "Add to the report").code, names)
    ranks = Summary([Process({}, rank, {"host": f"node{rank}"}, steps=1) for rank in (0, 1)])
    table = [["rank", "host"], ["0", "node0"], ["1", "node1"]]
    assert list(names["_hosts"](ranks, "table")) == [table]
    assert list(names["_hosts"](Summary([]), "table")) == []


def test_the_opperf_page_is_what_its_generator_prints():
    printed = output(run(sys.executable, "-m", "tools.opperf_page", cwd=ROOT))
    assert (ROOT / "docs" / "opperf.md").read_text() == printed + "\n"


def test_the_changelog_begins_with_this_version():
    versions = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())
    assert versions[0] == devtimer.__version__
