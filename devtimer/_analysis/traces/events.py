"""A trace's file, read into the few fields that matter. Times are the trace's microseconds."""

from __future__ import annotations

import codecs
import gzip
import os
import zlib
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

MOST_BYTES = 2 << 30
_CHUNK = 16 << 20

OPERATOR, ANNOTATION, FUNCTION, RUNTIME, KERNEL, COPY = range(6)
# The capitalised names are those from before 2022. torch.xpu shares the device's with CUDA.
_KINDS = {
    **dict.fromkeys(("cpu_op", "Operator"), OPERATOR),
    "user_annotation": ANNOTATION,
    "python_function": FUNCTION,
    **dict.fromkeys(("Runtime", "cuda_runtime", "cuda_driver"), RUNTIME),
    **dict.fromkeys(("xpu_runtime", "xpu_driver", "privateuse1_runtime"), RUNTIME),
    **dict.fromkeys(("kernel", "Kernel"), KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), COPY),
}
_Time = Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)]


class _Arguments(msgspec.Struct, gc=False):
    correlation: int = 0
    external: int = msgspec.field(default=0, name="External id")
    sequence: int = msgspec.field(default=-1, name="Sequence number")


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: _Time = 0.0
    dur: _Time = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _Distributed(msgspec.Struct):
    rank: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 0
    world_size: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 0


class _Card(msgspec.Struct):
    name: str = ""


class _File(msgspec.Struct, rename="camel"):
    trace_events: list[msgspec.Raw]
    distributed_info: _Distributed = msgspec.field(default_factory=_Distributed)
    device_properties: list[_Card] = msgspec.field(default_factory=list)


class Thread:
    """A host thread's events, in columns, since a trace can have millions."""

    def __init__(self) -> None:
        self.starts, self.ends, self.kinds = array("d"), array("d"), array("b")
        self.names: list[str] = []
        # A runtime call's number joins it to its kernels. An operator has its own id.
        self.ids = array("q")
        self.is_recorded = array("b")  # autograd has noted the operator


class Activity(NamedTuple):
    start: float
    end: float
    name: str
    is_copy: bool
    launch: int  # the id of the runtime call that queued it
    operator: int


@dataclass
class Events:
    rank: int
    size: int
    card: str
    threads: dict[object, Thread] = field(default_factory=lambda: defaultdict(Thread))
    devices: dict[object, list[Activity]] = field(default_factory=lambda: defaultdict(list))


def read_events(path: str) -> Events:
    try:
        events = _decoded(_bytes_of(path))
    except (msgspec.DecodeError, UnicodeError, OverflowError, RecursionError) as error:
        if "missing required field `traceEvents`" not in str(error):
            raise _damaged(path, error) from None
        events = Events(0, 0, "")
    if not (events.threads or events.devices):
        raise ValueError(
            f"{path} has no events of torch's profiler. Give a trace that its export_chrome_trace "
            "wrote. Perfetto opens other traces, and a profile must be unpacked first"
        )
    return events


def _damaged(path: str, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is cut short or damaged, or is no trace of torch's profiler ({error}); "
        "export or copy it again"
    )


def _bytes_of(path: str) -> bytearray:
    data = bytearray()
    with open(path, "rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        is_too_large = os.fstat(file.fileno()).st_size > MOST_BYTES
        try:
            while not is_too_large and (chunk := source.read(_CHUNK)):
                data += chunk
                is_too_large = len(data) > MOST_BYTES
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _damaged(path, error) from None
    if is_too_large:
        raise ValueError(
            f"{path} is too large: the limit for a trace is {MOST_BYTES >> 30} GiB, unpacked. "
            "Profile fewer steps, or without with_stack"
        )
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    return data


def _decoded(data: bytearray) -> Events:
    found = msgspec.json.decode(data, type=_File | list[msgspec.Raw])
    file = _File(found) if isinstance(found, list) else found  # a list is from before torch 1.8
    card = next((each.name for each in file.device_properties), "")
    events = Events(file.distributed_info.rank, file.distributed_info.world_size, card)
    decode = msgspec.json.Decoder(_Event).decode
    decode_arguments = msgspec.json.Decoder(_Arguments | None).decode
    names: dict[str, str] = {}
    none, unread = _Arguments(), file.trace_events
    unread.reverse()
    while unread:  # each is freed as it is read
        event = decode(unread.pop())
        kind = OPERATOR if event.pid == "CPU functions" else _KINDS.get(event.cat)
        if kind is None or event.ph != "X" or event.dur < 0:
            continue
        name, end = names.setdefault(event.name, event.name), event.ts + event.dur
        about = none if kind == FUNCTION else decode_arguments(event.args) or none
        if kind >= KERNEL:
            ids = about.correlation, about.external
            events.devices[event.pid].append(Activity(event.ts, end, name, kind == COPY, *ids))
            continue
        thread = events.threads[event.pid, str(event.tid)]
        thread.starts.append(event.ts)
        thread.ends.append(end)
        thread.kinds.append(kind)
        thread.names.append(name)
        thread.ids.append(about.correlation if kind == RUNTIME else about.external)
        thread.is_recorded.append(about.sequence >= 0)
    return events
