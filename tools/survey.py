"""Describe the host, or one adapter's devices, in one line of JSON for qualify.py.

Each adapter is asked in a process of its own, since a broken driver can crash or hang the asker.
"""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import subprocess
import sys

import devtimer
from devtimer._benchmarking.devices import facts_of
from devtimer._process.state import state

PACKAGES = ("torch", "cupy", "jax", "dpctl", "dpnp", "numpy", "array_api_compat", "pytest")


def first_line_of(*command: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(command, text=True, timeout=10, stderr=subprocess.DEVNULL)
        return output.strip().partition("\n")[0]
    return None


def host() -> dict:
    installed = [name for name in PACKAGES if importlib.util.find_spec(name)]
    versions = {
        "devtimer": devtimer.__version__,
        "commit": first_line_of("git", "describe", "--always", "--dirty"),
        "Python": platform.python_version(),
        "system": platform.platform(),
        "cores": os.cpu_count(),
        "NVIDIA driver": first_line_of(
            "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"
        ),
    }
    for name in installed:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # CuPy has many names
            versions[name] = importlib.metadata.version(name)
    registry = state.selector.registry
    return {
        "versions": {name: value for name, value in versions.items() if value},
        "adapters": [
            name for name in [*registry.adapters(), *registry.broken_plugins()] if name != "cpu"
        ],
        "installed": installed,
    }


def adapter(name: str) -> dict:
    registry = state.selector.registry
    if reason := registry.broken_plugins().get(name):
        return {"reason": reason}
    cls = registry.adapters()[name]
    try:
        devices = state.selector.list_devices(name, cls, among_all=True)
    except devtimer.DeviceUnavailableError as error:
        return {"reason": str(error)}

    def kind(device: str) -> str | None:
        return cls.kind_of_device(state.selector.by_text(device).device or 0)

    devices.sort(key=lambda device: kind(device) == "cpu")
    facts = facts_of(devices[0])
    is_simulated = "CUDASIM_KIND" in os.environ or any(
        word in facts.get("name", "").lower() for word in ("cudasim", "simulat", "emulat")
    )
    return {
        "devices": devices,
        "facts": facts,
        "place": "cpu"
        if kind(devices[0]) == "cpu"
        else "simulated"
        if is_simulated
        else "hardware",
        "has_clock": cls.has_clock,
        "has_rich": bool(importlib.util.find_spec("rich")),
    }


if __name__ == "__main__":
    print(f"\n{json.dumps(host() if sys.argv[1] == 'host' else adapter(sys.argv[1]))}", flush=True)
