"""A span's whole cost beside each peer's, interleaved in one process at the default settings.

    python benchmarks/overhead.py [--seconds S] [CASE...]

Each batch ends by reading everything that it timed, so settling and statistics are counted.
A figure is the median over the rounds, and a ratio the median of the rounds' own ratios.
With --seconds, each comparison stops after about that long, once it has nine rounds.
"""

import argparse
import contextlib
import functools
import importlib.util
import math
import random
import statistics
import sys
import time

import common
from common import SIMULATED

import devtimer
from devtimer._process.state import state

SPANS, ROUNDS, FEWEST_ROUNDS = 2000, 101, 9
limits = argparse.Namespace(seconds=math.inf)


def interleave(*batches, rounds=ROUNDS):
    """The seconds that each function took in each round. The order is shuffled every round."""
    times, rng = {batch: [] for batch in batches}, random.Random(0)
    deadline = time.perf_counter() + limits.seconds
    for done in range(rounds + 1):
        if done > FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for batch in rng.sample(batches, len(batches)):
            began = time.perf_counter()
            batch()
            times[batch].append(time.perf_counter() - began)
    return [each[1:] for each in times.values()]


def median_ratio(ours, theirs):
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def race(case, ours, peer, target, device=None):
    """With a device, also the floor: what the same spans cost with no bookkeeping at all."""
    mine, theirs = interleave(ours, peer)
    ratio = median_ratio(mine, theirs)
    each = [f"{statistics.median(times) / SPANS * 1e6:.2f} us" for times in (mine, theirs)]
    figure = f"{ratio:.2f}x, {each[0]} against {each[1]}"
    if device:
        figure += f"; floor {median_ratio(*interleave(bare_calls(device), peer)):.2f}x"
    common.verdict(case, figure, f"{target}x", ratio <= target)


