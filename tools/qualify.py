"""Qualify devtimer on this machine's devices, and write one Markdown report.

    python tools/qualify.py [--output FILE] [--seconds S]

It installs nothing and needs no network. Each step runs in a process of its own, so a crash or a
hang costs only that step. The exit status is 1 if a step failed or ran out of time, and 2 if there
is no device.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = sys.executable
MOST_CHARACTERS = 60_000  # a GitHub issue takes 65,536
PYTEST = ("-m", "pytest", "-q", "-rfE", "--tb=short", "-p", "no:cacheprovider")
CHECK = (
    "import devtimer, sys; check = devtimer.check(sys.argv[1], long=True); "
    "print(check, *(f'slept {t.sleep * 1e3:g} ms: host {t.host * 1e3:.3f} ms, '"
    "f'device {t.device * 1e3:.3f} ms, ok: {t.ok}' for t in check.trials), "
    "f'rate {check.rate:.5g}, tick {check.tick:.3g} s, marker cost {check.marker_cost:.3g} s', "
    "f'markers wait for long work: {check.markers_wait}', *check.advice, sep='\\n'); "
    "sys.exit(not check)"
)
TESTS = {
    "torch.cuda": ("-m", "cuda", "tests/adapters", "tests/manual"),
    "cupy": ("-m", "cuda", "tests/adapters", "tests/manual"),
    "torch.xpu": ("-m", "xpu", "tests/adapters"),
    "dpctl": ("tests/adapters/test_dpctl.py",),
    "jax": ("-k", "not mps", "tests/adapters/test_without_a_clock.py"),
}
OVERHEAD = {"torch.cuda": "cuda_span", "cupy": "cuda_span", "dpctl": "sycl"}
OPERATORS = {"torch.cuda": "torch", "torch.xpu": "torch", "cupy": "cupy", "dpctl": "dpnp"}
PLACES = {
    "simulated": "**A simulated runtime. Nothing here ran on a GPU, and no figure is a GPU's.**",
    "cpu": "A CPU device, and not a GPU",
    "hardware": "Hardware",
}


@dataclass
class Step:
    title: str
    arguments: tuple[str, ...]
    usual: float  # seconds on a GPU machine
    needs: tuple[str, ...] = ()
    result: str = "not run"
    seconds: float = 0.0
    output: str = ""


def run(arguments: tuple[str, ...], limit: float) -> tuple[int | None, str]:
    """Python's exit status and output. The status is None if it ran out of time."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("DEVTIMER_")}
    search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment |= {"PYTHONPATH": search, "PYTHONUNBUFFERED": "1", "COLUMNS": "120"}
    environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if (cpu_runtime := Path(sys.prefix, "lib", "libintelocl.so")).exists():
        environment.setdefault("OCL_ICD_FILENAMES", str(cpu_runtime))
    with tempfile.TemporaryFile() as log:  # a pipe would stay open in a child that hangs
        process = subprocess.Popen(
            (PYTHON, *arguments),
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(limit)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
        log.seek(0)
        return status, log.read().decode(errors="replace")


def ask(question: str, limit: float) -> dict:
    status, output = run(("tools/survey.py", question), limit)
    answers = [line for line in output.splitlines() if line.startswith("{")]
    if answers:
        return json.loads(answers[-1])
    ending = "ran out of time" if status is None else f"ended with status {status}"
    return {"crashed": f"looking for its devices {ending}: {output[-500:]}"}


def plan(devices: dict[str, dict]) -> list[Step]:
    """The steps for each adapter's first device, those that say most about its clock first."""
    steps = []
    for name, found in devices.items():
        doctor = ("-m", "devtimer", "doctor", "--long") if found["has_rich"] else ("-c", CHECK)
        steps.append(Step(f"doctor --long, {name}", (*doctor, found["devices"][0]), 18))
    for tests in dict.fromkeys(TESTS[name] for name in devices if name in TESTS):
        names = [name for name in devices if TESTS.get(name) == tests]
        usual = 15 if names == ["jax"] else 85 * len(names)
        steps.append(Step(f"Tests, {' and '.join(names)}", (*PYTEST, *tests), usual, ("pytest",)))
    for name, found in devices.items():
        if found["has_clock"]:
            soak = ("benchmarks/soak.py", "short", found["devices"][0])
            steps.append(Step(f"Soak for false alarms, {name}", soak, 18))
            monitor = ("benchmarks/monitor.py", "short", found["devices"][0])
            steps.append(Step(f"Monitor, {name}", monitor, 12))
        if found["has_clock"] and name in OPERATORS:
            launch = ("benchmarks/launch.py", name, found["devices"][0])
            steps.append(Step(f"Hidden launch, {name}", launch, 12))
    for name in [name for name in devices if name in ("torch.cuda", "cupy")]:
        steps.append(Step(f"Which calls block, {name}", ("tools/blocking_calls.py", name), 12))
    if "torch.cuda" in devices:
        steps.append(Step("devtimer run, torch.cuda", ("tools/known_loops.py",), 80))
        steps.append(Step("Monitor's lines, torch.cuda", ("benchmarks/monitor.py", "lines"), 25))
    for name in [name for name in devices if name in ("torch.cuda", "torch.xpu")]:
        capture = ("tools/known_kernels.py", name.removeprefix("torch."))
        steps.append(Step(f"devtimer run --kernels, {name}", capture, 15))
    for case in dict.fromkeys(OVERHEAD[name] for name in devices if name in OVERHEAD):
        names = [name for name in devices if OVERHEAD.get(name) == case]
        overhead = ("benchmarks/overhead.py", "--seconds", "1.5", case)
        steps.append(
            Step(f"Overhead, {' and '.join(names)}", overhead, 35 if case == "sycl" else 20)
        )
    for name, found in devices.items():
        if name in OPERATORS:
            device = found["devices"][0].removeprefix("torch.").replace("cupy:", "cuda:")
            operators = ("benchmarks/operators.py", "--once", device, OPERATORS[name])
            needs = ("numpy", *["dpnp"] * (name == "dpctl"))
            usual = 150 if name == "cupy" else 35  # CuPy compiles each kernel at its first use
            steps.append(Step(f"Operators, {name}", operators, usual, needs))
    return steps


def perform(step: Step, limit: float, installed: dict[str, str]) -> None:
    if missing := [name for name in step.needs if name not in installed]:
        step.result = f"not run: install {' and '.join(missing)}"
        return
    began, step.result = time.monotonic(), "interrupted"
    try:
        status, step.output = run(step.arguments, limit)
    finally:
        step.seconds = time.monotonic() - began
    missed = len(re.findall(r"^MISSED", step.output, re.MULTILINE))
    reached_its_end = status == 1 and "Traceback" not in step.output
    if status is None:
        step.result = "RAN OUT OF TIME"
    elif missed and reached_its_end and step.title.startswith("Overhead"):
        step.result = f"ran; {missed} of its speed targets missed"
    else:
        step.result = "passed" if status == 0 else f"FAILED with status {status}"
    if counts := re.search(r"^(\d+ (passed|failed).*) in [\d.]+s", step.output, re.MULTILINE):
        step.result += f" ({counts[1]})"


def cell(text: object) -> str:
    """Text that stays text in a table."""
    return re.sub(r"([\\`*_<>|\[\]&])", r"\\\1", " ".join(anonymous(str(text)).split()))


def anonymous(text: str) -> str:
    for folder, name in (ROOT, "."), (Path(sys.prefix), "PREFIX"), (Path.home(), "~"):
        text = text.replace(f"{folder}{os.sep}", f"{name}{os.sep}") if folder.name else text
    return text


def listing(text: str, most: int) -> str:
    text = re.sub(r"\x1b\[[\d;]*m|[\0-\x08\x0b-\x1f]", "", anonymous(text)).strip()
    if len(text) > most:
        text = f"{text[: most // 2]}\n[{len(text) - most} characters cut]\n{text[-(most // 2) :]}"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def report(host: dict, adapters: dict[str, dict], steps: list[Step], seconds: float) -> str:
    lines = ["# devtimer qualification", ""]
    if any(found.get("place") == "simulated" for found in adapters.values()):
        lines += [PLACES["simulated"], ""]
    elif not any(found.get("place") == "hardware" for found in adapters.values()):
        lines += ["**No GPU was found, so nothing here ran on one.**", ""]
    lines += [cell(", ".join(f"{key} {value}" for key, value in host["versions"].items())), ""]
    lines += ["| Adapter | First device | Runs on | Details |", "|---|---|---|---|"]
    for name, found in adapters.items():
        if devices := found.get("devices"):
            facts = ", ".join(f"{key} {value}" for key, value in found["facts"].items())
            where = (
                "A simulated runtime" if found["place"] == "simulated" else PLACES[found["place"]]
            )
            row = (name, f"{devices[0]} (of {len(devices)})", where, facts)
        else:
            row = (name, "none", "", found.get("reason") or f"FAILED: {found['crashed']}")
        lines.append(f"| {' | '.join(map(cell, row))} |")
    lines += ["", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {cell(s.title)} | {cell(s.result)} | {s.seconds:.0f} |" for s in steps]
    lines += ["", f"The run took {seconds:.0f} s."]
    spoken = sorted((step for step in steps if step.output), key=lambda step: len(step.output))
    room, listings = MOST_CHARACTERS - len("\n".join(lines)) - 100 * len(spoken), {}
    for done, step in enumerate(spoken):  # short outputs leave their room to the long ones
        listings[step.title] = listing(step.output, room // (len(spoken) - done))
        room -= len(listings[step.title])
    for step in steps:
        if step.output:
            lines += ["", f"## {step.title}", "", listings[step.title]]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("qualification.md"), metavar="FILE")
    parser.add_argument("--seconds", type=float, default=900, help="the time limit (900)")
    options, began = parser.parse_args(), time.monotonic()
    try:
        options.output.touch()
    except OSError as error:
        parser.error(f"cannot write the report ({error}); choose another file")
    host = {"versions": {}, "adapters": [], "installed": []} | ask("host", 30)
    adapters = {name: ask(name, 40) for name in host["adapters"]}
    if "crashed" in host:
        adapters["devtimer"] = host
    steps = plan({name: found for name, found in adapters.items() if found.get("devices")})
    try:
        for number, step in enumerate(steps):
            left = options.seconds - (time.monotonic() - began)
            later = sum(each.usual for each in steps[number + 1 :])
            # A step may overrun, while it leaves the later ones over half of their usual time.
            limit = max(left * step.usual / (step.usual + later), left - 0.6 * later)
            print(f"{step.title}: ", end="", flush=True)
            try:
                perform(step, min(limit, 5 * step.usual), host["installed"])
            finally:
                print(step.result, flush=True)
    finally:
        text = report(host, adapters, steps, time.monotonic() - began)
        options.output.write_text(text, encoding="utf-8")
        print(f"The report is in {options.output}.")
    if any("crashed" in found for found in adapters.values()):
        return 1
    if not steps:
        print(f"{PYTHON} has no device. Run `make qualify PYTHON=...` with a Python that has one.")
        return 2
    return int(any(step.result.startswith(("FAILED", "RAN OUT")) for step in steps))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the report is written
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
