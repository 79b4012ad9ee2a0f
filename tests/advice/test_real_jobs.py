"""Advice on unedited programs. Their faults are gross, so that a busy machine cannot hide them."""

import sys
import textwrap

import pytest
from support import cli, output, run

from devtimer import Profile

pytestmark = pytest.mark.slow

TRAIN = """
import gc, os, random, sys, threading, time, torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
def train(loader, epochs=1, each_step=lambda: time.sleep(0.002)):
    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for _ in range(epochs):
        for x in loader:
            net(x).sum().backward()
            optimizer.step()
            each_step()
def read(seconds=0.02):
    time.sleep(seconds)
    return torch.rand(2) + random.random()
class Mapped(Dataset):
    def __init__(self, length=60, sample=read):
        self.length, self.sample = length, sample
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        return self.sample()
"""


def profile_of(folder, source, head=TRAIN):
    (folder / "job.py").write_text(head + textwrap.dedent(source))
    result = cli("run", "-o", "run.json", "job.py", cwd=folder, env={"OMP_NUM_THREADS": 1})
    assert "devtimer may miss" not in result.stderr
    return Profile.load(folder / "run.json"), output(result)


def first_of(kind, profile):
    found = [each for each in profile.advice() if each.kind == kind]
    assert found, str(profile)
    return found[0]


@pytest.mark.framework
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_workers_line_is_found_and_random_streams_are_left_alone(method, tmp_path):
    source = f"""
        if __name__ == "__main__":
            torch.manual_seed(0)
            loader = DataLoader(Mapped(90), num_workers=1, multiprocessing_context={method!r})
            train(print(x.tolist()) or x for x in loader)
    """
    profile, printed = profile_of(tmp_path, source)
    advice = first_of("loader", profile)
    assert (advice.lines[0].function, advice.gain > 0.3) == ("read", True)
    assert "as for a disk" in advice.text
    assert printed == output(run(sys.executable, "job.py", cwd=tmp_path))


@pytest.mark.framework
def test_an_iterable_data_set_and_its_collation(tmp_path):
    source = """
        class Stream(IterableDataset):
            def __iter__(self):
                return (torch.ones(2) for _ in range(50))
        def pad(samples):
            time.sleep(0.05)
            return torch.stack(samples)
        train(DataLoader(Stream(), num_workers=2, collate_fn=pad))
    """
    assert first_of("loader", profile_of(tmp_path, source)[0]).lines[0].function == "pad"


@pytest.mark.framework
def test_only_the_awaited_batches_are_blamed(tmp_path):
    source = """
        def rare():
            time.sleep(0.7)
        class Uneven(Mapped):
            def __getitem__(self, index):
                index % 40 == 20 and rare()
                return read(0.03)
        train(DataLoader(Uneven(80), num_workers=1), each_step=lambda: time.sleep(0.06))
    """
    lines = first_of("loader", profile_of(tmp_path, source)[0]).lines
    assert lines[0].function == "rare"


@pytest.mark.framework
def test_restarts_are_counted_and_leave_no_descriptors(tmp_path):
    source = """
        loader = DataLoader(Mapped(4, lambda: read(0)), num_workers=1,
                            worker_init_fn=lambda _: time.sleep(0.3))
        train(loader, 8)
        links = [f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd")]
        print(sum("memfd:devtimer" in os.path.realpath(link) for link in links))
    """
    profile, printed = profile_of(tmp_path, source)
    assert "persistent_workers=True" in first_of("loader", profile).text
    (loader,) = profile._processes[0].loaders
    assert (loader.restarts, loader.taken, printed) == (7, 32, "0")


ARITHMETIC = """
import math, time
def work():
    for number in range(100_000):
        number = number * 1.5 + number / 3 - number * number
        math.fabs(number)
    time.sleep(0.02)
    return number
"""


def assert_only_arithmetic_is_approximate(lines):
    found = {line.line: line.is_approximate for line in lines}
    assert (found[6], found[7]) == (True, False)


@pytest.mark.alone
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows an interruption")
def test_a_call_is_not_blamed_for_the_arithmetic_before_it(tmp_path):
    profile, _ = profile_of(tmp_path, "for _ in range(60): work()", head=ARITHMETIC)
    assert_only_arithmetic_is_approximate(first_of("code", profile).lines)
    words = " ".join(str(profile).split())
    assert "job.py:6 in work (math.fabs) or the Python near it" in words
    assert "(time.sleep) or" not in words


