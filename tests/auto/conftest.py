import pytest

import devtimer


@pytest.fixture
def phases(caplog):
    """Automatic phases. An error that the hooks swallow fails the test."""
    from devtimer._frameworks.torch import following

    following.logged_errors.clear()
    with devtimer.auto(monitor=False) as handle:
        yield handle
    assert not [each.message for each in caplog.get_records("call") if each.name == "devtimer"]
