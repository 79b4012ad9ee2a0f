"""Code that names an accelerator can be run on another device."""

import pytest
from support import output, python, rows

import devtimer


@pytest.mark.parametrize("named", ["xpu", "xpu:3", " XPU "])
@pytest.mark.parametrize("backend", [None, "torch"])
def test_a_span_times_the_other_device_and_says_which(sim, named, backend):
    devtimer.configure(redirect="cuda=cpu, XPU = sim,")
    for _ in range(3):
        with devtimer.timed(named, "work", backend=backend) as span:
            sim.launch(0.25)
    assert (span.elapsed, span.source) == (pytest.approx(0.25, rel=0.01), "device")
    assert (rows()["work"]["device"], rows()["work"]["count"]) == ("sim:0", 3)


def test_decorators_benchmarks_and_checks_follow_it(sim):
    devtimer.configure(redirect="xpu=sim")
    devtimer.warmup("xpu")
    devtimer.profile("xpu", "work")(sim.launch)(0.1)
    assert rows()["work"]["device"] == devtimer.check("xpu").device == "sim:0"
    assert devtimer.bench(lambda: sim.launch(0.1), "xpu", runs=3).device == "sim:0"


def test_a_change_takes_effect_at_the_next_span(sim):
    for target in "sim", "cpu":
        devtimer.configure(redirect=f"xpu={target}")
        with devtimer.timed("xpu", target):
            pass
    assert [row["device"] for row in rows().values()] == ["sim:0", "cpu"]
    devtimer.configure(redirect="off")
    with pytest.raises(devtimer.DeviceUnavailableError), devtimer.timed("xpu:99"):
        pass


def test_a_device_that_exists_is_timed_itself(sim):
    devtimer.configure(redirect="sim=cpu")
    with devtimer.timed("sim") as span:
        sim.launch(0.2)
    assert (span.elapsed, span.source) == (pytest.approx(0.2, rel=0.01), "device")
    assert devtimer.check("sim").device == "sim:0"


@pytest.mark.parametrize("device", ["sim:7", "cpu:3"])
def test_a_wrong_number_is_refused_without_advice_to_redirect(sim, device):
    devtimer.configure(redirect="sim=cpu")
    with pytest.raises(devtimer.DeviceUnavailableError) as caught, devtimer.timed(device):
        pass
    assert "REDIRECT" not in str(caught.value)


def test_a_named_adapters_own_cause_is_kept(sim):
    with pytest.raises(devtimer.DeviceUnavailableError, match="'gpu:9' is unavailable:\n  sim: "):
        devtimer.timed("gpu:9", backend="sim").__enter__()


def test_a_mistyped_target_is_traced_to_the_setting():
    devtimer.configure(redirect="xpu=cpuu")
    with pytest.raises(devtimer.DeviceUnavailableError, match="REDIRECT, has 'cpuu' as a target"):
        devtimer.warmup("xpu")


def test_the_list_of_devices_stays_the_machines_own(sim):
    before = devtimer.devices("cuda")
    devtimer.configure(redirect="cuda=sim")
    assert devtimer.devices("cuda") == before


@pytest.mark.parametrize(
    "value",
    [
        "'xpu=cpu'",
        "*=cpu",
        "cpu",
        "xpu=",
        "=cpu",
        "xpu:1=cpu",
        "cpu=xpu",
        "xpu=cpu,xpu=jax",
        "xpu=cpu cuda=cpu",
    ],
)
def test_a_value_that_is_unclear_is_refused(value):
    with pytest.raises(ValueError, match="as in xpu=dpctl,cuda=cpu"):
        devtimer.configure(redirect=value)


def test_the_error_for_a_missing_device_gives_a_setting_that_works():
    code = "import devtimer\nwith devtimer.timed('mps:7') as t: pass\nprint(t)"
    assert "DEVTIMER_REDIRECT=mps=cpu" in python(code).stderr
    assert output(python(code, env={"DEVTIMER_REDIRECT": "mps=cpu"})).endswith("on cpu (ok)")
    assert "DEVTIMER_REDIRECT='mps:cpu' is not valid" in (
        python(code, env={"DEVTIMER_REDIRECT": "mps:cpu"}).stderr
    )
