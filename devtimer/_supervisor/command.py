"""What `devtimer run` starts, and the environment that makes every Python process in it record."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "_startup")
_PYTHON_ENDINGS = (".py", ".pyw", ".pyc", ".pyz", ".zip")
_IGNORE_THE_STARTUP = ("-I", "-E", "-S")


def command_for(argv: list[str], is_module: bool) -> list[str]:
    if not argv:
        raise ValueError("name a script or a command to run, or a module with -m")
    if is_module or _is_for_python(argv[0]):
        return [sys.executable, *_own_options(), *(["-m"] if is_module else []), *argv]
    name = os.path.abspath(argv[0]) if os.path.isfile(argv[0]) else argv[0]
    if shutil.which(argv[0]):
        return argv
    if shutil.which(name):
        return [name, *argv[1:]]
    if os.path.isfile(name):
        raise ValueError(f"{argv[0]!r} is not executable; put its shell or interpreter before it")
    raise ValueError(f"cannot run {argv[0]!r}: no such file or command. For a module, use -m")


def _is_for_python(name: str) -> bool:
    if os.path.isdir(name):
        return os.path.isfile(os.path.join(name, "__main__.py"))
    if name.endswith(_PYTHON_ENDINGS) or not os.path.isfile(name):
        return os.path.exists(name)
    with open(name, "rb") as file:
        head = file.read(256)
    if head.startswith(b"#!"):
        return b"python" in head.partition(b"\n")[0]
    return not (b"\0" in head or name.endswith((".sh", ".bat", ".cmd")))


def _own_options() -> list[str]:
    """In `python -u -O -m devtimer run train.py`, they are meant for the program."""
    options: list[str] = vars(subprocess)["_args_from_interpreter_flags"]()
    if getattr(sys.__stderr__, "write_through", False) and "PYTHONUNBUFFERED" not in os.environ:
        options.append("-u")
    return [each for each in options if each not in _IGNORE_THE_STARTUP]


def recording_environment(variables: dict[str, str]) -> dict[str, str]:
    search = os.pathsep.join(filter(None, (_STARTUP, os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, **variables, "PYTHONPATH": search}
    environment.pop("DEVTIMER_OUTPUT", None)  # the job's processes would count their spans twice
    return environment
