"""Ask the CUDA driver which of one thread's calls block while another thread waits in it.

    python tools/blocking_calls.py torch.cuda | cupy

Any answer is allowed. It fails only if one of the monitor's own calls stops the whole process.
"""

import functools
import importlib
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests" / "adapters")]
WORK, HEAD_START, BLOCKED = 0.4, 0.15, 0.1  # seconds
MOST_LAUNCHES = 6000


def copy_to_the_host(gpu, data):
    gpu.launch(WORK)
    gpu.to_host(data)


def synchronize(gpu, data):
    gpu.launch(WORK)
    gpu.synchronize()


def fill_the_queue(gpu, data):
    gpu.launch(WORK)
    for _ in range(MOST_LAUNCHES):
        gpu.launch(1e-6)


def time_beside(hold, call, prepare_thread):
    """How long `call` took in one thread beside `hold`, and the longest pause of a third thread."""
    took, pauses, is_over = [], [0.0], threading.Event()

    def ask():
        prepare_thread()
        time.sleep(HEAD_START)
        began = time.perf_counter()
        call()
        took.append(time.perf_counter() - began)

    def tick():
        while not is_over.is_set():
            began = time.perf_counter()
            time.sleep(0.005)
            pauses.append(time.perf_counter() - began)

    asker, ticker = threading.Thread(target=ask), threading.Thread(target=tick)
    asker.start(), ticker.start()
    hold()
    asker.join(), is_over.set(), ticker.join()
    return took[0], max(pauses)


def main(adapter):
    from devtimer._process.state import state

    rigs = importlib.import_module("cuda_rigs")
    gpu = rigs.TorchRig() if adapter == "torch.cuda" else rigs.CupyRig()
    data, side = gpu.array(0), gpu.new_stream()
    gpu.launch(1e-3), gpu.synchronize()
    device, stream = state.routes.resolve(f"{adapter}:0")
    backend, ours = device.backend, device.calls.for_the_monitor(stream)
    marker = backend.record(stream)
    calls = {
        "a record on that stream": lambda: backend.record(stream),
        "a record on another stream": lambda: backend.record(side),
        "a query of an event": lambda: backend.is_done(marker),
        "the monitor's record": device.calls.for_the_monitor(side).record,
        "the monitor's query of an event": lambda: ours.is_done(marker),
        "the monitor's query of the stream": ours.is_idle,
        "the monitor's question about captures": lambda: backend.is_capturing(stream),
    }
    has_failed = False
    for hold in copy_to_the_host, synchronize, fill_the_queue:
        beside = functools.partial(time_beside, functools.partial(hold, gpu, data))
        keeps_the_gil = beside(bool, bool)[1] > BLOCKED
        gpu.synchronize()
        print(f"While a thread waits to {hold.__name__.replace('_', ' ')}:")
        if keeps_the_gil:
            print("  it keeps the GIL, so no other thread can call anything")
            continue
        for name, call in calls.items():
            took, pause = beside(call, backend.prepare_monitor_thread)
            gpu.synchronize()
            answer = "blocks" if took > BLOCKED else "does not block"
            if took > BLOCKED and pause > BLOCKED:
                answer += ", and stops every thread"
                has_failed |= name.startswith("the monitor")
            print(f"  {name} {answer} ({took * 1e3:.2f} ms)", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
