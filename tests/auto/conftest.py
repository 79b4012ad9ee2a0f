import pytest

import devtimer


@pytest.fixture
def phases(caplog):
    """Automatic phases, with every step timed. An error that the hooks swallow fails the test."""
    from devtimer._auto import following

    following._logged.clear()
    devtimer.configure(budget="off")
    with devtimer.auto(monitor=False) as handle:
        yield handle
    assert not [each.message for each in caplog.get_records("call") if each.name == "devtimer"]
