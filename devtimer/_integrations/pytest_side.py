"""What pytest does differently as one of the two programs of `--devtimer-against`."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

SIDE_VARIABLE = "DEVTIMER_PYTEST_SIDE"  # set in those two programs


class SidePlugin:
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
