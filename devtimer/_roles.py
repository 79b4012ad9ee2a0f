"""The roles that a span can have in a step, and the names that plainly mean a wait for peers.

*Peers* are the other ranks of a distributed job.
"""

import functools
import re

PEERS = "peers"  # the span waits for other ranks
OWN = "own"  # it does not, whatever its name says
FETCH = "fetch"  # `steps(loader)` made it, around the fetch of a batch

_COLLECTIVE = re.compile(
    r"\b(i?all ?(reduce|gatherv?|to ?allv?|2all)|i?reduce ?scatter|i?bcast|send ?recv"
    r"|halo exchange|mpi (wait|waitall|reduce|gather|scatter))\b"
)
# These words have other meanings too, as in `send_email`, so they count only among those below.
_EXCHANGES = frozenset({"send", "isend", "recv", "irecv", "barrier", "broadcast", "nccl", "rccl"})
_COMPANY = {
    *("forward", "backward", "fwd", "bwd", "prev", "next", "p2p", "pp", "tp", "dp", "mpi"),
    *("dist", "comm", "global", "final", "step", "epoch", "sync", "wait", "grad", "grads"),
    *("gradients", "activations", "params", "weights", "buffers", "halo", "batch"),
}
_MIXTURES = {
    *("and", "with", "without", "no", "not", "skip", "before", "after", "pre", "post"),
    *("prepare", "pack", "unpack", "setup", "init"),
}
# Words in the names of spans that may hold a wait among other work, the most telling first.
_HINTS = (
    re.compile(rf"{_COLLECTIVE.pattern}|\b(barrier|broadcast|halo)"),
    re.compile(r"\b(sync|wait|comm(?!it)|exchange|[nr]ccl|mpi)"),
    re.compile(r"\b(backward|bwd)"),
)


def words_in(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]*[a-z]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@functools.lru_cache(maxsize=4096)
def means_peers(name: str) -> bool:
    """Whether a span's own name says that it does nothing but wait for other ranks."""
    if "+" in name or "&" in name or re.search(r":\d+$", name):  # the last is a file and a line
        return False
    parts = [part for part in name.split(".") if not part.isdecimal()]
    words = words_in(parts[-1]) if parts else []  # a method's class says nothing
    if _MIXTURES.intersection(words):
        return False
    if _COLLECTIVE.search(" ".join(words)):
        return True
    if parts[1:] and not _COMPANY.union(["distributed"]).intersection(words_in(parts[-2])):
        return False  # it is some object's `send`
    return bool(_EXCHANGES.intersection(words)) and set(words) <= _EXCHANGES | _COMPANY


def likeliest_waits(paths: list[str]) -> list[str]:
    """Those whose names hint most strongly that they hold a wait for other ranks."""
    for hint in _HINTS:
        if found := [path for path in paths if hint.search(" ".join(words_in(path)))]:
            return found
    return []
