"""A span that leaves the framework to devtimer times the one at work, or says that it does not."""

import sys
import types

import pytest
from support import caught, output, python, rows
from test_selection import FourMethods, enter

import devtimer


@pytest.fixture
def framework(monkeypatch, clock):
    """Import a framework that has started a device of the kind "gpu", and has a queue there."""

    def add(name, at_work=False, kind="gpu", serves=True):
        use = types.SimpleNamespace(device=0, at_work=at_work)
        attributes = {
            "kinds": (kind,) * serves,
            "modules": (name,),
            "kind_of_device": classmethod(lambda cls, index: kind),
            "initialized_device": classmethod(lambda cls: use.device),
            "is_at_work": classmethod(lambda cls: use.at_work),
            "native_handle": lambda self, stream: id(use),
        }
        devtimer.register_backend(name, type(name, (FourMethods,), attributes))
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        return use

    return add


@pytest.mark.parametrize("spec", ["gpu", None])
def test_the_framework_at_work_comes_before_one_that_was_only_started(framework, spec):
    framework("idle")
    framework("busy", at_work=True)
    with caught(RuntimeWarning) as warnings:
        assert enter(spec) == "busy"
    assert not warnings


@pytest.mark.parametrize("spec", ["gpu", None])
@pytest.mark.parametrize("serves", [True, False])
def test_a_alternative_that_starts_work_late_is_named_once(framework, clock, spec, serves):
    framework("first", at_work=True)
    late = framework("late", serves=serves)
    with caught(RuntimeWarning) as warnings:
        for number in range(1000):
            assert number > 500 or not warnings
            late.at_work = number >= 500
            assert enter(spec) == "first"
            clock.advance(1e-3)
    (warning,) = warnings
    assert "late is in use on another queue" in warning


@pytest.mark.parametrize(("spec", "options"), [("first", {}), ("gpu", {"backend": "first"})])
def test_naming_the_adapter_settles_it(framework, spec, options):
    framework("first")
    framework("other", at_work=True)
    with caught(RuntimeWarning) as warnings:
        assert enter(spec, **options) == "first"
    assert not warnings


@pytest.mark.parametrize("spec", ["gpu", None])
def test_work_on_the_hosts_cores_is_no_alternative(framework, spec):
    framework("first", at_work=True)
    framework("loader", at_work=True, kind="cpu", serves=False)
    with caught(RuntimeWarning) as warnings:
        assert enter(spec) == "first"
    assert not warnings


def test_a_name_that_has_gone_is_announced_once(framework):
    del framework("moved").device
    with caught(RuntimeWarning) as warnings:
        for _ in range(3):
            enter(name="work")
    (warning,) = warnings
    assert "cannot tell whether the program uses moved (AttributeError" in warning
    assert (rows()["work"]["device"], rows()["work"]["unverified"]) == ("cpu", 3)


@pytest.mark.framework
def test_real_jax_is_a_alternative_only_once_it_has_arrays():
    """JAX's CPU backend stands in for a GPU, beside an idle adapter for the same kind of device."""
    code = """
        import time, warnings, jax, devtimer
        from devtimer.testing import SimulatedDevice
        adapter = SimulatedDevice("idle").backend
        adapter.kinds, adapter.modules = ("cores",), ("time",)
        adapter.kind_of_device = classmethod(lambda cls, index: "cpu")
        warnings.showwarning = lambda message, *_: print(message)
        for stage in jax.devices, lambda: jax.numpy.ones(4), bool:
            kept = stage()
            with devtimer.timed("cores"): pass
            print("stage")
    """
    lines = output(python(code, env={"JAX_PLATFORMS": "cpu"})).splitlines()
    assert [line == "stage" for line in lines] == [True, False, True, True]
    assert "jax is in use on another queue" in lines[1]


@pytest.mark.framework
@pytest.mark.parametrize("kind", ["npu", "mtia", "hpu", "musa", "torch.accelerator"])
def test_a_kind_that_torch_lacks_is_refused_with_the_fix(kind):
    import torch

    if torch.accelerator.is_available():
        pytest.skip("this torch has an accelerator")
    with pytest.raises(devtimer.DeviceUnavailableError, match="import the device's extension"):
        enter(kind)
    assert devtimer.devices(kind) == []


@pytest.mark.framework
@pytest.mark.parametrize(("kind", "warnings"), [("mine", 0), ("npu", 1)])
def test_an_extension_without_events_leaves_spans_on_the_host(kind, warnings):
    """Any backend written in Python claims to be in use, so only a known kind earns a warning."""
    code = f"""
        import types, warnings, torch, devtimer
        module = types.ModuleType("torch.{kind}")
        module.is_initialized = module.is_available = lambda: True
        module.device_count, module.current_device = lambda: 1, lambda: 0
        torch.utils.rename_privateuse1_backend("{kind}")
        torch._register_device_module("{kind}", module)
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always", RuntimeWarning)
            for _ in range(3):
                with devtimer.timed(name="work"): pass
        (row,) = devtimer.snapshot().rows()
        print(row["device"], row["count"], len(given))
    """
    assert output(python(code)) == f"cpu 3 {warnings}"