@pytest.mark.alone
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that threads compete")
def test_nor_is_one_beside_a_busy_thread(tmp_path):
    source = """
        import threading
        def spin():
            while True:
                pass
        threading.Thread(target=spin, daemon=True).start()
        for _ in range(100): work()
    """
    profile, _ = profile_of(tmp_path, source, head=ARITHMETIC)
    assert {line.line: line.is_approximate for line in profile.diagnosis().host_lines}[6]


@pytest.mark.alone
@pytest.mark.framework
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows an interruption")
def test_nor_is_one_in_a_loaders_worker(tmp_path):
    source = "train(DataLoader(Mapped(60, lambda: torch.ones(2) * work()), num_workers=1))"
    profile, _ = profile_of(tmp_path, source, head=ARITHMETIC + TRAIN)
    assert_only_arithmetic_is_approximate(first_of("loader", profile).lines)


@pytest.mark.alone
def test_a_program_without_a_framework_gets_its_lines(tmp_path):
    source = """
        import json, time
        def parse():
            time.sleep(0.06)
        def solve():
            time.sleep(0.02)
        for _ in range(40):
            parse(), solve()
    """
    profile, _ = profile_of(tmp_path, source, head="")
    first, second = profile.diagnosis().host_lines[:2]
    assert (first.function, second.function) == ("parse", "solve")
    assert first.share / (first.share + second.share) == pytest.approx(0.75, abs=0.12)
    assert first_of("code", profile).lines[0].function == "parse"


@pytest.mark.framework
def test_the_collector_and_a_switch_are_named(tmp_path):
    source = """
        kept = [[number] for number in range(300_000)]
        with torch.autograd.set_detect_anomaly(True):
            train(torch.ones(12, 2), each_step=lambda: (gc.collect(), time.sleep(0.1)))
    """
    profile, _ = profile_of(tmp_path, source)
    assert first_of("collector", profile).lines[0].function == "<lambda>"
    assert "torch's anomaly detection" in profile._processes[0].samples.load.switches


@pytest.mark.alone
def test_a_narrow_affinity_makes_the_lines_innocent(tmp_path):
    source = """
        import os, time
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        child, end = os.fork(), time.monotonic() + 2
        while time.monotonic() < end:
            pass
        os.wait() if child else os._exit(0)
    """
    assert first_of("cores", profile_of(tmp_path, source, head="")[0]).gain > 0.3


@pytest.mark.framework
def test_training_and_validation_are_told_apart_and_reset_forgets(tmp_path):
    source = """
        import devtimer
        net, slow = torch.nn.Linear(2, 1), torch.tensor(0.2).share_memory_()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        training = DataLoader(Mapped(6, lambda: read(slow.item())), 1, num_workers=1,
                              persistent_workers=True)
        validation = DataLoader(Mapped(3, lambda: read(0.2)), num_workers=1)
        for epoch in range(4):
            if epoch == 1:
                slow.zero_(), devtimer.reset()
            for x in training:
                net(x).sum().backward(), optimizer.step()
            for x in validation:
                with torch.no_grad():
                    net(x)
    """
    loaders = profile_of(tmp_path, source)[0]._processes[0].loaders
    is_slow = {each.path: each.seconds / each.made > 0.04 for each in loaders}
    assert is_slow == {"data": False, "eval/data": True}


@pytest.mark.framework
def test_a_process_that_another_thread_starts_meanwhile_gets_nothing_of_the_loaders(tmp_path):
    source = """
        import multiprocessing
        context, others = multiprocessing.get_context("spawn"), []
        class Pickled(Mapped):
            def __getstate__(self):
                thread = threading.Thread(target=lambda: others.append(context.Process(target=int)))
                thread.start(), thread.join()
                return vars(self)
        if __name__ == "__main__":
            train(DataLoader(Pickled(2), num_workers=1, multiprocessing_context=context))
            others[0].start(), others[0].join()
            print(others[0].exitcode)
    """
    assert profile_of(tmp_path, source)[1] == "0"


def test_the_services_of_multiprocessing_are_no_part_of_the_program(tmp_path):
    source = """
        import multiprocessing, time
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=int).start()
            time.sleep(3)
    """
    profile, _ = profile_of(tmp_path, source, head="")
    assert ("resource_tracker" in str(profile), "The 2 runs" in str(profile)) == (False, False)
