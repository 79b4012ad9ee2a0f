import json

import pytest
from support import cli

import devtimer
from devtimer._cli import main
from devtimer._clocks.advice import for_stack
from devtimer.backends._dpctl import intel_cpu_runtime


@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [
        ({}, "healthy"),
        ({"tick": 1e-3}, "healthy"),
        ({"marker_time": 400e-6, "batches": True}, "healthy"),
        ({"loses_idle_time": True}, "loses idle time"),
        ({"rate": 100}, "wrong scale by 100"),
        ({"rate": 1 / 41.67}, "41.6"),
        ({"rate": 1.05}, "wrong scale by 1.05"),
        ({"misread": lambda seconds: -1.78e-3}, "negative"),
        ({"misread": lambda seconds: 0.0}, "zero"),
        ({"can_time": False}, "cannot time"),
        ({"misread": lambda seconds: seconds + 0.03}, "erratic"),
    ],
)
def test_each_fault_is_named(sim, clock, capsys, fault, diagnosis):
    vars(sim).update(fault)
    began = clock.true
    assert main(["doctor", "sim"]) == (diagnosis != "healthy")
    assert clock.true - began < 3
    printed = capsys.readouterr().out
    assert diagnosis in next(line for line in printed.splitlines() if line.startswith("sim:0: "))
    assert all(word in printed for word in ("host ms", "device ms", "rate", "tick", "marker cost"))
    assert bool(devtimer.check("sim")) == (diagnosis == "healthy")


def test_long_runs_ten_one_second_sleeps_and_json_stays_valid(sim, capsys):
    sim.can_time = False
    assert main(["doctor", "sim", "--long", "--json"]) == 1
    findings = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    (check,) = findings["checks"]
    assert [trial["sleep"] for trial in check["trials"]].count(1.0) == 10
    assert (findings["ok"], check["rate"]) == (False, None)


def test_a_runtime_error_is_a_bad_clock_and_the_rest_is_still_tested(sim, capsys):
    sim.misread = lambda _: 1 / 0
    assert main(["doctor", "sim", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert "cannot time: ZeroDivisionError" in printed
    assert "cpu: healthy" in printed


@pytest.mark.parametrize("arguments", [["nonsense"], ["cpu:4"], ["--nonsense"]])
def test_a_wrong_call_exits_2(arguments):
    result = cli("doctor", *arguments)
    assert result.returncode == 2
    assert arguments[0] in result.stderr
    assert "Traceback" not in result.stderr


def test_on_this_machine(sycl):
    result = cli("doctor", "--json")
    findings = json.loads(result.stdout)
    assert (result.returncode, findings["ok"]) == (0, True)
    assert {"cpu", "dpctl:opencl:cpu:0"} <= {check["device"] for check in findings["checks"]}
    assert all(adapter["devices"] or adapter["reason"] for adapter in findings["adapters"])


def test_the_icd_value_that_works_is_printed(sycl):
    result = cli("doctor", "dpctl", env={"OCL_ICD_FILENAMES": None})
    if result.returncode == 0:
        pytest.skip("this machine has a SYCL device of its own")
    assert result.returncode == 2
    assert f"OCL_ICD_FILENAMES={intel_cpu_runtime()}" in result.stderr


@pytest.mark.parametrize(
    ("facts", "advice"),
    [
        ({"torch": "2.1.0", "ipex": "2.1.30+xpu", "driver": "1.3.27642"}, None),
        ({"torch": "2.1.0", "ipex": "2.1.30+xpu", "driver": "1.3.26918"}, "release 803"),
        ({"torch": "2.5.1", "ipex": "2.5.10+xpu"}, "no elapsed_time"),
        ({"torch": "2.6.0", "sycl": "20240703"}, "no elapsed_time"),
        ({"torch": "2.6.0", "sycl": "20250004", "name": "Intel Arc B580"}, "Negative"),
        ({"torch": "2.6.0", "sycl": "20250004", "name": "Intel Arc A770"}, None),
        ({"torch": "2.13.0", "sycl": "20250302", "driver": "1.6.33578+51", "name": "Max"}, None),
    ],
)
def test_known_stacks(facts, advice):
    given = for_stack("torch.xpu", facts)
    assert len(given) == bool(advice)
    assert all(advice in line for line in given)
