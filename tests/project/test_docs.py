"""The README's code and the demo run as written."""

import re
import sys

from support import ROOT, output, python, run

import devtimer


def test_the_readmes_code_runs(sycl, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = output(python("\n".join(blocks), cwd=tmp_path))
    assert re.search(r"[\d.]+ [mu]s on dpctl:\S+ \((ok|unverified)\)", printed)


def test_the_demo_times_real_work_and_catches_a_lie(sycl):
    demo = run(sys.executable, ROOT / "examples" / "demo.py", env={"OCL_ICD_FILENAMES": None})
    printed = output(demo)
    assert re.search(r"on (dpctl|cuda|xpu)\S* \((ok|unverified)\)", printed)
    assert "BadClockWarning" in printed
    assert "(bad, host clock)" in printed


def test_every_export_loads_and_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in set(devtimer.__all__) - {"__version__"}:
        assert getattr(devtimer, name).__doc__, name
        assert re.search(rf"`(@?devtimer\.)?{name}\b", manual), name


def test_the_transformer_example_runs():
    printed = output(run(sys.executable, ROOT / "examples" / "transformer.py"))
    assert re.search(r"^backward .*\n  head .*\n  blocks.1 ", printed, re.MULTILINE)


def test_the_opperf_page_is_what_its_generator_prints():
    printed = output(run(sys.executable, "-m", "tools.opperf_page", cwd=ROOT))
    assert (ROOT / "docs" / "opperf.md").read_text() == printed + "\n"
