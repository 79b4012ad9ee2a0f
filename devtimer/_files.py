"""Reading and writing the files that devtimer saves.

Every file is a JSON object whose *envelope*, the fields `format`, `version` and `kind`, says what
the other fields are. docs/files.md describes the format.
"""

from __future__ import annotations

import codecs
import contextlib
import errno
import itertools
import os
import re
import stat
import zlib
from typing import Any, TypeVar

from . import _processes
from ._text import encodable

T = TypeVar("T")
PathLike = str | os.PathLike[str]
Document = dict[str, Any]  # a parsed file, of which only the envelope has been checked

FORMAT = "devtimer"
# A release must load every earlier version. tests/samples keeps a file of each.
VERSION = 1
MOST_BYTES = 512 << 20
# Times outside this range can only be damage, and their sums and ratios could overflow.
LEAST_SECONDS, MOST_SECONDS = 1e-30, 1e18
MOST_COUNT = 2**62

_SIGNATURE = re.compile(rb'"format"\s*:\s*"devtimer"')
_SEARCHED_BYTES = 1 << 20
_draft_numbers = itertools.count()
# Mounts of object stores cannot rename, and FAT has no links. Files there are written in place.
_UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EPERM, errno.EINVAL}
_unable: set[tuple[str, object]] = set()  # each such folder, with the call that it lacks


def envelope(kind: str) -> dict[str, object]:
    return {"format": FORMAT, "version": VERSION, "kind": kind}


def encode(kind: str, **fields: object) -> bytes:
    return to_json(envelope(kind) | fields)


def to_json(value: object) -> bytes:
    """Encode as UTF-8 JSON. NaN becomes null, and a lone surrogate becomes its escape as text.

    Python uses lone surrogates for the bytes of a file name that is not UTF-8, so they turn up
    in the names that programs give to spans and benchmarks.
    """
    import msgspec

    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_without_surrogates(msgspec.to_builtins(value)))


def _without_surrogates(value: object) -> object:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(value[key]) for key in value}
    return list(map(_without_surrogates, value)) if isinstance(value, list | tuple) else value


