"""Makes a Python process import a project from the checkout that it is meant to test.

`pytest --devtimer-against` copies this file, as sitecustomize.py, into a folder on each side's
PYTHONPATH. It then runs before any other import, in the side's child processes too. It must not
import devtimer, which may itself be the project.

An editable install points at the working tree, so the old side's imports from there are redirected
to the revision's files. At exit, each process writes down any of the project's modules that came
from somewhere else after all.
"""

from __future__ import annotations

import atexit
import json
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class _NamespacePath(list[str]):
    def __repr__(self) -> str:
        """importlib.resources knows a namespace package's path by this text."""
        return f"_NamespacePath({list(self)})"


class Redirector:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._work, self._tree, self._plan = plan["work"], plan["tree"], plan
        self._files = set(plan["files"])
        places = {sys.prefix, sys.base_prefix, site.getusersitepackages(), plan["scratch"]}
        # An environment may lie inside the working tree.
        self._foreign = [p for p in map(os.path.realpath, places) if not _is_in(self._work, p)]

    def moved(self, path: str) -> str | None:
        """Where a path of the working tree is in this side's tree, if that is somewhere else."""
        real = os.path.realpath(path)
        if self._tree == self._work or not _is_in(real, self._work):
            return None
        if any(_is_in(real, folder) for folder in self._foreign):
            return None
        return os.path.normpath(os.path.join(self._tree, os.path.relpath(real, self._work)))

    def in_this_tree(self, folder: str) -> str:
        """A folder that git lacks, such as one of links that pip made, stays where it is."""
        moved = folder and self.moved(folder)
        return moved if moved and os.path.exists(moved) else folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.origin is None and spec.submodule_search_locations:
            folders = list(spec.submodule_search_locations)  # of a namespace package
            if any(map(self.moved, folders)):
                spec.submodule_search_locations = _NamespacePath(map(self.in_this_tree, folders))
        if spec is None or not (spec.has_location and (moved := self.moved(str(spec.origin)))):
            return spec
        folder, file = os.path.split(moved)
        if file == "__init__.py" and os.path.exists(moved):  # its folder may have another name
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, moved)
        folder = os.path.dirname(folder) if file.startswith("__init__.") else folder
        if found := PathFinder.find_spec(name, [folder]):
            return found
        raise ModuleNotFoundError(
            f"No module named {name!r} in the git revision. If it has to be built, build both "
            "checkouts and use `devtimer compare --run`",
            name=name,
        )

    def _is_stray(self, name: str, file: str) -> bool:
        real = os.path.realpath(file)
        if self.moved(real):
            return True
        is_the_projects = name.partition(".")[0] in self._plan["names"] or real in self._files
        is_installed = any(_is_in(real, p) for p in self._foreign if p != self._plan["scratch"])
        return is_the_projects and (is_installed or not _is_in(real, self._tree))

    def write_strays(self) -> None:
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if type(module) is type(sys) else None
            if isinstance(file, str) and os.path.isabs(file) and self._is_stray(name, file):
                with open(self._plan["strays"], "a", encoding="utf-8") as strays:
                    print(json.dumps([name, file]), file=strays)
                return


def _install() -> None:
    here = os.path.dirname(__file__)
    with open(os.path.join(here, "plan.json"), encoding="utf-8") as file:
        redirector = Redirector(json.load(file))
    sys.path[:] = map(redirector.in_this_tree, sys.path)
    sys.meta_path.insert(0, redirector)
    atexit.register(redirector.write_strays)
    hidden = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if hidden and hidden.loader:  # the installation's own
        from importlib.util import module_from_spec

        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install()
