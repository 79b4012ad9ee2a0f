"""Follow the profile files of a running job."""

from __future__ import annotations

import argparse
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._analysis.summary import Summary
    from .._render.terminal import Part


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a file, a folder, or a pattern such as 'run-*.json'",
    )
    parser.add_argument("--once", action="store_true", help="print one screen, and end")
    parser.add_argument("--interval", type=float, default=2.0, metavar="SECONDS")


class _View:
    def __init__(self, names: list[str]) -> None:
        from .following import Followed

        self._names, self.followed = names, Followed(names)
        self._summary: Summary | None = None

    def refresh(self) -> bool:
        from .._analysis.summary import Summary

        if has_changed := self.followed.refresh():
            processes = self.followed.processes
            self._summary = Summary(processes, depth=1) if processes else None
        return has_changed

    @property
    def has_ended(self) -> bool:
        processes = self.followed.processes
        size = max([1, *(process.size for process in processes)])
        return len({p.rank for p in processes}) >= size and not any(p.periodic for p in processes)

    def parts(self, size: tuple[int, int] | None) -> list[Part]:
        from .._render import live

        followed, now = self.followed, time.time()
        if self._summary is None:
            return [
                f"Waiting for a profile in {', '.join(self._names[:3])}.",
                *followed.problems[:3],
            ]
        return live.screen(self._summary, followed.ages(now), now, followed.problems, size)


def run(arguments: argparse.Namespace) -> int:
    from .._render import terminal

    if not 0.05 <= arguments.interval <= 86400:
        raise ValueError(
            f"--interval {arguments.interval:g} is not valid: use 0.05 to 86400 seconds"
        )
    view = _View(arguments.files)
    view.refresh()
    if arguments.once and not view.followed.processes:
        fix = "start the job with `devtimer run -o FILE` or DEVTIMER_OUTPUT"
        absent = f"there is no profile in {', '.join(arguments.files[:3])}; {fix}"
        raise ValueError(next(iter(view.followed.problems), absent))
    if sys.stdout.isatty() and not arguments.once:
        with terminal.whole_screen() as draw:
            while True:
                draw(view.parts)
                time.sleep(arguments.interval)
                view.refresh()
    terminal.show(view.parts(None))
    while not (arguments.once or view.has_ended):
        time.sleep(arguments.interval)
        if view.refresh():
            terminal.show(["", *view.parts(None)])
    return 0
