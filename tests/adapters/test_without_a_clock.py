"""JAX for real on its asynchronous CPU backend, and torch.mps against a double."""

import statistics
import sys
import time

import pytest
from support import output, python, rows

import devtimer
from devtimer.backends._jax import JaxBackend
from devtimer.backends._torch_mps import TorchMpsBackend
from devtimer.testing import BackendConformance, SimulatedDevice

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def product():
    """Queues a matrix product, and returns its result."""
    import jax

    size = 1500 if jax.default_backend() == "cpu" else 20_000
    x, square = jax.numpy.ones((size, size)), jax.jit(lambda x: x @ x)
    square(x).block_until_ready()
    return lambda: square(x)


@pytest.mark.alone
@pytest.mark.framework
class TestJaxConformance(BackendConformance):
    backend, can_time = JaxBackend, False

    @pytest.fixture(autouse=True)
    def _use(self, product):
        self.product = product

    def launch(self, adapter, stream):
        self.product()


@pytest.mark.alone
@pytest.mark.framework
@pytest.mark.parametrize("keeps_result", [True, False])
def test_a_jax_span_waits_for_its_own_work_alone(product, keeps_result):
    devtimer.warmup("jax")
    shares, kept = [], []
    for _ in range(5):
        began = time.perf_counter()
        kept[:] = [product() for _ in range(3)]
        with devtimer.timed("jax") as span:
            kept.append(product()) if keeps_result else product()
        shares.append(span.elapsed / (time.perf_counter() - began))
        assert all(array.is_ready() for array in kept)
    assert 0.1 < statistics.median(shares) < 0.7
    assert (span.source, span.verdict, span.ready) == ("host", "unverified", True)
    assert "no device clock" in span.reason


@pytest.mark.framework
def test_a_decorator_waits_for_the_value_it_returns(product, monkeypatch):
    devtimer.warmup("jax")
    monkeypatch.setattr(JaxBackend, "drain", lambda self: None)
    result = devtimer.profile(name="f")(lambda x: {"y": [product()], "n": 1})(product())
    assert result["y"][0].is_ready()
    assert rows()["f"]["device"] == "jax:0"
    text = " ".join(str(devtimer.snapshot()).split())
    assert "Host-timed" in text
    assert "Unconfirmed" not in text


@pytest.mark.framework
def test_spans_are_skipped_under_jit():
    import jax

    spans = []

    @jax.jit
    @devtimer.profile(name="traced")
    def function(x):
        with devtimer.timed("jax") as span:
            spans.append(span)
            return x + 1

    assert [function(1.0), function(2.0)] == [2, 3]
    assert [span.verdict for span in spans] == ["skipped"]
    assert rows()["traced"]["skipped"] == 1


@pytest.mark.framework
def test_an_exception_is_not_kept_waiting(product):
    with pytest.raises(KeyError), devtimer.timed("jax") as span:
        raise KeyError(product())
    assert span.verdict == "skipped"


@pytest.mark.framework
def test_jax_in_use_is_the_default_and_each_device_is_found():
    code = """
        import jax, devtimer
        with devtimer.timed(name="a"): pass
        x = jax.device_put(1.0, jax.devices()[1])
        with devtimer.timed(name="b"), devtimer.timed(x, "c"): pass
        print(*(row["device"] for row in devtimer.snapshot().rows()), devtimer.check("jax"))
    """
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert output(python(code, env=env)).startswith("cpu jax:0 jax:1 jax:0: no device clock")


def install_mps(monkeypatch, queue):
    """Put a simulated queue behind torch.mps. As in torch, `record` takes no stream."""
    import torch

    adapter = queue.backend()

    class Event:
        def record(self):
            self.marker = adapter.record(None)

        def query(self):
            return adapter.is_done(self.marker)

        def synchronize(self):
            adapter.wait(self.marker)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "Event", Event)
    monkeypatch.setattr(torch.mps, "synchronize", queue.synchronize)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 4096)
    return torch


@pytest.mark.framework
class TestMpsConformance(BackendConformance):
    backend, can_time = TorchMpsBackend, False

    @pytest.fixture(autouse=True)
    def _use(self, monkeypatch):
        self.queue = SimulatedDevice()
        install_mps(monkeypatch, self.queue)

    def launch(self, adapter, stream):
        self.queue.launch(0.03)


@pytest.mark.framework
def test_an_mps_span_waits_at_both_ends(sim, monkeypatch):
    torch = install_mps(monkeypatch, sim)
    monkeypatch.setattr(sys, "platform", "darwin")
    for device in "mps", torch.device("mps"), None:
        sim.launch(1.0)
        with devtimer.timed(device, "work") as span:
            sim.launch(0.02)
        assert span.elapsed == pytest.approx(0.02, abs=2e-4)
        assert (span.source, span.verdict) == ("host", "unverified")
    assert (rows()["work"]["device"], rows()["work"]["count"]) == ("mps:0", 3)
