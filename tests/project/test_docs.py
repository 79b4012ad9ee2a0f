"""The README's code and the demo run as written."""

import inspect
import operator
import re
import sys

from support import ROOT, output, python, run

import devtimer


def test_the_readmes_code_runs_without_any_framework(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    absent = "import sys; sys.modules.update(dict.fromkeys('torch dpctl dpnp jax numpy'.split()))"
    printed = output(python("\n".join([absent, *blocks]), cwd=tmp_path))
    assert re.search(r"[\d.]+ [mu]?s on cpu \(ok\)", printed)
    assert printed.endswith("faster")


def test_the_demo_times_real_work_and_catches_a_lie(sycl):
    demo = run(sys.executable, ROOT / "examples" / "demo.py", env={"OCL_ICD_FILENAMES": None})
    printed = output(demo)
    assert re.search(r"on (dpctl|cuda|xpu)\S* \((ok|unverified)\)", printed)
    about_the_sleep = r"BadClockWarning: .* counted [\d.]+ ms where the host saw (\d{3}|99\.\d) ms"
    assert re.search(about_the_sleep, printed), printed
    assert "(bad, host clock)" in printed


def test_every_export_loads_and_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text()
    for module in devtimer, devtimer.ops, devtimer.testing:
        for name in set(module.__all__) - {"__version__"}:
            assert getattr(module, name).__doc__, name
            assert re.search(rf"`@?(ops\.|testing\.)?{name}\b", reference), name


def test_the_reference_gives_each_functions_real_parameters():
    reference = (ROOT / "docs" / "api.md").read_text()
    calls = re.findall(r"^\| `@?([\w.]+)\((.*?)\)`", reference, re.MULTILINE)
    assert len(calls) > 30
    for name, written in calls:
        real = inspect.signature(operator.attrgetter(name)(devtimer)).parameters
        names = re.findall(r"(?:^|, )\**(\w+)", re.sub(r"=[(\[].*?[)\]]", "", written))
        assert names == [each for each in real if each != "self"], name


def test_every_link_leads_somewhere():
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_manual_shows_the_whole_fast_adapter_and_names_every_member():
    page = (ROOT / "docs" / "writing-adapters.md").read_text()
    assert (ROOT / "examples" / "fast_adapter.py").read_text().split('"""\n\n', 1)[1] in page
    members = [name for name in vars(devtimer.Backend) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"`{name}\b", page)] == []


def test_the_transformer_example_runs():
    printed = output(run(sys.executable, ROOT / "examples" / "transformer.py"))
    assert re.search(r"^backward .*\n  head .*\n  blocks.1 ", printed, re.MULTILINE)


def test_the_opperf_page_is_what_its_generator_prints():
    printed = output(run(sys.executable, "-m", "tools.opperf_page", cwd=ROOT))
    assert (ROOT / "docs" / "opperf.md").read_text() == printed + "\n"
