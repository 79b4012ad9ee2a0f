"""The `devtimer_bench` fixture and its options.

Every pytest run loads this module, so it imports the rest of devtimer only when that is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .._benchmarking.results import Measurement

_MEASUREMENTS = pytest.StashKey["list[Measurement]"]()
_BASELINE = pytest.StashKey[Any]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devtimer")
    group.addoption("--devtimer-save", metavar="FILE", help="save the measurements")
    group.addoption("--devtimer-compare", metavar="FILE", help="fail tests slower than in FILE")
    group.addoption("--devtimer-threshold", default="5%", help="the slowdown that fails (5%%)")


def pytest_configure(config: pytest.Config) -> None:
    save, baseline = config.getoption("devtimer_save"), config.getoption("devtimer_compare")
    if not (save or baseline):
        return
    from .. import _files
    from .._benchmarking import regression, results

    try:
        if getattr(config.option, "numprocesses", None):
            raise ValueError("benchmarks that run side by side disturb each other; pass -n 0")
        if save:
            _files.check_writable(save)
        if baseline:
            threshold = regression.parse_threshold(config.getoption("devtimer_threshold"))
            old = regression.of_measurements(results.Measurement.load_all(baseline))
            config.stash[_BASELINE] = (old, threshold)
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"devtimer: {error}") from None


@pytest.fixture
def devtimer_bench(request: pytest.FixtureRequest) -> Callable[..., Measurement]:
    """`devtimer.bench`, named after the test, and saved or compared as the options say."""
    from .._benchmarking import harness, regression

    stash, names = request.config.stash, list[str]()

    def bench(*arguments: Any, name: str | None = None, **options: Any) -> Measurement:
        __tracebackhide__ = True
        full_name = request.node.nodeid + (f"::{name}" if name else "")
        names.append(full_name)
        if names.count(full_name) > 1:
            full_name += f"::{names.count(full_name)}"
        measurement = harness.bench(*arguments, name=full_name, **options)
        # A test that is run again replaces its measurement.
        earlier = [each for each in stash.get(_MEASUREMENTS, []) if each.name != full_name]
        stash[_MEASUREMENTS] = [*earlier, measurement]
        if _BASELINE in stash:
            old, threshold = stash[_BASELINE]
            for change in regression.changes(
                old, regression.of_measurements([measurement]), threshold
            ):
                if change.outcome == "slower":
                    pytest.fail(
                        f"{change.new / change.old:.2f}x the baseline's time\n{measurement}"
                    )
        return measurement

    return bench


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    measurements, path = config.stash.get(_MEASUREMENTS, []), config.getoption("devtimer_save")
    if measurements and path:  # a run that measured nothing leaves the old file alone
        measurements[0].save_all(measurements, config.invocation_params.dir / path)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not (measurements := config.stash.get(_MEASUREMENTS, [])):
        return
    import io

    from .._benchmarking import regression, results
    from .._render import terminal

    blocks = results.blocks(measurements)
    if _BASELINE in config.stash:
        old, threshold = config.stash[_BASELINE]
        blocks += regression.blocks(old, regression.of_measurements(measurements), threshold)
    terminal.show_blocks(blocks, "table", text := io.StringIO())
    terminalreporter.section("devtimer")
    terminalreporter.write(text.getvalue())
