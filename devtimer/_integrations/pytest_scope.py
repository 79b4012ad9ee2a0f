"""Which of a baseline's benchmarks this pytest run was meant to measure.

A benchmark's name begins with its test's id. One that was not measured is no fault if the command
line left its test out. It is a fault if the test was skipped, failed, or no longer exists.
"""

from __future__ import annotations

import os
from fnmatch import fnmatch
from pathlib import Path

import pytest


class Scope:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._files: dict[str, bool] = {}  # those that pytest read, and whether that succeeded
        self._collected: set[str] = set()
        self._outcomes: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if "::" not in report.nodeid:
            self._files[report.nodeid] = report.passed

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(item.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._outcomes.get(report.nodeid, "passed") == "passed":
            is_xfail = report.skipped and hasattr(report, "wasxfail")
            self._outcomes[report.nodeid] = "failed" if is_xfail else report.outcome

    def _test_of(self, name: str) -> str | None:
        while name and name not in self._collected:
            name = name.rpartition("::")[0]
        return name or None

    def _is_whole_file_asked_for(self, file: str) -> bool:
        if getattr(self._config.option, "lf", False):
            return False
        path = Path(os.path.normpath(self._config.rootpath / file))
        options, start = self._config.option, self._config.invocation_params.dir

        def is_under(places: list[str] | None) -> bool:
            return any(path.is_relative_to(os.path.normpath(start / p)) for p in places or ())

        globs = (str(start / pattern) for pattern in options.ignore_glob or ())
        is_ignored = any(
            fnmatch(str(each), glob) for glob in globs for each in (path, *path.parents)
        )
        return is_under(self._config.args) and not (is_ignored or is_under(options.ignore))

    def has_failed(self, name: str) -> bool:
        return self._outcomes.get(self._test_of(name) or "") == "failed"

    def is_gone(self, name: str) -> bool:
        """Whether the suite no longer has this benchmark."""
        if test := self._test_of(name):
            return self._outcomes.get(test) == "passed"
        file, is_a_tests, _ = name.partition("::")
        is_read = self._files.get(file, not (self._config.rootpath / file).exists())
        return bool(is_a_tests) and is_read and self._is_whole_file_asked_for(file)

    def expects(self, name: str) -> bool:
        file, is_a_tests, _ = name.partition("::")
        # A conftest.py can skip a whole folder, and pytest then says nothing of its files.
        is_unread = is_a_tests and file not in self._files and self._is_whole_file_asked_for(file)
        is_skipped_file = bool(is_unread) or self._files.get(file) is False
        return is_skipped_file or self._test_of(name) in self._outcomes or self.is_gone(name)
