"""Rules about imports that the layers in pyproject.toml cannot state."""

import graphlib
import sys

import grimp
from support import ROOT, output, python, run


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("devtimer", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def test_the_operators_use_spans_only_through_the_benchmarks():
    graph = grimp.build_graph("devtimer", cache_dir=None)
    for core in "devtimer._spans", "devtimer._clocks", "devtimer.backends":
        assert not graph.direct_import_exists(
            importer="devtimer.ops", imported=core, as_packages=True
        )


def test_reading_a_profile_loads_nothing_that_records():
    code = f"""
        import sys, devtimer
        from devtimer._cli import main
        sample = {str(ROOT / "tests" / "samples" / "profile-v1.json")!r}
        assert devtimer.Profile.load(sample).rows()
        assert main(["report", sample]) == 0
        print("loaded:", *{{name.split(".")[1] for name in sys.modules if "devtimer." in name}})
    """
    loaded = set(output(python(code)).rpartition("loaded:")[2].split())
    assert "_analysis" in loaded
    assert not loaded & {"_spans", "_process", "_clocks"}


def test_type_checkers_see_the_subpackages_and_result_types(tmp_path):
    (usage := tmp_path / "usage.py").write_text(
        "import devtimer\n"
        "results: devtimer.ops.Results = devtimer.ops.run()\n"
        "devtimer.testing.SimulatedDevice().launch(0.1)\n"
        "check: devtimer.ClockCheck = devtimer.check()\n"
        "late: list[devtimer.Straggler] = devtimer.snapshot().stragglers()\n"
        "def log(record: devtimer.StepRecord) -> None: ...\n"
        "devtimer.subscribe(log, per='step')\n"
    )
    assert "Success" in output(run(sys.executable, "-m", "mypy", usage, cwd=ROOT))
