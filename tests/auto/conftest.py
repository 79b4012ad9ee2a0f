import pytest

import devtimer
from devtimer._frameworks import errors


@pytest.fixture
def phases(caplog):
    """Automatic phases. An error that the hooks swallow fails the test."""
    errors.logged_errors.clear()
    with devtimer.auto(monitor=False) as handle:
        yield handle
    assert not [each.message for each in caplog.get_records("call") if each.name == "devtimer"]
