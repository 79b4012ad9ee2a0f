"""The benchmarks of one pytest run: measures them, judges them, saves them and shows them."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from .. import _files
from .._benchmarking import entries, harness, ranks, regression, results, turns
from .._benchmarking.findings import GateFinding, Report, Rules
from .._benchmarking.options import parse_threshold
from .._benchmarking.results import Measurement
from .._kinds import runs
from . import pytest_against
from .pytest_scope import Scope

_PREFIX = "--devtimer-"


class Benchmarks:
    def __init__(self, config: pytest.Config) -> None:
        self._config, options = config, config.option
        self._measurements: dict[str, Measurement] = {}  # a test that runs again replaces its own
        self._judged: dict[str, GateFinding] = {}  # against a saved baseline
        self._notes: list[str] = []
        self._report: Report | None = None
        self._rules = Rules(
            allow_missing=options.devtimer_allow_missing, strict=options.devtimer_strict
        )
        self._save, self._json = map(self._path, (options.devtimer_save, options.devtimer_json))
        self._baseline: regression.SavedRuns | None = None
        self._compared = [self._path(options.devtimer_compare)] if options.devtimer_compare else []
        self._scope = Scope(config)
        if self._save or self._json or options.devtimer_compare or options.devtimer_against:
            self._prepare()

    def _path(self, given: str | None) -> str:
        return os.path.realpath(self._config.invocation_params.dir / given) if given else ""

    def _prepare(self) -> None:
        options = self._config.option
        if getattr(options, "numprocesses", None) or (
            getattr(options, "dist", "no") != "no" and options.tx
        ):
            raise ValueError("benchmarks that run side by side disturb each other; pass -n 0")
        if options.devtimer_compare and options.devtimer_against:
            raise ValueError(f"give {_PREFIX}compare or {_PREFIX}against, and not both")
        if self._json and not (options.devtimer_compare or options.devtimer_against):
            raise ValueError(f"{_PREFIX}json needs {_PREFIX}compare or {_PREFIX}against")
        for text in options.devtimer_threshold:
            self._rules.set_threshold(text)
        if options.devtimer_compare:
            self._baseline = _saved_runs(*map(Measurement.load_all, runs.files_of(self._compared)))
        if self._json and (self._json == self._save or runs.would_read(self._compared, self._json)):
            raise ValueError(f"{_PREFIX}json would land among the measurements; name another file")
        for path in filter(None, (self._save, self._json)):
            _files.check_writable(path)
        self._config.pluginmanager.register(self._scope)

    def bench_for(self, test: pytest.Item) -> Callable[..., Measurement]:
        counts: Counter[str] = Counter()
        marked = _threshold_in(test.get_closest_marker("devtimer"))

        def bench(
            *arguments: Any, name: str | None = None, threshold: Any = None, **options: Any
        ) -> Measurement:
            __tracebackhide__ = True
            full_name = test.nodeid + (f"::{name}" if name else "")
            counts[full_name] += 1
            if counts[full_name] > 1:
                full_name += f"::{counts[full_name]}"
            asked = marked if threshold is None else parse_threshold(threshold)
            token = turns.threshold.set(asked)
            try:
                measured = harness.bench(*arguments, name=full_name, **options)
            finally:
                turns.threshold.reset(token)
            self._measurements[full_name] = measured
            finding = self._judge(measured, asked)
            # A rank that left its test alone would hang the others. The run still fails at its end.
            if finding and self._rules.fails(finding) and ranks.count() == 1:
                pytest.fail(f"{_sentence(finding)}\n{measured}")
            return measured

        return bench

    def _paired_finding(self, name: str) -> GateFinding | None:
        if self._report is None:
            return None
        found = next((each for each in self._report.findings if each.name == name), None)
        if found is None and not self._report.problems:
            reason = "the gate never ran it; its test must take devtimer_bench as an argument"
            found = GateFinding(name, "broken", self._rules.threshold_of(name), reason=reason)
            self._report.findings.append(found)
        return found

    def _judge(self, measured: Measurement, asked: float | None) -> GateFinding | None:
        if self._baseline is None:
            return self._paired_finding(measured.name)
        now = _saved_runs([measured])
        threshold = self._rules.threshold_of(measured.name, asked)
        finding = regression.judge(measured.name, self._baseline, now, threshold)
        self._judged[measured.name] = finding
        return finding

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        options = self._config.option
        if options.devtimer_against and not (options.collectonly or session.testsfailed):
            try:
                self._report = pytest_against.run_gate(self._config, self._rules)
            except (ValueError, OSError) as error:
                raise pytest.UsageError(f"devtimer: {error}") from None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly:
            return
        if self._baseline:
            now = _saved_runs(self._measurements.values())
            lost = [name for name in self._baseline.names if name not in now.names]
            findings = [*self._judged.values(), *map(self._lost, filter(self._scope.expects, lost))]
            self._report = regression.report(self._baseline, now, self._rules, findings)
        if self._report is not None:
            if not self._report.passed and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            if self._json:
                self._report.save(self._json)
        if self._save and self._measurements:  # a run that measured nothing leaves the file alone
            self._write(has_failed=session.exitstatus != pytest.ExitCode.OK)

    def _lost(self, name: str) -> GateFinding:
        threshold = self._rules.threshold_of(name)
        if self._scope.has_failed(name):
            return GateFinding(name, "broken", threshold, reason="its test failed")
        return GateFinding(name, "missing", threshold)

    def _write(self, has_failed: bool) -> None:
        path, earlier = self._save, list[Measurement]()
        is_baseline = (
            runs.would_read(self._compared, path) if self._baseline else os.path.isfile(path)
        )
        if os.path.isfile(path) and os.path.getsize(path):
            try:
                earlier = Measurement.load_all(path)
            except ValueError as error:
                self._notes.append(f"Nothing was kept of what the file held before: {error}.")
        if has_failed and is_baseline:
            path += ".rejected"
            self._notes.append(f"The run failed, so the baseline stays. Its figures are in {path}.")
        kept = {
            each.name: each
            for each in earlier
            if each.name in self._measurements or not self._scope.is_gone(each.name)
        }
        Measurement.save_all((kept | self._measurements).values(), path)

    def handed_over(self) -> bytes:
        found = [results.stored(each) for each in self._measurements.values()]
        return _files.encode(results.KIND, measurements=found)

    def take_over(self, data: bytes) -> None:
        found = results.measurements_in(_files.decode(data, "a worker"), "a worker")
        self._measurements |= {each.name: each for each in found}
        self._notes = [
            "These ran side by side, and disturbed each other. Use -n 0 for real figures."
        ]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from .._render import terminal

        is_paired = self._report is not None and self._report.method == "paired"
        measured = [] if is_paired else list(self._measurements.values())
        blocks = results.blocks(measured) if measured else []
        blocks += [*(self._report.blocks(_PREFIX) if self._report else ()), *self._notes]
        if blocks:
            terminal.show_blocks(blocks, "table", text := io.StringIO())
            terminalreporter.section("devtimer")
            terminalreporter.write(text.getvalue())


def _saved_runs(*each_run: Iterable[Measurement]) -> regression.SavedRuns:
    return regression.SavedRuns(list(map(entries.of_measurements, each_run)))


def _threshold_in(marker: pytest.Mark | None) -> float | None:
    if marker is None:
        return None
    given = [*marker.args, *marker.kwargs.values()]
    if len(given) != 1 or marker.kwargs.keys() - {"threshold"}:
        raise TypeError('write the mark as @pytest.mark.devtimer(threshold="10%")')
    return parse_threshold(given[0])


def _sentence(finding: GateFinding) -> str:
    if not finding.ratio:
        return finding.reason or finding.outcome
    text = f"{finding.ratio:.2f}x the baseline's time (threshold {finding.threshold * 100:g}%)"
    return f"{text}; {finding.reason}" if finding.reason else text
