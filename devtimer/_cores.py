"""What Linux shows of the processor's cores: which a thread may use, and how busy they are."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

_THREAD_CLOCK = 6  # Linux makes a clock's id from this and the thread's


class Use(NamedTuple):
    """Seconds since the machine started, summed over some cores."""

    busy: float
    stolen: float  # the hypervisor gave these to other machines


def allowed(thread: int) -> set[int]:
    with contextlib.suppress(OSError):  # the thread has ended
        return os.sched_getaffinity(thread)
    return set()


def use(cores: set[int]) -> Use:
    busy = stolen = 0
    with contextlib.suppress(OSError), open("/proc/stat", "rb", buffering=0) as file:
        for line in file.readall().splitlines()[1:]:
            if not line.startswith(b"cpu"):
                break
            name, user, nice, system, _, _, irq, softirq, steal, *_ = line.split()
            if int(name[3:]) in cores:
                busy += sum(map(int, (user, nice, system, irq, softirq)))
                stolen += int(steal)
    return Use(busy / os.sysconf("SC_CLK_TCK"), stolen / os.sysconf("SC_CLK_TCK"))


def thread_seconds(thread: int) -> float:
    """The processor time of one of this process's threads, by its native id."""
    with contextlib.suppress(OSError):  # the thread has ended
        return time.clock_gettime(~thread << 3 | _THREAD_CLOCK)
    return 0.0


def quota(groups: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> float:
    """How many cores' time the control groups allow this process, or 0 if they set no limit."""
    limits = []
    for line in _words(Path(groups)):
        controllers, _, name = line.partition(":")[2].partition(":")
        group = Path(name.lstrip("/"))
        for each in group, *group.parents:  # in a container, only the last of them is mounted
            folder = Path(mount, controllers, each)
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            numbers = [word for file in files for word in _words(folder / file)]
            if len(numbers) == 2 and all(map(str.isdecimal, numbers)):
                limits.append(int(numbers[0]) / int(numbers[1]))
    return min(limits, default=0.0)


def _words(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes()).split()
    return []
