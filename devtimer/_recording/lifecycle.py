"""What happens without being asked for: saving in passing, and finishing at exit."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable

from .._clocks import device as clocks
from .._errors import give_warnings
from .._spans import observed, routes
from .._spans.feed import feed
from . import autosave

_EXIT_PATIENCE = 5.0


def connect_listeners() -> None:
    feed.chores[:] = [_saver] if autosave.is_wanted() else []
    observed.refresh()


def _finish() -> None:
    """At exit: settle, deliver, save and warn."""
    try:
        clocks.settle(_EXIT_PATIENCE)
    except Exception as error:  # the program is over; a broken runtime needs no second traceback
        import logging

        logging.getLogger("devtimer").warning("could not read the last spans: %r", error)
    clocks.conclude_all()
    feed.chores.clear()
    _saver.save(periodic=False)
    feed.deliver(last_call=True)
    while last_words:
        last_words.pop()()
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        # Python forgets that it is leaving through Ctrl-C whenever it executes a string, as the
        # imports above do, and would exit with 1. It remembers again in the same way.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
    give_warnings()


last_words: list[Callable[[], None]] = []
_saver = autosave.Saver(_finish)
connect_listeners()
routes.at_exit(_finish)
