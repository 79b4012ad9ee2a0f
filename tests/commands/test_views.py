"""`devtimer top` and the HTML page."""

import copy
import io
import os
import pty
import random
import select
import shutil
import signal
import subprocess
import sys
import time

import pytest
from jobs import job
from support import ROOT, cli, output

from devtimer import Profile
from devtimer._analysis.data import Memory
from devtimer._analysis.samples import Samples, Seen, SeenAt
from devtimer._cli.following import Followed

ODD = "<img src=x onerror=alert(1)>\"'$a$ [b]é\x1b[2J"


def a_job(ranks=4, steps=300, name="forward"):
    """Rank 2's loader turns slow at two thirds of the run."""
    rng = random.Random(0)

    def work(rank, step):
        late = 0.03 * (rank == 2 and 3 * step > 2 * steps)
        noise = rng.uniform(0.95, 1.05)
        return {"data": 0.005 + late, name: 0.02 * noise, "backward": 0.04, "all_reduce": 0.004}

    profile = job(ranks, work, steps, meeting="all_reduce")
    for process in profile._processes:
        history = process.history
        history.amounts = {name: [4096.0 * count for count in history.counts]}
        process.counts, process.size = {name: 4096.0 * steps}, ranks
        process.periodic, process.saved_at, process.saves_every = True, time.time(), 30
        process.memory = [Memory("cuda:0", 9 * 10**9, [1, 2, 3], [10**9, 2 * 10**9, 3 * 10**9])]
        seen, line = {"data": Seen(6.0, 2.0, 1.0)}, SeenAt("train.py", 7, name, 2.0, 1.0)
        process.samples = Samples(600, 0.06, by_path=seen, lines=[line])
    return profile


def save_ranks(profile, folder, ranks):
    for rank in ranks:
        Profile([profile._processes[rank]]).save(folder / f"run-{rank}.json")


def test_top_shows_the_trend_the_phases_and_the_ranks(tmp_path):
    save_ranks(a_job(name=ODD), tmp_path, range(3))
    os.utime(tmp_path / "run-1.json", (0, time.time() - 3000))
    (tmp_path / "run-3.json").write_text('{"format":"devtimer","vers')
    printed = output(cli("top", "--once", tmp_path / "run-{rank}.json"))
    words = " ".join(printed.split())
    assert "Step 300: 99" in words
    assert "longer than before" in words
    assert "Straggler: rank 2" in words
    assert "run-3.jsonistruncated" in words.replace(" ", "")  # a long path may break anywhere
    assert [line.split()[0] for line in printed.splitlines()[-3:]] == ["0", "1", "2"]
    assert printed.splitlines()[-2].endswith("50 min")
    assert "\x1b" not in printed
    assert "[b]" in printed


def test_new_ranks_and_half_written_files(tmp_path):
    profile = a_job(steps=10)
    followed = Followed([str(tmp_path / "run-0.json")])
    assert (followed.refresh(), followed.processes) == (False, [])
    save_ranks(profile, tmp_path, [0])
    assert (followed.refresh(), followed.refresh()) == (True, False)
    save_ranks(profile, tmp_path, [1, 3])
    shutil.copy(tmp_path / "run-1.json", tmp_path / "run-1.attempt1.json")
    followed.refresh()
    (tmp_path / "run-1.json").write_text("")
    (tmp_path / "run-3.json").unlink()
    followed.refresh()
    assert [process.rank for process in followed.processes] == [0, 1]
    assert "is empty" in followed.problems[0]


def test_into_a_pipe_it_ends_with_the_job():
    assert "finished" in output(cli("top", ROOT / "tests" / "samples" / "profile-v1.json"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--once", "none.json"], "devtimer run -o"),
        (["--once", ROOT / "tests" / "samples" / "ops-v1.json"], "an ops file"),
        (["--interval", "0", "x"], "use 0.05"),
    ],
)
def test_a_wrong_call_of_top(arguments, cause):
    result = cli("top", *arguments)
    assert (result.returncode, cause in result.stderr) == (2, True)


def test_on_a_terminal_it_waits_follows_and_leaves_at_ctrl_c(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "devtimer", "top", "--interval", "0.1", str(tmp_path)]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "34"}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
    process = subprocess.Popen(command, stdout=theirs, cwd=ROOT, env=environment)
    signal.signal(signal.SIGINT, before)

    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0]
            seen += os.read(ours, 65536)

    try:
        read_until(b"Waiting for a profile")
        save_ranks(a_job(40, 30), tmp_path, range(40))
        read_until(b"more ranks, whose oldest file")
        process.send_signal(signal.SIGINT)
        read_until(b"\x1b[?1049l")  # the terminal has its own screen back
        assert process.wait(30) == 130
    finally:
        process.kill(), process.wait(), os.close(ours), os.close(theirs)


def page_of(profile):
    profile.report(text := io.StringIO(), format="html")
    return text.getvalue()


def test_the_page_of_1024_ranks_is_small():
    (one,) = job(1, lambda *_: {f"span {n}x{n}": 0.001 * n for n in range(50)}, 12)._processes
    processes = [copy.copy(one) for _ in range(1024)]
    for rank, process in enumerate(processes):
        process.rank = rank
    page = page_of(Profile(processes))
    assert page.count("<b ") == 1024
    assert len(page) < 500_000


@pytest.mark.parametrize("kind", ["profile", "benchmark", "ops"])
def test_every_kind_of_file_has_a_page(kind):
    page = output(cli("report", ROOT / "tests" / "samples" / f"{kind}-v1.json", "--format", "html"))
    assert page.startswith("<!doctype html>")
    assert "<table>" in page


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("TESTS_NEED_A_BROWSER")
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)


@pytest.mark.framework
@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("width", [400, 1100])
def test_the_page_in_a_browser(browser, tmp_path, theme, width):
    (file := tmp_path / "run.html").write_text(page_of(a_job(name=ODD)), "ascii")
    page = browser.new_page(color_scheme=theme, viewport={"width": width, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert requests == [file.as_uri()]
    assert page.locator("img, script").count() == 0
    assert ODD.replace("\x1b", "\\x1b") in page.locator("td").all_inner_texts()
    headings = ["What to change", "Lines", "Where the step goes", "History", "Ranks", "Notes"]
    assert page.locator("h2").all_inner_texts() == headings
    assert page.locator(".map .late").all_inner_texts() == ["2"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    columns = page.locator("svg").first.locator("g")
    assert columns.last.bounding_box()["height"] > 1.3 * columns.first.bounding_box()["height"]
    colours = "e => ['color', 'backgroundColor'].map(k => +getComputedStyle(e)[k].match(/\\d+/)[0])"
    ink, paper = page.locator(".devtimer").evaluate(colours)
    assert (ink - paper if theme == "dark" else paper - ink) > 180
    page.close()
