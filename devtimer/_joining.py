"""How a new Python process under `devtimer run` or the gate starts to record."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from . import _auto
from ._patches import Patches
from ._process.state import state
from ._settings import JOB_GATE_VARIABLE

if TYPE_CHECKING:
    from ._spool import Spool


def join(modules_before: set[str], first_folders: list[str]) -> None:
    """Python had imported `modules_before`, and searches those folders before its own library."""
    spool = state.saver.spool
    if spool is None or spool.instructions.has_phases:
        _auto.add_hooks_for_good()
    if spool is not None:
        spool.pass_on_ancestry()
        _in_forked_workers(_start_writer)
        state.lifecycle.start()
        _follow(spool)
    if os.environ.get(JOB_GATE_VARIABLE):
        _in_forked_workers(_take_turns)
        _take_turns()
    _give_way_to_the_programs_modules(sys.modules.keys() - modules_before, first_folders)
    state.recorder.start_over()  # the run begins here, after devtimer's own start


def _follow(spool: Spool) -> None:
    instructions = spool.instructions
    if instructions.captures_kernels and not os.environ.get(JOB_GATE_VARIABLE):
        from ._capture import Capturer

        Capturer(spool.place_for("trace.json"))
    if instructions.trackers:
        from ._trackers import log_to

        for name in instructions.trackers:
            log_to(name)
    if instructions.steps or instructions.spans:
        from ._named import wrap_named

        wrap_named(instructions.steps, instructions.spans)


def _in_forked_workers(action: Callable[[], None]) -> None:
    def register(utilities: Any) -> None:
        utilities.register_after_fork(Patches, lambda _: action())

    Patches().after_import("multiprocessing.util", register)


def _take_turns() -> None:
    from ._benchmarking.job_turns import JobTurns

    state.log.at_step_end = JobTurns().look


def _start_writer() -> None:
    """A worker may never open a span, and must still say where it stands if the job stalls."""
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
