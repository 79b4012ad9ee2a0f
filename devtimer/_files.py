"""The envelope that every saved file shares, and safe reading and writing."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
PathLike = str | os.PathLike[str]

FORMAT = "devtimer"
# 1: the first. A later version must load each earlier one; tests/samples keeps one of each.
VERSION = 1
MOST_BYTES = 512 << 20


def envelope(kind: str) -> dict[str, object]:
    return {"format": FORMAT, "version": VERSION, "kind": kind}


def encode(kind: str, **content: object) -> bytes:
    return msgspec.json.encode(envelope(kind) | content)


def write(path: PathLike, data: bytes) -> None:
    """All or nothing: a reader, or a kill at any moment, finds the old file or the new one."""
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be swapped
        with open(path, "wb") as file:
            file.write(data)
        return
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f".{name[:100]}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write ({error.strerror})", os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def check_writable(path: PathLike) -> None:
    """Refuse now what `write` would refuse only after the work is done."""
    existing = os.path.realpath(path)
    if os.path.isdir(existing):
        raise ValueError(f"cannot write {path}: it is a folder; name a file in it")
    if os.path.exists(path) and not os.path.isfile(path):
        return
    while not os.path.exists(existing := os.path.dirname(existing)):
        pass
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK)):
        raise ValueError(f"cannot write {path}: {existing} is not a folder that can be written to")


def read(path: PathLike) -> dict[str, Any]:
    """A devtimer file of any kind, in a version that this release knows."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > MOST_BYTES else file.read(size or MOST_BYTES + 1)
    if max(size, len(data)) > MOST_BYTES:
        raise ValueError(
            f"{path} is too large: the limit is {MOST_BYTES >> 20} MiB. Save one file a rank"
        )
    return decode(data, os.fspath(path))


def decode(data: bytes, origin: str) -> dict[str, Any]:
    try:
        document = msgspec.json.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if not data.strip():
            raise ValueError(f"{origin} is empty; save or copy it again") from None
        if FORMAT.encode() in data[:200] or b'{"format":"devtimer'.startswith(data):
            raise ValueError(
                f"{origin} is truncated or damaged ({error}); save or copy it again"
            ) from None
        raise ValueError(
            f"{origin} is not a devtimer file: it is not UTF-8 JSON ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        is_trace = isinstance(document, dict) and "traceEvents" in document
        advice = "it is a trace, which Perfetto opens" if is_trace else "pass one that it saved"
        raise ValueError(f"{origin} is not a devtimer file; {advice}")
    version = document.get("version")
    if type(version) is not int or version < 1 or not isinstance(document.get("kind"), str):
        raise ValueError(f"{origin} is damaged: it has no valid version and kind")
    if version > VERSION:
        raise ValueError(
            f"{origin} has format version {version}, newer than this devtimer's {VERSION}; "
            "upgrade devtimer"
        )
    return document


def content(document: dict[str, Any], kind: str, shape: type[T], origin: PathLike) -> T:
    if document["kind"] != kind:
        raise ValueError(f"{origin} is a {document['kind']} file, where a {kind} file is needed")
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"{origin} is damaged: {error}") from None
