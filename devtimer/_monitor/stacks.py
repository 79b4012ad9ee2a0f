"""What a thread's Python stack shows that it is doing. No variable's name counts as evidence."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType

from .._analysis.samples import IN_COLLECTIVE
from .._analysis.stalls import Frame, Waiting
from .._frameworks.torch.distributed import may_be_waiting
from .._origin import all_stacks
from . import places
from .callees import names_called_at

_MOST_FRAMES = 64
_DEBUGGERS = {"pdb", "ipdb", "pudb", "debugpy", "pydevd", "_pydevd_bundle"}
_DEBUGGER_PROMPTS = {"interaction", "do_wait_suspend"}
_INTERPRETERS = {"ipykernel", "IPython", "_pyrepl"}
# A thread whose innermost frame is in one of these only waits, even if it wakes now and then.
_WAITING_MODULES = (
    *("threading", "queue", "selectors", "subprocess", "filelock"),
    *(f"multiprocessing.{name}" for name in ("connection", "queues", "synchronize", "popen_fork")),
)
_IDLE_THREADS = {
    *(("concurrent.futures.thread", "_worker"), ("multiprocessing.pool", "worker")),
    *(("multiprocessing.pool", name) for name in ("_handle_tasks", "_handle_results")),
}
_WAITS_FOR_WORKERS = {
    *(("multiprocessing.process", "join"), ("torch.multiprocessing.spawn", "join")),
    *(("subprocess", "wait"), ("subprocess", "communicate"), ("torch.distributed.run", "run")),
    *(("multiprocessing.pool", "wait"), ("multiprocessing.pool", "next")),
    *(("concurrent.futures._base", name) for name in ("result", "wait", "as_completed")),
}
_WAITS_FOR_A_TASK = {("multiprocessing.queues", "get"), ("multiprocessing.connection", "recv")}
_WAITS_FOR_CHILDREN = {"system", "waitpid", "waitid", "wait3", "wait4"}
_SLEEPS = {"sleep", "wait", "acquire", "select", "poll"}
_MPI_CLASSES = ("Intracomm", "Intercomm", "Topocomm", "Request", "Message", "Win", "File")


class Stack:
    """A copy, which keeps no frame alive."""

    def __init__(self, thread: int) -> None:
        self.place = places.place_of(thread)
        self._frames: list[tuple[str, Frame]] = []  # with each one's module, outermost first
        self.is_worker = False
        stacks = all_stacks()
        try:
            frame = stacks.get(thread)
            self._instruction = frame and (frame.f_code, frame.f_lasti, frame.f_lineno)
            self._copy(frame)
        finally:
            stacks.clear()
        self._calls = {(module, frame.function) for module, frame in self._frames}
        self._packages = [module.partition(".")[0] for module, _ in self._frames]
        self.is_the_programs = self._packages[:1] not in ([], ["devtimer"])

    def _copy(self, frame: FrameType | None) -> None:
        while frame is not None:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if (module, code.co_name) == ("multiprocessing.process", "_bootstrap"):
                self.is_worker = True
                break  # a forked worker has its parent's frames below this one
            self._frames.append(
                (module, Frame(code.co_filename, frame.f_lineno or 0, code.co_name))
            )
            frame = frame.f_back
        self._frames.reverse()

    def _native_callees(self) -> set[str]:
        return names_called_at(*self._instruction) if self._instruction else set()

    def is_at_a_prompt(self) -> bool:
        """Whether a debugger, a notebook, an interpreter or `input` is waiting for its user."""
        functions = {function for _, function in self._calls}
        if _DEBUGGERS.intersection(self._packages) and functions & _DEBUGGER_PROMPTS:
            return True
        if _INTERPRETERS.intersection(self._packages) or ("code", "interact") in self._calls:
            at = [frame.function for _, frame in self._frames]
            if not {"run_code", "runcode"} & set(at) or at[-1] == "raw_input":
                return True
        return os.isatty(0) and ("getpass" in self._packages or "input" in self._native_callees())

    def is_in_a_wait(self) -> bool:
        if not self._frames:
            return False
        module, frame = self._frames[-1]
        is_idle_thread = not self.is_worker and (module, frame.function) in _IDLE_THREADS
        return is_idle_thread or not {module, self._packages[-1]}.isdisjoint(_WAITING_MODULES)

    def is_asleep(self) -> bool:
        """A loop that polls is nearly always seen so."""
        return self.is_in_a_wait() or bool(self._native_callees() & _SLEEPS)

    def awaits_a_task(self) -> bool:
        """Whether it is a worker that waits on a queue or a pipe from its parent."""
        return self.is_worker and bool(self._calls & _WAITS_FOR_A_TASK)

    def awaits_workers(self) -> bool:
        return bool(
            self._calls & _WAITS_FOR_WORKERS or self._native_callees() & _WAITS_FOR_CHILDREN
        )

    def waits_for_peers(self) -> Waiting:
        callees = self._native_callees()
        is_in_mpi = not self.is_in_a_wait() and callees & _mpi_methods()
        if is_in_mpi or (self.place and self.place.activity == IN_COLLECTIVE):
            return "yes"
        modules = [module for module, _ in reversed(self._frames)]
        return "maybe" if may_be_waiting(modules, callees) else "no"

    def frames(self) -> tuple[list[Frame], int | None]:
        """The frames, outermost first, and which of them has the program's own line."""
        shown = [f for module, f in self._frames if not module.startswith("devtimer._frameworks")]
        shown = shown[-_MOST_FRAMES:]
        function = self.place and (self.place.file, self.place.function)
        own = [at for at, f in enumerate(shown) if (f.file, f.function) == function]
        return shown, own[-1] if own else None


def _mpi_methods() -> set[str]:
    """mpi4py's methods are native, and so have no frame. Their names are all that shows."""
    mpi = sys.modules.get("mpi4py.MPI")
    classes = filter(None, (getattr(mpi, name, None) for name in _MPI_CLASSES))
    return {name for cls in classes for name in dir(cls)} | ({"Finalize"} if mpi else set())


def others_may_work(thread: int) -> bool:
    """Whether the program has another thread that is not plainly waiting."""
    others = (each.ident for each in threading.enumerate() if each.ident not in (None, thread))
    stacks = (Stack(each or 0) for each in others)
    return any(each.is_the_programs and not each.is_in_a_wait() for each in stacks)
