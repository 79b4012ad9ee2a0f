"""How a new Python process under `devtimer run` starts to record, before its program does."""

from __future__ import annotations

import contextlib
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from . import _auto
from ._patches import Patches
from ._process.state import state


def join(modules_before: set[str], first_folders: list[str]) -> None:
    """Python had imported `modules_before`, and searches those folders before its own library."""
    spool = state.saver.spool
    if spool is None:
        return
    spool.pass_on_ancestry()
    if spool.instructions.has_phases:
        _auto.add_hooks_for_good()
    Patches().after_import("multiprocessing.util", _start_in_forked_workers)
    state.lifecycle.start()
    _give_way_to_the_programs_modules(sys.modules.keys() - modules_before, first_folders)
    state.recorder.start_over()  # the run begins here, after devtimer's own start


def _start_in_forked_workers(utilities: Any) -> None:
    """A worker may never open a span, and must still say where it stands if the job stalls."""
    utilities.register_after_fork(Patches, _start_writer)


def _start_writer(_: object) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # it may have run out of threads or files
        state.lifecycle.start_writer()


def _give_way_to_the_programs_modules(imported: set[str], folders: list[str]) -> None:
    """A `queue.py` beside the script must be what the program gets for `import queue`.

    devtimer's modules keep their own references to the standard one.
    """
    script = sys.argv[0]
    if script in ("", "-", "-c", "-m"):
        folder = os.curdir
    else:
        folder = script if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))
    folders = folders if getattr(sys.flags, "safe_path", False) else [folder, *folders]
    known = set(sys.path_importer_cache)
    for package in {name.partition(".")[0] for name in imported} & imported - {"devtimer"}:
        spec = PathFinder.find_spec(package, folders)
        ours = getattr(sys.modules[package], "__file__", None)
        if (
            spec
            and spec.origin
            and ours
            and os.path.realpath(spec.origin) != os.path.realpath(ours)
        ):
            for name in imported:
                if name.partition(".")[0] == package:
                    del sys.modules[name]
    if folder not in known:
        sys.path_importer_cache.pop(folder, None)
