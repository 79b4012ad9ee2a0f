import csv
import html
import io
import json
import re

import pytest
from support import ROOT, caught, cli, output, work

import devtimer
from devtimer._analysis.data import Run

NASTY = ["=1+1", "[red]x[/red]", "a|b", "\x1b[2Jwipe\r\nline", "<b>&amp;", "`*_\\", ":smile:", "@x"]


def printed(**options):
    devtimer.report(file=(file := io.StringIO()), **options)
    return file.getvalue()


def timed_for(clock, name, seconds):
    with devtimer.timed("cpu", name):
        clock.advance(seconds - clock.read_cost)


def test_the_table(clock):
    for call in range(5):
        with devtimer.timed("cpu", "step"):
            timed_for(clock, "solve", 0.557 if call == 0 else 0.025)
            clock.advance(0.01)
    profile = devtimer.snapshot()
    profile._processes[0].run = Run(0.8, after=0.79, devtimer=0.01)
    assert printed(profile=profile) == (
        "The host limits the run: no accelerator is at work, unless it is one that\n"
        "devtimer cannot see. 'step/solve' takes the most, 82% of the run.\n"
        "The run took 800 ms, with 10.0 ms (1%) in devtimer's own work.\n"
        "\n"
        "On cpu; shares are of the run\n"
        "span                count   median     p99   total     self  share  bound\n"
        "step                    5  35.0 ms  567 ms  707 ms  50.0 ms    88%      -\n"
        "  solve                 5  25.1 ms  557 ms  657 ms   657 ms    82%      -\n"
        "(outside any span)                                             10%\n"
        "\n"
        "Slow first calls, included in the totals: 'step' 567 ms against 35.0 ms,\n"
        "'step/solve' 557 ms against 25.1 ms.\n"
    )


def test_long_wide_and_deep_names_fit_80_columns_whole(sim, monkeypatch):
    from rich.cells import cell_len

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")

    @devtimer.profile("cpu", name="r")
    def recurse(depth):
        return recurse(depth - 1) if depth else work(sim, 0.01, "層" * 30)

    recurse(60)
    work(sim, 0.01, long := "encoder.layers.11.self_attention.query_key_value")
    text = printed()
    assert max(map(cell_len, text.splitlines())) <= 80
    assert long in text
    assert "\x1b" not in text


def test_figures_that_are_not_confirmed_device_readings_are_pointed_out(sim, clock):
    liar = type(sim)("liar", now=lambda: clock.true)
    liar.rate, sim.tick = 2, 1e-3
    with caught():
        work(liar, 0.01, "lied")
    work(sim, 0.002, "short")
    text = " ".join(printed().split())
    assert "lied * liar:0" in text
    assert "* Host-timed, not by the device's clock: 'lied' 1 of 1." in text
    assert "? Unconfirmed, or their work may be elsewhere: 'short' 1 of 1." in text
    assert "The clock of liar:0 is bad: the device counted" in text


@pytest.fixture
def nasty_names():
    for name in [*NASTY, "lone \udc80"]:
        with devtimer.timed("cpu", name):
            pass
    return [*NASTY[:3], r"\x1b[2Jwipe\r\nline", *NASTY[4:], r"lone \udc80"]


def test_names_stay_text_in_a_table(nasty_names):
    lines = printed().partition("\nspan ")[2].splitlines()[1:]
    assert len(lines) >= len(nasty_names)
    assert all(line.startswith(name) for line, name in zip(lines, nasty_names, strict=False))


def test_names_stay_text_in_csv(nasty_names):
    paths = [row["path"] for row in csv.DictReader(io.StringIO(printed(format="csv")))]
    assert paths == ["'" * (name[0] in "=@") + name for name in nasty_names]


def test_names_stay_text_in_markdown(nasty_names):
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(printed(format="markdown"))
    cells = re.findall(r"<tr>\n<td>([^<]*)</td>", page)
    assert [html.unescape(cell) for cell in cells if cell != "(outside any span)"] == nasty_names


