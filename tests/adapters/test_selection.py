"""Which adapter and device a span gets, and what it is told when there is none."""

import sys
import time
import types

import pytest
from support import ROOT, caught, output, python, rows

import devtimer
from devtimer.backends import _registry


class FourMethods(devtimer.Backend):
    def record(self, stream):
        return time.perf_counter()

    def is_done(self, marker):
        return True

    def wait(self, marker):
        pass

    def elapsed(self, start, end):
        return end - start


def enter(*arguments, **options):
    with devtimer.timed(*arguments, **options) as span:
        pass
    return span._lane.device.name if hasattr(span, "_lane") else "cpu"


@pytest.fixture
def frameworks(monkeypatch, clock):
    """Register the adapters "one" and "two" for the kind "npu". Return a way to import them."""
    handles = {"one": 0, "two": 0}
    for name in handles:
        attributes = {
            "kinds": ("npu",),
            "modules": (name,),
            "device_count": classmethod(lambda cls: 2),
            "initialized_device": classmethod(lambda cls: 1),
            "native_handle": lambda self, stream: handles[self.modules[0]],
        }
        devtimer.register_backend(name, type(name, (FourMethods,), attributes))

    def import_framework(name, handle=0):
        handles[name] = handle
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))

    return import_framework


def test_four_methods_are_enough(clock):
    devtimer.register_backend("Mine", FourMethods)
    with devtimer.timed("mine", drain=True, stream=[]) as span:
        clock.advance(0.01)
    assert str(span).endswith("10.0 ms on mine:0 (ok)")
    assert devtimer.devices("mine") == ["mine:0"]
    assert devtimer.check("mine")


def test_an_imported_framework_comes_first_unless_backend_says_otherwise(frameworks):
    assert enter("npu") == "one"
    frameworks("two")
    assert enter("npu") == enter(" NPU:1 ") == "two"
    assert enter("npu", backend="one") == "one"
    assert devtimer.devices("npu") == ["npu:0", "npu:1"]


@pytest.mark.parametrize(("handle", "expected"), [(0, 0), (7, 1)])
def test_two_frameworks_on_different_queues_warn_once(frameworks, handle, expected):
    frameworks("one")
    frameworks("two", handle)
    with caught(RuntimeWarning) as warnings:
        enter("npu")
        enter("npu")
    assert len(warnings) == expected
    assert all("backend='two'" in warning for warning in warnings)


def test_no_device_means_the_initialised_accelerator(frameworks):
    enter(name="before")
    frameworks("two")
    enter(name="after")
    assert [row["device"] for row in rows().values()] == ["cpu", "npu:1"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["forward"], {}, "write name='forward'"),
        (["cdua"], {}, "Did you mean 'cuda'"),
        ([""], {}, "unknown device"),
        (["npu:2"], {}, "use an index from 0 to 1"),
        (["npu:-1"], {}, "has no device '-1'"),
        (["cpu:1"], {}, "use index 0"),
        (["cpu"], {"backend": "tow"}, "Did you mean 'two'"),
        (["xpu"], {"backend": "one"}, "has no device 'xpu'"),
        ([3], {}, "no adapter recognises a int"),
    ],
)
def test_a_wrong_device_is_refused_with_the_fix(frameworks, arguments, options, message):
    with pytest.raises(devtimer.DeviceUnavailableError, match=message):
        enter(*arguments, **options)
    assert not rows()


def test_a_missing_device_gives_each_adapters_reason():
    result = python("""
        import sys, devtimer
        sys.modules.update(torch=None, cupy=None)
        assert devtimer.devices("cuda") == []
        with devtimer.timed("cuda"): pass
    """)
    assert "DeviceUnavailableError: device 'cuda' is unavailable" in result.stderr
    assert "torch.cuda: torch is not installed; pip install torch" in result.stderr
    assert "cupy: cupy is not installed; pip install" in result.stderr


@pytest.mark.framework
def test_host_objects_mean_the_host():
    import torch

    for thing in torch.ones(1), torch.device("cpu"), torch.ones(1).numpy():
        enter(thing, "x")
    assert (rows()["x"]["device"], rows()["x"]["count"]) == ("cpu", 3)


def test_registering_checks_its_arguments():
    devtimer.register_backend("mine", FourMethods)
    other = type("Other", (FourMethods,), {})
    with pytest.raises(ValueError, match="replace=True"):
        devtimer.register_backend("mine", other)
    with pytest.raises(TypeError, match="pass the class itself"):
        devtimer.register_backend("new", FourMethods())
    with pytest.raises(TypeError, match="elapsed, is_done, record, wait"):
        devtimer.register_backend("new", devtimer.Backend)
    with pytest.raises(ValueError, match="without a colon"):
        devtimer.register_backend("a:b", FourMethods)
    enter("mine")
    devtimer.register_backend("mine", other, replace=True)
    with devtimer.timed("mine") as span:
        pass
    assert type(span._lane.backend) is other


@pytest.mark.parametrize("source", ["raise OSError('no libfoo')", "exit(3)", "Adapter = 1", "("])
def test_a_broken_plugin_is_a_reason_and_never_a_crash(tmp_path, source):
    (tmp_path / "brokenplugin.py").write_text(source)
    (metadata := tmp_path / "broken-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[devtimer.backends]\nfoo = brokenplugin:Adapter")
    code = """
        import devtimer
        with devtimer.timed(): pass
        try: devtimer.warmup("foo")
        except devtimer.DeviceUnavailableError as error: print(error)
    """
    assert "the plugin brokenplugin:Adapter failed to load" in output(python(code, path=[tmp_path]))


def test_the_built_in_adapters_are_the_declared_entry_points():
    section = (ROOT / "pyproject.toml").read_text().split('"devtimer.backends"]\n')[1]
    lines = section.split("\n\n")[0].replace('"', "").splitlines()
    assert dict(line.split(" = ") for line in lines) == _registry.BUILT_IN


def test_a_framework_that_is_being_listed_again_gives_no_warning(sim, recwarn):
    """Python takes a module out of `sys.modules` for a moment, at the end of its import."""

    def look(cls):
        raise KeyError("json")

    sim.backend.modules, sim.backend.initialized_device = ("json",), classmethod(look)
    with devtimer.timed():
        pass
    assert not recwarn.list
