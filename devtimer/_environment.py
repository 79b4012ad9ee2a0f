"""The machine and the versions, for reports and saved files."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys

from ._version import __version__

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_FIRST_ARGUMENT = next(iter(getattr(sys, "argv", ())), "")  # programs may change the list
_FRAMEWORKS = ("numpy", "torch", "jax", "cupy", "dpnp", "triton")


@functools.cache
def cpu_name() -> str:
    """The model's name on Linux, and elsewhere the architecture."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        for line in file:
            key, _, value = line.decode(errors="replace").partition(":")
            if key.strip() in ("model name", "cpu"):
                return " ".join(value.split())
    return platform.machine()


def environment() -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [f"{name}={os.environ[name]}" for name in _THREAD_VARIABLES if name in os.environ]
    facts = {
        "devtimer": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "host": platform.node(),
        "cpu": cpu_name(),
        "cores": str(cores),
        "threads": ", ".join(limits) or "default",
    }
    with contextlib.suppress(AttributeError, OSError):  # Windows has no load average
        facts["load"] = f"{os.getloadavg()[0]:.2f}"
    return facts


def script_name() -> str:
    """Without its folder, and without any argument, which may be a secret."""
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    if module and module != "__main__":
        return str(module).removesuffix(".__main__")
    return os.path.basename(_FIRST_ARGUMENT)


def benchmark_environment() -> dict[str, str]:
    """With the facts that only a benchmark may ask for, since they start a process."""
    import subprocess

    facts = environment()
    for name in _FRAMEWORKS:
        if version := getattr(sys.modules.get(name), "__version__", None):
            facts[name] = str(version)
    if count_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        facts["torch threads"] = str(count_threads())
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "--short=12", "HEAD"]
        answer = subprocess.run(command, capture_output=True, text=True, check=True)
        facts["commit"] = answer.stdout.strip()
    return facts
