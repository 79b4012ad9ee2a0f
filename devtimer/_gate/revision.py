"""The files of a git revision beside the working tree, and a program that runs in each."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from . import sitecustomize_source
from .side import BoundCall

_PROJECT_FILES = ("pyproject.toml", "setup.py")
_SOURCE_FOLDERS = (".", "src", "lib", "python")
_GENERATED = ("_version.py", "version.py", "__version__.py")  # by build tools


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    environment = dict(os.environ) | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise ValueError("a revision can be checked out only with git; install it") from None
    if done.returncode:
        raise ValueError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).rstrip("\n")


def _check_out(repository: Path, commit: str, target: Path, index: Path) -> None:
    """The repository is left untouched. `git archive` would leave out submodules and more."""
    _git(repository, "read-tree", "--no-sparse-checkout", commit, index=index)
    _git(repository, "checkout-index", "--all", f"--prefix={target}{os.sep}", index=index)
    for line in _git(repository, "ls-files", "--stage", "-z", index=index).split("\0"):
        about, _, path = line.partition("\t")
        if about.startswith("160000") and (repository / path / ".git").exists():
            _check_out(repository / path, about.split()[1], target / path, index)


def _lend_generated_files(work: Path, tree: Path) -> None:
    """git does not have them, and a package that imports one would not load without it."""
    for folder, _, _ in os.walk(tree):
        for copy in (Path(folder, name) for name in _GENERATED):
            original = work / copy.relative_to(tree)
            if original.is_file() and not os.path.lexists(copy):
                shutil.copy(original, copy)


class Revision:
    def __init__(self, folder: Path, ref: str, scratch: Path) -> None:
        """`scratch` is an empty folder, which the caller removes afterwards."""
        try:
            self._work = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
        except ValueError as error:
            raise ValueError(f"{folder} must be in a git repository ({error})") from None
        try:
            self.commit = _git(
                self._work, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            )
        except ValueError:
            raise ValueError(
                f"git has no revision {ref!r}; check its name, and fetch it if the clone is shallow"
            ) from None
        self._scratch = scratch.resolve()
        self._trees = {"old": self._scratch / "old" / self._work.name, "new": self._work}
        self._trees["old"].mkdir(parents=True)
        _check_out(self._work, self.commit, self._trees["old"], self._scratch / "index")
        _lend_generated_files(self._work, self._trees["old"])

    def _importable_names(self) -> Iterator[str]:
        """The project's own top-level modules and packages."""
        paths = list(map(PurePosixPath, _git(self._work, "ls-files", "-z").split("\0")))
        projects = {PurePosixPath(), *(p.parent for p in paths if p.name in _PROJECT_FILES)}
        sources = {project / name for project in projects for name in _SOURCE_FOLDERS}
        for path in paths:
            module = path.parent if path.name == "__init__.py" else path
            if path.suffix == ".py" and module.parent in sources:
                yield module.stem

    def _installed_files(self) -> Iterator[str]:
        """The modules that pip built or copied from the working tree, and put somewhere else."""
        from importlib import metadata

        names = {
            PurePosixPath(path).name for path in _git(self._work, "ls-files", "-z").split("\0")
        }

        for each in metadata.distributions():
            url = json.loads(each.read_text("direct_url.json") or "{}").get("url", "")
            is_vendored = url.endswith((".whl", ".tar.gz")) and "/dist/" not in url
            if f"{url}/".startswith(f"{self._work.as_uri()}/") and not is_vendored:
                for file in each.files or ():
                    if file.suffix == ".so" or (file.suffix == ".py" and file.name in names):
                        yield os.path.realpath(str(each.locate_file(file)))

    def moved(self, label: str, text: str) -> str:
        """A text, such as an argument, with the working tree's path changed to the side's."""
        work, tree = str(self._work), str(self._trees[label])
        path, colons, test = text.partition("::")
        if os.path.isabs(path) and os.path.exists(path) and not Path(path).is_relative_to(work):
            text = os.path.realpath(path) + colons + test  # it may lead there through a link
        inside = text.replace(work + os.sep, tree + os.sep)
        return inside.removesuffix(work) + tree if text.endswith(work) else inside

    def program(self, label: str, arguments: Sequence[str], folder: Path) -> BoundCall:
        """Python with these arguments, started in this side's copy of a folder."""
        (startup := self._scratch / f"startup-{label}").mkdir()
        shutil.copy(sitecustomize_source.__file__, startup / "sitecustomize.py")
        plan = {
            "work": str(self._work),
            "tree": str(self._trees[label]),
            "scratch": str(self._scratch),
            "strays": str(startup / "strays"),
            "names": sorted(
                set(self._importable_names()) - sys.stdlib_module_names - {"sitecustomize"}
            ),
            "files": list(self._installed_files()),
        }
        (startup / "plan.json").write_text(json.dumps(plan), encoding="utf-8")
        search = os.pathsep.join(filter(None, (str(startup), os.environ.get("PYTHONPATH"))))
        os.makedirs(place := self.moved(label, str(folder.resolve())), exist_ok=True)
        command = [sys.executable, *(self.moved(label, each) for each in arguments)]
        variables = {
            name: there
            for name, value in os.environ.items()
            if value.startswith(str(self._work))
            and os.path.exists(there := self.moved(label, value))
        }
        return BoundCall(label, command, place, {**os.environ, **variables, "PYTHONPATH": search})

    def problems(self) -> Iterator[str]:
        """Why the sides, which have now run, did not test the code that they were meant to."""
        for label, meant in ("old", "the revision"), ("new", "the working tree"):
            if (strays := self._scratch / f"startup-{label}" / "strays").exists():
                name, file = json.loads(strays.read_text("utf-8").partition("\n")[0])
                yield (
                    f"The {label} side imported {name} from {file}, and not from {meant}. Install "
                    "the project with `pip install -e .` or, if it has to be built, install each "
                    "version apart and use `devtimer compare --run`."
                )
