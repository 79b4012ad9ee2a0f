"""`pytest --devtimer-against`: one pytest command, at a git revision and in the working tree."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

import pytest

from .._benchmarking.findings import Report, Rules
from .._gate import gate
from .._gate.revision import Revision
from .pytest_plugin import SIDE_VARIABLE


def run_gate(config: pytest.Config, rules: Rules) -> Report:
    ref, timeout = config.option.devtimer_against, config.option.devtimer_timeout
    folder = config.invocation_params.dir
    with tempfile.TemporaryDirectory(prefix="devtimer-") as scratch:
        revision, programs = Revision(config.rootpath, ref, Path(scratch)), []
        for label in "old", "new":
            arguments = [
                *("-m", "pytest", *map(str, config.invocation_params.args)),
                *(f"--rootdir={config.rootpath.resolve()}", f"--basetemp={scratch}/temp-{label}"),
                *("-o", f"cache_dir={scratch}/cache-{label}", "--maxfail=0", "--color=no"),
            ]
            program = revision.program(label, arguments, folder)
            environment = {**(program.environment or {}), SIDE_VARIABLE: label}
            programs.append(program._replace(environment=environment))
        old, new = programs
        report = gate.run(
            old, new, rules, None, gate.DEFAULT_TIMEOUT if timeout is None else timeout
        )
        if problems := list(revision.problems()):  # then no ratio means what it seems to
            report = Report("paired", rules, [], problems=problems)
    report.notes.append(f"The old side is {ref}, which is commit {revision.commit[:12]}.")
    return report


class Side:
    """Makes a pytest run one side of the gate: it runs only the tests that take the fixture."""

    def __init__(self, config: pytest.Config) -> None:
        for key in "save", "compare", "against", "json":
            setattr(config.option, f"devtimer_{key}", None)
        # A file or a test that the command line names may not exist at the revision.
        self._asked = [each.partition("::") for each in config.args]
        if not config.option.pyargs:
            files = dict.fromkeys(file for file, _, _ in self._asked if os.path.exists(file))
            config.args[:] = files or [str(config.rootpath)]

    def _is_asked_for(self, item: pytest.Item) -> bool:
        inner = item.nodeid.partition("::")[2]
        return item.config.option.pyargs or any(
            item.path.resolve().is_relative_to(Path(file).resolve())
            and (not test or inner == test or inner.startswith((f"{test}::", f"{test}[")))
            for file, _, test in self._asked
        )

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item
            for item in items
            if "devtimer_bench" in getattr(item, "fixturenames", ()) and self._is_asked_for(item)
        ]
