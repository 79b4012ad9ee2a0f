"""Changes to other libraries that can be undone, and that wait until a library is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from ._errors import describe, pass_on_if_from_signal_handler
from ._notices import log_now

_INHERITED = object()


class Patches:
    """It is also an import finder, which finds nothing itself and only learns of imports."""

    def __init__(self) -> None:
        self._undoers: list[Callable[[], object]] = []
        self._awaited: dict[str, Callable[[Any], None]] = {}

    def replace(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        """Wrap an attribute, if this version of the library has it."""
        if not hasattr(owner, name):
            return
        own, wrapper = vars(owner).get(name, _INHERITED), wrap(getattr(owner, name))

        def undo() -> None:
            if vars(owner).get(name) is wrapper:  # otherwise the program has wrapped it in its turn
                delattr(owner, name) if own is _INHERITED else setattr(owner, name, own)

        self._undoers.append(undo)
        setattr(owner, name, wrapper)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undoers.append(action)

    def after_import(self, name: str, action: Callable[[Any], None]) -> None:
        """Call `action` with the module: now, or once the program has imported it."""
        self._awaited[name] = action
        if module := sys.modules.get(name):
            self._act(name, module)
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def undo(self) -> None:
        self._awaited.clear()
        self._leave_if_done()
        while self._undoers:
            self._undoers.pop()()

    def _leave_if_done(self) -> None:
        if not self._awaited and self in sys.meta_path:
            # Another thread may be going through the list, so the list itself is not changed.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _act(self, name: str, module: object) -> None:
        try:
            if action := self._awaited.pop(name, None):
                action(module)
        except Exception as error:
            pass_on_if_from_signal_handler(error)
            log_now("ERROR", f"devtimer cannot add its hooks to this {name}: {describe(error)}")
        self._leave_if_done()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_and_act(module: Any) -> None:
                if module.__name__ == name:
                    vars(loader).pop("exec_module", None)
                execute(module)
                if module.__name__ == name:
                    self._act(name, module)

            loader.exec_module = execute_and_act
        return spec