def bare_calls(device, groups=SPANS // 50, spans=50, body=None):
    """The calls to the runtime and the host clock that the check needs, in a `with` block."""
    devtimer.warmup(device)
    opened, stream = state.routes.resolve(device)
    lane = state.devices.lane(opened, stream)
    adapter, is_capturing, now = opened.backend, lane.is_capturing, time.perf_counter
    (elapsed, _), reference = opened.calls.stopwatch(), adapter.record(stream)
    reuses, whereabouts = adapter.reuses_markers, opened.calls.whereabouts(isinstance(device, str))
    record_again = opened.calls.record_again
    markers = [adapter.record(stream) for _ in range(2 * spans)]

    def batch():
        for _ in range(groups):
            for start in range(0, 2 * spans, 2):
                with contextlib.nullcontext():
                    whereabouts(), now()
                    for place in start, start + 1:
                        is_capturing(), now()
                        if reuses:
                            record_again(markers[place], stream)
                        else:
                            markers[place] = adapter.record(stream)
                        if body and place == start:
                            body()
            adapter.wait(markers[-1])
            for start, end in zip(markers[::2], markers[1::2], strict=True):
                elapsed(reference, start), elapsed(reference, end), elapsed(start, end)

    return batch


def typed(text):
    """The same text as a new object, as it would come from argv or from a file of settings."""
    return text.encode().decode()


def spans_on(device):
    def batch():
        for _ in range(SPANS):
            with devtimer.timed(device, "span"):
                pass
        devtimer.snapshot()

    return batch


def with_torch():
    """Every span then asks whether torch.compile is tracing."""
    return ", torch imported" * ("torch" in sys.modules)


def cpu():
    import codetiming

    def peer():
        for _ in range(SPANS):
            with codetiming.Timer("span", logger=None):
                pass
        codetiming.Timer.timers.clear()

    race(f"cpu{with_torch()}, against codetiming.Timer", spans_on(typed("cpu")), peer, 1.25)
    ratio = median_ratio(*interleave(functools.partial(spans_in_steps, typed("cpu")), peer))
    print(f"         in a program with steps: {ratio:.2f}x")


def spans_in_steps(device):
    for _ in range(SPANS // 50):
        for _ in range(50):
            with devtimer.timed(device, "span"):
                pass
        devtimer.step()


def disabled():
    device = typed("cuda")

    def ours():
        for _ in range(SPANS):
            with devtimer.timed(device, "span"):
                pass

    def peer():
        for _ in range(SPANS):
            with contextlib.nullcontext():
                pass

    devtimer.disable()
    race(f"disabled{with_torch()}, against nullcontext", ours, peer, 1.5)
    devtimer.enable()


def dpctl_queue():
    import dpctl

    queue = dpctl.SyclQueue(property=("in_order", "enable_profiling"))

    def peer():
        timer = dpctl.SyclTimer()
        for _ in range(SPANS):
            with timer(queue):
                pass
        return timer.dt

    race("dpctl, against SyclTimer", spans_on(queue), peer, 1.2, queue)


def dpnp_default_queue():
    import dpnp

    devtimer.warmup(queue := dpnp.ones(1).sycl_queue)
    ours, floor = interleave(spans_on("dpctl"), bare_calls("dpctl"), rounds=41)
    ratio, each = median_ratio(ours, floor), [statistics.median(t) / SPANS for t in (ours, floor)]
    figure = f"{ratio:.2f}x, {each[0] * 1e6:.1f} us against {each[1] * 1e6:.1f} us"
    common.verdict("dpnp's default queue, against its floor", figure, "1.25x", ratio <= 1.25)
    solver(dpnp, queue)


def solver(dpnp, queue, iterations=20):
    """Conjugate gradients on 256 unknowns, with a span around each of an iteration's six lines."""
    matrix = dpnp.diag(dpnp.linspace(1, 1000, 256, dtype="f4"))
    b = dpnp.ones(256, dtype="f4")

    def lines():
        while True:
            x, r, p, norm = 0 * b, b, b, b @ b
            for _ in range(iterations):
                yield (product := matrix @ p)
                yield (alpha := norm / (p @ product))
                yield (x := x + alpha * p)
                yield (r := r - alpha * product)
                before = norm
                yield (norm := r @ r)
                yield (p := r + norm / before * p)

    line, names = lines().__next__, [f"line {number}" for number in range(6)] * iterations

    def untimed():
        for _ in names:
            line()
        queue.wait()

    def timed():
        for name in names:
            with devtimer.timed("dpctl", name):
                line()
        queue.wait()

    bare = bare_calls("dpctl", 1, len(names), line)
    base, ours, floor = interleave(untimed, timed, lambda: (bare(), queue.wait()))
    ratio = median_ratio(ours, floor)
    figure = (
        f"{ratio:.2f}x; an iteration of {statistics.median(base) / iterations * 1e6:.0f} us takes "
        f"{median_ratio(ours, base):.2f}x as long, at the floor {median_ratio(floor, base):.2f}x"
    )
    common.verdict("  a solver with six spans, against its floor", figure, "1.25x", ratio <= 1.25)


def sycl():
    dpctl_queue()
    if importlib.util.find_spec("dpnp"):
        dpnp_default_queue()


class TorchCuda:
    name, target = "torch.cuda", 0.5

    def __init__(self):
        import torch

        self.torch, self.new_stream = torch, torch.cuda.Stream
        self.synchronize = torch.cuda.synchronize
        self.array = lambda: torch.empty(4, device="cuda")
        self.objects = {"a torch.device": torch.device("cuda"), "a tensor": self.array()}

    def by_hand(self, count, body):
        event, pairs = self.torch.cuda.Event, []
        for _ in range(count):
            start, end = event(enable_timing=True), event(enable_timing=True)
            start.record()
            body and body()
            end.record()
            pairs.append((start, end))
        end.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in pairs]

    def launch(self, seconds):
        self.torch.cuda._sleep(int(seconds * 1e9))  # cycles; a GPU is somewhat quicker


class Cupy:
    name, target = "cupy", 1.5

    def __init__(self):
        import cupy

        self.cupy, self.new_stream = cupy, cupy.cuda.Stream
        self.synchronize = cupy.cuda.runtime.deviceSynchronize
        self.array = lambda: cupy.empty(4)
        self.objects = {"a cupy Device": cupy.cuda.Device(), "an array": self.array()}
        source = """extern "C" __global__ void spin(long long cycles) {
            for (long long began = clock64(); clock64() - began < cycles;) {}
        }"""
        self.spin = cupy.RawKernel(source, "spin")

    def by_hand(self, count, body):
        cuda, pairs = self.cupy.cuda, []
        for _ in range(count):
            start, end = cuda.Event(), cuda.Event()
            start.record()
            body and body()
            end.record()
            pairs.append((start, end))
        end.synchronize()
        return [cuda.get_elapsed_time(start, end) / 1e3 for start, end in pairs]

    def launch(self, seconds):
        if SIMULATED:
            importlib.import_module("cudasim").launch(None, seconds)
        else:
            self.spin((1,), (1,), (self.cupy.int64(seconds * 1e9),))


def cuda(in_full=True):
    for framework in TorchCuda, Cupy:
        if devtimer.devices(framework.name):
            gpu = framework()
            where = f"{gpu.name} on {'the simulator' if SIMULATED else 'a GPU'}"
            peer = functools.partial(gpu.by_hand, SPANS, None)
            race(where, spans_on(typed(gpu.name)), peer, gpu.target, gpu.name)
            short_kernel(gpu)
            if not in_full:
                continue
            if state.routes.resolve("cuda")[0].name == gpu.name:  # "cuda" means only one of the two
                spellings("cuda", gpu.objects)
            other_forms(gpu.name, gpu.array())
            step_of_kernels(gpu)
            flatness(gpu)
            if framework is TorchCuda:
                outside_adapters()


def cuda_span():
    cuda(in_full=False)


def outside_adapters():
    sys.path.insert(0, str(common.ROOT / "examples"))
    from fast_adapter import FastCuda, PlainCuda

    _data = TorchCuda().array()  # without any, torch.accelerator looks for some at every span
    devtimer.register_backend("fast", FastCuda)
    devtimer.register_backend("plain", PlainCuda)
    names = ("torch.cuda", "fast", "plain", "torch.accelerator")
    names = [name for name in names if devtimer.devices(name)]
    built_in, fast, *others = interleave(*map(spans_on, names))
    ratio = median_ratio(fast, built_in)
    figure = f"{ratio:.2f}x of {statistics.median(built_in) / SPANS * 1e6:.2f} us"
    for name, times in zip(names[2:], others, strict=True):
        figure += f"; {name} {median_ratio(times, built_in):.2f}x"
    common.verdict("  a fast outside adapter", figure, "1.2x", ratio <= 1.2)
    devtimer._api.unregister_backend("fast"), devtimer._api.unregister_backend("plain")


def against(base, cases, rounds=ROUNDS):
    """Each case is a batch and the most that it may cost, as a multiple of the base."""
    base_times, *others = interleave(base, *(batch for batch, _ in cases.values()), rounds=rounds)
    for (case, (_, most)), times in zip(cases.items(), others, strict=True):
        ratio = median_ratio(times, base_times)
        common.verdict(f"  {case}", f"{ratio:.2f}x", f"{most}x", ratio <= most)


def spellings(literal, objects):
    """The ways in which programs name a device, each against the string as a literal."""
    print(f"       against the literal {literal!r}{with_torch()}:")
    cases = {
        "a string from argv": (spans_on(typed(literal)), 1.1),
        "no device": (spans_on(None), 1.5),
    }
    cases |= {case: (spans_on(thing), 1.5) for case, thing in objects.items()}
    against(spans_on(sys.intern(literal)), cases)


def host_spellings():
    torch, objects = sys.modules.get("torch"), {}
    if torch:
        objects = {"a torch.device": torch.device("cpu"), "a tensor": torch.empty(4)}
    if not SIMULATED and not (torch and torch.cuda.is_initialized()):  # or no device means that
        spellings("cpu", objects)


def listeners():
    """A span on the host while something listens, with a step after every 50 spans."""
    steps = functools.partial(spans_in_steps, typed("cpu"))

    def with_trace():
        devtimer.configure(trace=100_000)
        steps()
        devtimer.configure(trace=0)

    def with_subscriber():
        unsubscribe = devtimer.subscribe(bool, per="step")
        steps()
        unsubscribe()

    print(f"       against a span that nothing listens to{with_torch()}:")
    against(
        steps, {"with a trace": (with_trace, 3), "with a step subscriber": (with_subscriber, 3)}
    )


def other_forms(device, array):
    """The ways to write a span that must find their name, or the device of an argument."""
    decorated = devtimer.profile(lambda _: None)

    def unnamed():
        with devtimer.timed(device):
            pass

    def plain():
        with devtimer.timed(device, "span"):
            pass

    def repeated(span):
        return lambda: ([span() for _ in range(SPANS)], devtimer.snapshot())

    cases = {"unnamed": unnamed, "decorator with an array": functools.partial(decorated, array)}
    base, *others = interleave(*map(repeated, (plain, *cases.values())), rounds=15)
    ratios = (f"{c} {median_ratio(t, base):.2f}x" for c, t in zip(cases, others, strict=True))
    print("         against a named span:", ", ".join(ratios))


def short_kernel(gpu):
    """Behind earlier work, where events show the kernel alone, and on an idle stream."""

    def kernel():
        gpu.launch(20e-6)

    def checked(count, body):
        spans = []
        for _ in range(count):
            with devtimer.timed(gpu.name, "kernel") as span:
                body()
            spans.append(span)
        return [span.elapsed for span in spans]

    for situation, backlog, count in ("queued", 0.01, 50), ("idle", 0, 1):
        readings = {checked: [], gpu.by_hand: []}
        for _ in range(1000 // count):
            for timer, figures in readings.items():
                backlog and gpu.launch(backlog)
                figures.extend(timer(count, kernel))
        ours, raw = (statistics.median(figures) * 1e6 for figures in readings.values())
        low, _, high = (q * 1e6 for q in statistics.quantiles(readings[gpu.by_hand]))
        figure = f"{ours:.1f} us; raw events {raw:.1f} us, quartiles {low:.1f} to {high:.1f}"
        met = ours <= raw + max(high - low, 0.05 * raw)
        common.verdict(f"  a 20 us kernel, {situation}", figure, "no longer than raw", met)


def flatness(gpu):
    for case, (times, base) in (depth(gpu) | names(gpu) | backlog(gpu) | streams(gpu)).items():
        ratio = median_ratio(times, base)
        common.verdict(f"  cost with {case}", f"{ratio:.2f}x", "under 1.3x", ratio < 1.3)


def depth(gpu):
    plain = spans_on(gpu.name)

    def nested():
        with contextlib.ExitStack() as stack:
            for _ in range(20):
                stack.enter_context(devtimer.timed(gpu.name, "level"))
            plain()

    return {"20 deep, against 1": interleave(nested, plain, rounds=15)}


def names(gpu):
    """Nothing is read here, since a snapshot's own cost grows with the rows."""

    def among(count):
        chosen = [f"one of {count}: {number % count}" for number in range(4 * SPANS)]

        def batch():
            for name in chosen:
                with devtimer.timed(gpu.name, name):
                    pass

        return batch

    return {"30 names, against 1": interleave(among(30), among(1), rounds=31)}


def backlog(gpu):
    """Past a few hundred pending spans each needs new events; the cost must then stay flat."""

    def cost_with(count):
        gpu.launch(count * 40e-6)
        began = time.perf_counter()
        for _ in range(count):
            with devtimer.timed(gpu.name, "span"):
                pass
        waiting = time.perf_counter()
        gpu.synchronize()
        waited = time.perf_counter() - waiting
        devtimer.snapshot()
        return (time.perf_counter() - began - waited) / count

    rounds = [(cost_with(4000), cost_with(1000)) for _ in range(15)]
    return {"4,000 pending, against 1,000": list(zip(*rounds, strict=True))}


def streams(gpu):
    def across(count):
        chosen = [gpu.new_stream() for _ in range(count)]

        def batch():
            for number in range(16 * SPANS):  # a snapshot's own cost grows with the streams
                with devtimer.timed(name="span", stream=chosen[number % count]):
                    pass
            devtimer.snapshot()

        return batch

    counts = (4, 32) if isinstance(gpu, TorchCuda) else (4, 32, 128)  # torch has a pool of 32
    one, *many = interleave(*map(across, (1, *counts)), rounds=9)
    return {f"{n} streams, against 1": (times, one) for n, times in zip(counts, many, strict=True)}


def slowdown(times, base):
    """The median of the rounds' ratios, and half of its 95% interval by order statistics."""
    ratios = sorted(a / b - 1 for a, b in zip(times, base, strict=True))
    middle, reach = len(ratios) // 2, round(0.98 * len(ratios) ** 0.5)
    reach = min(reach, (len(ratios) - 1) // 2)
    return ratios[middle], (ratios[middle + reach] - ratios[middle - reach]) / 2


def step_overhead(case, device, part, finish, peers, rounds=150):
    """A step of 30 parts: untimed, with a span around each, and timed in each peer's way."""
    names = [f"part {number}" for number in range(30)]

    def untimed():
        for _ in range(30):
            part()
        finish()

    def timed():
        for name in names:
            with devtimer.timed(device, name):
                part()
        devtimer.step()
        finish()

    base, ours, *theirs = interleave(untimed, timed, *peers.values(), rounds=rounds)
    slower, error = slowdown(ours, base)
    figure = f"{slower:+.2%} (within {error:.2%}) on {statistics.median(base) * 1e3:.0f} ms"
    for peer, times in zip(peers, theirs, strict=True):
        figure += f"; {peer} {slowdown(times, base)[0]:+.2%}"
    is_clear = abs(slower - 0.01) > error
    common.verdict(case, figure, "under 1%", slower < 0.01 if is_clear else None)
    return untimed


def step_of_kernels(gpu):
    """When the host sets the pace, a span's cost cannot hide behind the device."""

    def part(on_host, on_device):
        until = time.perf_counter() + on_host / 30
        gpu.launch(on_device / 30)
        while time.perf_counter() < until:
            pass

    for limit, seconds in ("device", (0.03, 0.07)), ("host", (0.07, 0.03)):
        body = functools.partial(part, *seconds)
        peers = {
            "events by hand": functools.partial(gpu.by_hand, 30, body),
            "floor": bare_calls(gpu.name, 1, 30, body),
        }
        step_overhead(f"  a {limit}-bound step", gpu.name, body, gpu.synchronize, peers)


def training_step():
    import codetiming
    import torch

    device = "cuda" if torch.cuda.is_available() and not SIMULATED else "cpu"
    torch.set_num_threads(1)  # a second thread adds more noise than there is overhead
    width = 4096 if device == "cuda" else 184
    layers = (torch.nn.Linear(width, width), torch.nn.GELU(), torch.nn.Linear(width, width))
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(width, width, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    finish = getattr(torch, device).synchronize

    def part():
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def with_codetiming():
        for _ in range(30):
            with codetiming.Timer("part", logger=None):
                part()
        finish()

    def with_two_clock_reads():
        for _ in range(30):
            with contextlib.nullcontext():
                time.perf_counter(), part(), time.perf_counter()
        finish()

    peers = {"codetiming": with_codetiming, "floor": with_two_clock_reads}
    untimed = step_overhead(f"a training step on {device}", device, part, finish, peers, 700)

    def profiled():
        with torch.profiler.profile():
            untimed()

    print(f"         torch.profiler {slowdown(*interleave(profiled, untimed))[0]:+.1%}")


def available():
    installed = importlib.util.find_spec
    if installed("codetiming"):
        yield cpu
    yield from (disabled, host_spellings, listeners)
    yield cuda
    if installed("torch") and installed("codetiming") and not SIMULATED:
        importlib.import_module("torch")
        yield from (cpu, disabled, host_spellings, listeners, training_step)
    if devtimer.devices("dpctl"):
        yield sycl  # last, since its device then becomes that of spans that name none


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seconds", type=float)
    print("A floor is the cost of only those calls to the runtime that the check needs.")
    for run_case in [
        globals()[n] for n in parser.parse_args(namespace=limits).cases
    ] or available():
        run_case()
        state.renew()  # or one case's steps would have all later spans logged
    common.finish()
