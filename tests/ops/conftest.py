import pytest

from devtimer.ops import _registry


@pytest.fixture(autouse=True)
def _own_registry_and_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(_registry, "_operators", dict(_registry.operators()))
    monkeypatch.chdir(tmp_path)