def test_names_are_whole_in_json(nasty_names):
    rows = json.loads(printed(format="json"), parse_constant=pytest.fail)["rows"]
    assert [row["path"] for row in rows][:-1] == NASTY


def test_a_stream_that_takes_only_ascii(nasty_names):
    with devtimer.timed("cpu", "é"):
        pass
    devtimer.report(file=(file := io.TextIOWrapper(io.BytesIO(), "ascii")))
    assert b"\\xe9" in file.buffer.getvalue()


def test_nothing_timed_and_a_wrong_format():
    assert printed().splitlines()[0] == "No span has been timed."
    assert str(devtimer.Profile.merge([])) == "No span has been timed."
    assert printed(format="csv").startswith("path,device,count,total,self,")
    with pytest.raises(ValueError, match="use table, json, csv, markdown or html"):
        printed(format="xml")


@pytest.fixture
def layers(clock):
    for _ in range(5):
        timed_for(clock, "data", 0.001)
        with devtimer.timed("cpu", "forward"):
            for number in range(12):
                with devtimer.timed("cpu", f"blocks.{number}"):
                    timed_for(clock, "attention", 0.01 if number == 7 else 0.002)
            timed_for(clock, "head", 0.0053)
        clock.advance(0.002)
        devtimer.step()


def table_lines(**options):
    table = printed(**options).partition("\nspan ")[2].partition("\n\n")[0]
    return [re.split(r"(?<=\S) +(?=\d)", line) for line in table.splitlines()[1:]]


def test_like_layers_fold_and_a_slow_one_keeps_its_line(layers):
    assert [(line[0], line[1], line[-1].split()[0]) for line in table_lines()] == [
        ("data", "5", "2%"),
        ("forward", "5", "93%"),
        ("  blocks.* (x11)", "55", "55%"),
        ("    attention", "55", "55%"),
        ("  blocks.7", "5", "25%"),
        ("    attention", "5", "25%"),
        ("  head", "5", "13%"),
        ("(outside any span)", "2.00 ms", "5%"),
    ]
    assert len(json.loads(printed(format="json"))["rows"]) == len(devtimer.snapshot().rows()) == 27


def test_lines_of_a_file_do_not_fold(clock):
    for line in range(10, 20):
        timed_for(clock, f"train.py:{line}", 0.001)
    assert sum(line[0].startswith("train.py") for line in table_lines()) == 10


def test_depth_and_top(layers, tmp_path):
    assert [line[0] for line in table_lines(depth=1)] == ["data", "forward", "(outside any span)"]
    assert [line[0].strip() for line in table_lines(top=2)][:-1] == ["forward", "blocks.* (x11)"]
    assert "leaves out: 5." in printed(top=2)
    devtimer.snapshot().save(file := tmp_path / "run.json")
    shown = output(cli("report", file, "--format", "csv", "--depth", 2, "--top", 3))
    paths = [row["path"] for row in csv.DictReader(io.StringIO(shown))]
    assert paths == ["forward", "forward/blocks.7", "forward/head"]
    for options in {"depth": 0}, {"top": -1}, {"top": 1.5}, {"depth": "2"}:
        with pytest.raises(ValueError, match="use a whole number from 1"):
            printed(**options)
    refusal = cli("report", ROOT / "tests/samples/benchmark-v1.json", "--top", 3)
    assert (refusal.returncode, "are for profiles" in refusal.stderr) == (2, True)


def test_json_and_csv_carry_the_diagnosis_and_the_step(layers):
    document = json.loads(printed(format="json"), parse_constant=pytest.fail)
    assert document["diagnosis"] == vars(devtimer.snapshot().diagnosis())
    assert document["conclusion"] == document["diagnosis"]["text"]
    data = next(csv.DictReader(io.StringIO(printed(format="csv"))))
    figures = [float(data[key]) for key in ("step", "per_step", "share")]
    assert figures == pytest.approx([0.0403, 0.001, 0.0248], rel=0.01)