def write(
    path: PathLike, data: bytes, is_new: bool = False, like: os.stat_result | None = None
) -> None:
    """Write a file atomically: a reader finds the old file or the new one, even after a kill.

    The data goes to a *draft*, a hidden file in the same folder, which is then renamed. Each call
    has its own draft, so threads and signal handlers may write one path at the same time. This
    function also runs while Python exits, so it must not import anything.

    With `is_new`, it raises FileExistsError if there is a file already. The file keeps its
    permissions or, if it is new, gets those of `like`.
    """
    if is_special(path):  # a pipe or a device cannot be replaced by renaming
        with open(path, "wb") as file:
            file.write(data)
        return
    folder, name = os.path.split(target := os.path.realpath(path))
    draft = os.path.join(folder, f"{_draft_prefix(name)}{os.getpid()}.{next(_draft_numbers)}.tmp")
    move = os.link if is_new else os.replace
    try:
        with contextlib.suppress(FileExistsError):  # the write names the fault better
            os.makedirs(folder, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            like = os.stat(target)
        if (folder, move) not in _unable:
            _fill(draft, "wb", data, like)
            try:
                move(draft, target)
                return
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                _unable.add((folder, move))
        _fill(target, "xb" if is_new else "wb", data, like)
    except OSError as error:
        raise OSError(error.errno, f"cannot write ({error.strerror})", os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _fill(path: str, mode: str, data: bytes, like: os.stat_result | None) -> None:
    permissions = 0o600 if like else 0o666  # nobody else may open it before it has its own
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        if like and hasattr(os, "chown"):
            with contextlib.suppress(OSError):
                os.chown(path, -1, like.st_gid)
        if like:
            with contextlib.suppress(OSError):  # some file systems have no permissions
                os.chmod(path, stat.S_IMODE(like.st_mode))
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def is_special(path: PathLike) -> bool:
    """Whether the path exists and is something other than a regular file."""
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def _draft_prefix(name: str) -> str:
    """How the names of this machine's drafts of one file begin. A process id follows it."""
    # The name is cut so that the draft's fits in 255 bytes. The checksum tells cut names apart.
    return f".{name[:30]}.{zlib.crc32(os.fsencode(name)):08x}.{_processes.machine()}."


def remove_abandoned_drafts(path: PathLike) -> None:
    """Remove the drafts of `path` that were left by processes of this host that no longer exist.

    A draft that cannot be listed or removed stays, without an error.
    """
    with contextlib.suppress(OSError):
        folder, name = os.path.split(os.path.realpath(path))
        prefix = _draft_prefix(name)
        for entry in os.listdir(folder):
            found = re.fullmatch(re.escape(prefix) + r"([0-9]{1,9})\.[0-9]+\.tmp", entry)
            if found and _processes.has_ended(int(found[1])):
                with contextlib.suppress(OSError):
                    os.remove(os.path.join(folder, entry))


def nearest_existing_folder(path: PathLike) -> str:
    """It may turn out to be a file or, on a drive that is missing, a root that does not exist."""
    folder = os.path.dirname(os.path.realpath(path))
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def check_writable(path: PathLike) -> None:
    """Refuse now a path that `write` would refuse only after the work is done."""
    if os.path.isdir(path):
        raise ValueError(f"cannot write {path}: it is a folder; name a file in it")
    folder = nearest_existing_folder(path)
    if not (is_special(path) or (os.path.isdir(folder) and os.access(folder, os.W_OK))):
        raise ValueError(f"cannot write {path}: {folder} is not a folder that can be written to")


def read(path: PathLike) -> Document:
    """Parse a devtimer file of any kind, in a version that this release knows."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        if size > 2 * _SEARCHED_BYTES:
            head = file.read(_SEARCHED_BYTES)
            file.seek(-_SEARCHED_BYTES, os.SEEK_END)
            _check_signature(head, file.read(_SEARCHED_BYTES), path)
            file.seek(0)
        data = b"" if size > MOST_BYTES else file.read(size or MOST_BYTES + 1)
    if not size and len(data) > 2 * _SEARCHED_BYTES:
        _check_signature(data[:_SEARCHED_BYTES], data[-_SEARCHED_BYTES:], path)
    if max(size, len(data)) > MOST_BYTES:
        raise ValueError(
            f"{path} is too large: the limit is {MOST_BYTES >> 20} MiB. "
            "Save each rank to a file of its own"
        )
    return decode(data, os.fspath(path))


def _check_signature(head: bytes, tail: bytes, origin: PathLike) -> None:
    """Refuse a large file of another program's, given only its two ends.

    Only one field of a devtimer file is large. However a tool has reordered the fields, `format`
    is therefore near one end.
    """
    if not (_SIGNATURE.search(head) or _SIGNATURE.search(tail)):
        raise _foreign(head, origin)


def _foreign(head: bytes, origin: PathLike) -> ValueError:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ValueError(f"{origin} is not UTF-8 but UTF-16; save it again as UTF-8")
    if b'"traceEvents"' in head:
        return ValueError(
            f"{origin} is not a devtimer file; it is a trace, which Perfetto opens. "
            "`devtimer report` reads those of torch's profiler"
        )
    return ValueError(
        f'{origin} is not a devtimer file, which is a JSON object with "format": "devtimer"; '
        "pass a profile, benchmark or operator run that devtimer saved"
    )


def decode(data: bytes, origin: str) -> Document:
    """Parse a file's bytes and check its envelope. `origin` names the file in errors."""
    import msgspec

    head = data[:_SEARCHED_BYTES]
    try:
        document = msgspec.json.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if not data.removeprefix(codecs.BOM_UTF8).strip():
            raise ValueError(f"{origin} is empty; save or copy it again") from None
        if not (_SIGNATURE.search(data) or b'{"format":"devtimer"'.startswith(data)):
            raise _foreign(head, origin) from None
        if isinstance(error, UnicodeError):
            raise ValueError(
                f"{origin} is not UTF-8 at byte {error.args[2]}; save it again as UTF-8"
            ) from None
        raise ValueError(
            f"{origin} is truncated or damaged ({error}); save or copy it again"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(head, origin)
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _damaged(origin, f"`version` must be a whole number such as 1, not {version!r:.40}")
    if not isinstance(document.get("kind"), str):
        raise _damaged(origin, '`kind` must be text such as "profile"')
    if version > VERSION:
        raise ValueError(
            f"{origin} has format version {version}, newer than this devtimer's {VERSION}; "
            "upgrade devtimer"
        )
    return document


def _damaged(origin: PathLike, cause: object) -> ValueError:
    return ValueError(f"{origin} is damaged: {cause}; correct that, or save the file again")


def a_file_of(kind: str) -> str:
    """Such as "a profile file" or "an ops file", for messages."""
    return f"{'an' if kind.startswith(tuple('aeiou')) else 'a'} {kind:.40} file"


def content(document: Document, kind: str, shape: type[T], origin: PathLike) -> T:
    """Convert a document of the given kind to `shape`, checking the type of every field.

    A ValueError from the `__post_init__` of a class in `shape` is reported as damage too.
    """
    import msgspec

    if document["kind"] != kind:
        raise ValueError(
            f"{origin} is {a_file_of(document['kind'])}, where {a_file_of(kind)} is needed"
        )
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _damaged(origin, error) from None


def check_seconds(what: str, *values: float | None) -> None:
    """Raise ValueError unless each value is missing or could be a time."""
    for value in values:
        if value and not LEAST_SECONDS <= value <= MOST_SECONDS:
            raise ValueError(f"{what} is {value}, which cannot be a time in seconds")


def check_amount(what: str, value: float | None, most: float = MOST_COUNT) -> None:
    """Raise ValueError unless a count or a size is missing, or is from 0 to `most`."""
    if value is not None and not 0 <= value <= most:
        raise ValueError(f"{what} is {value!s:.40}, and must be from 0 to {most:.3g}")
