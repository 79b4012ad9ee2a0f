"""Intel's OpenCL CPU runtime deadlocks by itself, and devtimer must not bring that about.

    python benchmarks/deadlock.py alone|timed [SECONDS]

It happens when two threads block on different queues, one of them out of order. `alone` shows it
with no devtimer. `timed` has one such queue, which is safe unless devtimer blocks on its twin.
"""

import os
import random
import sys
import threading
import time

import common

SIZE, STALL = 1 << 22, 5.0


def copier(queue):
    from dpctl.memory import MemoryUSMDevice

    source, target = (MemoryUSMDevice(SIZE, queue=queue) for _ in "ab")

    def copy():
        sizes = [SIZE >> random.randrange(15) for _ in range(random.randint(1, 5))]
        for event in [queue.memcpy_async(target, source, size) for size in sizes][::-1]:
            event.wait()

    return copy


def drainer(queue):
    import devtimer

    def drain():
        with devtimer.timed(queue, "drained", drain=True):
            pass

    return drain


def main(case, seconds=120):
    import dpctl

    queue = dpctl.get_device_cached_queue(dpctl.SyclDevice("opencl:cpu"))
    others = {
        "alone": lambda: copier(dpctl.SyclQueue("opencl:cpu")),
        "timed": lambda: drainer(queue),
    }
    jobs = [copier(queue), *(others[case]() for _ in range(3))]
    began = time.monotonic()
    last_seen = dict.fromkeys(jobs, began)

    def repeat(job):
        while True:
            job()
            last_seen[job] = time.monotonic()

    for job in jobs:
        threading.Thread(target=repeat, args=(job,), daemon=True).start()
    hung = False
    while not hung and time.monotonic() < began + float(seconds):
        time.sleep(1)
        hung = time.monotonic() - min(last_seen.values()) > STALL
    outcome = f"{'hung' if hung else 'running'} after {min(last_seen.values()) - began:.0f} s"
    common.verdict(case, outcome, "no hang", not hung)
    os._exit(hung)  # a stuck thread would hold up the runtime's shutdown


if __name__ == "__main__":
    main(*sys.argv[1:])
