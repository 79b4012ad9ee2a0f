"""The `devtimer_bench` fixture and its options.

Every pytest run loads this module, so it imports the rest of devtimer only when that is needed.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

from .pytest_side import SIDE_VARIABLE, SidePlugin

if TYPE_CHECKING:
    from .._benchmarking.results import Measurement
    from .pytest_session import Benchmarks

_NAME = "devtimer-benchmarks"


def _not_empty(text: str) -> str:
    """An unset variable of the shell must not turn a gate off."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty; give it a value, or leave the option out")
    return text


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("devtimer").addoption
    add("--devtimer-save", type=_not_empty, metavar="FILE", help="save the measurements")
    add(
        "--devtimer-compare",
        type=_not_empty,
        metavar="FILE",
        help="fail tests slower than in FILE, or than in a folder of saved runs",
    )
    add(
        "--devtimer-against",
        type=_not_empty,
        metavar="REF",
        help="fail tests slower than at this git revision",
    )
    add(
        "--devtimer-threshold",
        action="append",
        default=[],
        metavar="[NAME=]SHARE",
        help="the slowdown that fails (5%%); with NAME, such as '*conv*', for some only",
    )
    add("--devtimer-allow-missing", action="store_true", help="pass although benchmarks have gone")
    add("--devtimer-strict", action="store_true", help="fail also on an unconfirmed slowdown")
    add(
        "--devtimer-timeout",
        type=float,
        metavar="SECONDS",
        help="this long with no sample is a hang (300)",
    )
    add(
        "--devtimer-json",
        type=_not_empty,
        metavar="FILE",
        help="write the result of the comparison",
    )


def _benchmarks(config: pytest.Config) -> Benchmarks:
    from .pytest_session import Benchmarks

    if (plugin := config.pluginmanager.get_plugin(_NAME)) is None:
        config.pluginmanager.register(plugin := Benchmarks(config), _NAME)
    assert isinstance(plugin, Benchmarks)
    return plugin


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "devtimer(threshold): the slowdown that fails this test")
    if os.environ.pop(SIDE_VARIABLE, None):  # a pytest that a test starts is not a side
        config.pluginmanager.register(SidePlugin(config))
    elif any(config.getoption(f"devtimer_{key}") for key in ("save", "compare", "against", "json")):
        try:
            _benchmarks(config)
        except (ValueError, OSError) as error:
            raise pytest.UsageError(f"devtimer: {error}") from None


@pytest.fixture
def devtimer_bench(request: pytest.FixtureRequest) -> Callable[..., Measurement]:
    """`devtimer.bench`, named after the test, and saved or compared as the options say."""
    return _benchmarks(request.config).bench_for(request.node)


@pytest.hookimpl(hookwrapper=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, Any, None]:
    """A worker of pytest-xdist hands its measurements over, since it has no terminal."""
    plugin = session.config.pluginmanager.get_plugin(_NAME)
    if plugin is not None and hasattr(session.config, "workeroutput"):
        session.config.workeroutput[_NAME] = plugin.handed_over()
    yield


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer() -> bool | None:
    """Under a paired gate, which has its own time-out, pytest-timeout would count both sides."""
    return True if os.environ.get("DEVTIMER_TURNS") else None


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    if data := getattr(node, "workeroutput", {}).get(_NAME):
        _benchmarks(node.config).take_over(data)
