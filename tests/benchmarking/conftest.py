import pytest


@pytest.fixture
def launcher(sim, clock):
    """Makes a function that takes the host 20 µs, and then queues a kernel."""

    def make(seconds, stream=None):
        def function():
            clock.advance(20e-6)
            sim.launch(seconds, stream)

        return function

    return make


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
