"""`devtimer run --kernels`, on the CPU."""

import sys
import textwrap

import pytest
from support import ROOT, cli, output, rows, run

from devtimer import Profile
from devtimer._analysis.findings.captures import _afterwards
from devtimer._analysis.kernels import Capture

TRAIN = """
import time, torch
torch.manual_seed(0)
net, x = torch.nn.Linear(64, 64), torch.ones(8, 64)
optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
def train(steps, each=lambda step: None):
    for step in range(steps):
        net(x).sum().backward()
        optimizer.step()
        time.sleep(0.02), each(step)
"""


def captured(folder, source):
    (folder / "job.py").write_text(TRAIN + textwrap.dedent(source))
    result = cli("run", "--kernels", "-o", "run.json", "job.py", cwd=folder)
    printed, profile = output(result), Profile.load(folder / "run.json")
    return profile, " ".join(str(profile).split()), printed


@pytest.mark.framework
@pytest.mark.slow
def test_a_capture_is_reported_kept_and_left_out_of_the_statistics(tmp_path):
    source = """
        def slower_while_profiled(step):
            time.sleep(0.5 * torch.autograd.profiler._is_profiler_enabled)
        train(60, slower_while_profiled)
        print(net.weight.sum().item())
    """
    profile, words, printed = captured(tmp_path, source)
    (process,) = profile._processes
    assert (process.steps, rows(profile)["forward"]["count"]) == (56, 56)
    assert process.step_times.maximum < 0.5 < min(process.capture.during)
    assert "--kernels profiled 3 steps" in words and "aten::addmm 3 " in words
    assert Profile.load(tmp_path / "run.kernels.json.gz")._processes[0].kernels == process.kernels
    assert printed == output(run(sys.executable, "job.py", cwd=tmp_path))


@pytest.mark.framework
@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("train(5)", "ended before it had settled"),
        ("torch.profiler.profile.export_chrome_trace = None\ntrain(40)", "profiler raised"),
        (
            """
            def profile_once(step):
                if torch.autograd.profiler._is_profiler_enabled:
                    with torch.profiler.profile() as own:
                        net(x)
                    assert any(each.name == "aten::addmm" for each in own.events())
            train(40, profile_once)
            """,
            "has a profiler of its own",
        ),
        (
            """
            import threading
            def profile_elsewhere(step):
                if torch.autograd.profiler._is_profiler_enabled:
                    threading.Thread(target=torch.profiler.profile).start()
            train(40, profile_elsewhere)
            assert not torch.autograd._profiler_enabled()
            """,
            "has a profiler of its own",
        ),
        (
            """
            import threading
            for _ in range(15):
                (thread := threading.Thread(target=train, args=[3])).start(), thread.join()
            """,
            "in its main thread",
        ),
        (
            """
            import os, signal
            def fork(step):
                if torch.autograd.profiler._is_profiler_enabled:
                    if not os.fork():
                        signal.alarm(60), exit(3)
                    assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
            train(60, fork)
            """,
            "kept starting processes",
        ),
    ],
)
def test_a_capture_that_cannot_be_taken_says_why_and_harms_nothing(source, fault, tmp_path):
    assert fault in captured(tmp_path, source)[1]


@pytest.mark.framework
@pytest.mark.slow
@pytest.mark.parametrize("ending", ["None", "devtimer.step()"])
def test_steps_after_a_capture_keep_their_numbers(ending, tmp_path):
    source = f"""
        import devtimer
        net.register_forward_hook(lambda *_: time.sleep(len(done) == 50))
        done = []
        train(60, lambda step: done.append({ending}))
    """
    assert "Slow step 50:" in captured(tmp_path, source)[1]


@pytest.mark.framework
@pytest.mark.slow
def test_the_programs_own_steps_and_an_exit_in_the_middle(tmp_path):
    source = """
        import devtimer
        profiled = []
        def end_step(step):
            devtimer.step()
            profiled.extend([step] * torch.autograd.profiler._is_profiler_enabled)
            len(profiled) == 3 and exit()
        train(60, end_step)
    """
    assert "--kernels profiled 1 step " in captured(tmp_path, source)[1]


@pytest.mark.framework
@pytest.mark.slow
def test_timing_that_the_program_turns_off_during_a_capture_stays_off(tmp_path):
    source = """
        import devtimer
        train(60, lambda _: torch.autograd.profiler._is_profiler_enabled and devtimer.disable())
        with devtimer.timed("cpu", "afterwards"): pass
    """
    assert set(rows(captured(tmp_path, source)[0])) == {"forward", "backward", "optimizer"}


@pytest.mark.framework
@pytest.mark.slow
def test_the_check_of_qualification_passes_on_the_cpu():
    assert "is right" in output(run(sys.executable, ROOT / "tools" / "known_kernels.py", "cpu"))


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ([1.0, 1.02, 1.01] * 5, "did not stay slower"),
        ([1.2, 1.22, 1.21] * 5, "the job stayed slower"),
        ([0.9, 1.2, 1.5] * 5, "may have stayed slower"),
        ([2.0], "Too few steps"),
    ],
)
def test_whether_the_job_stayed_slower(after, words):
    assert words in _afterwards(Capture(before=[1.0, 1.01, 1.02] * 5, after=after))
