"""`pytest --devtimer-against`: one pytest command, at a git revision and in the working tree."""

from __future__ import annotations

from pathlib import Path

import pytest

from .._benchmarking.findings import Report, Rules
from .._gate import gate
from .._gate.janitor import Janitor
from .._gate.revision import Revision
from .pytest_side import SIDE_VARIABLE


def run_gate(config: pytest.Config, rules: Rules) -> Report:
    ref, timeout = config.option.devtimer_against, config.option.devtimer_timeout
    folder = config.invocation_params.dir
    with Janitor() as janitor:
        scratch = janitor.folder
        revision, programs = Revision(config.rootpath, ref, Path(scratch)), []
        for label in "old", "new":
            arguments = [
                *("-m", "pytest", *map(str, config.invocation_params.args)),
                *(f"--rootdir={config.rootpath.resolve()}", f"--basetemp={scratch}/temp-{label}"),
                *("--maxfail=0", "--color=no"),
            ]
            if hasattr(config, "cache"):
                arguments += ["-o", f"cache_dir={scratch}/cache-{label}"]
            if hasattr(config.option, "no_cov"):  # a side runs too few tests for --cov-fail-under
                arguments.append("--no-cov")
            program = revision.program(label, arguments, folder)
            environment = {**(program.environment or {}), SIDE_VARIABLE: label}
            programs.append(program._replace(environment=environment))
        old, new = programs
        report = gate.run(
            old, new, rules, janitor, None, gate.DEFAULT_TIMEOUT if timeout is None else timeout
        )
        if problems := list(revision.problems()):  # then no ratio means what it seems to
            report = Report("paired", rules, [], problems=problems)
    report.notes.append(f"The old side is {ref}, which is commit {revision.commit[:12]}.")
    return report
