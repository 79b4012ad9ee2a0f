import csv
import html
import io
import json
import re

import pytest
from support import caught, work

import devtimer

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
    assert printed() == (
        "On cpu\n"
        "span     count   median     p99   total     self  share  bound\n"
        "step         5  35.0 ms  546 ms  707 ms  50.0 ms   100%      -\n"
        "  solve      5  25.1 ms  536 ms  657 ms   657 ms    93%      -\n"
        "\n"
        "Slow first calls, included in the totals: 'step' 567 ms against 35.0 ms,\n"
        "'step/solve' 557 ms against 25.1 ms.\n"
        "Only the host was timed; 'step/solve' takes the most, 71% of the usual time.\n"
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
    assert "? Unconfirmed, though nothing contradicts them: 'short' 1 of 1." in text
    assert "The clock of liar:0 is bad: the device counted" in text


@pytest.fixture
def nasty_names():
    for name in [*NASTY, "lone \udc80"]:
        with devtimer.timed("cpu", name):
            pass
    return [*NASTY[:3], r"\x1b[2Jwipe\r\nline", *NASTY[4:], r"lone \udc80"]


def test_names_stay_text_in_a_table(nasty_names):
    lines = printed().splitlines()[2:]
    assert all(line.startswith(name) for line, name in zip(lines, nasty_names, strict=False))


def test_names_stay_text_in_csv(nasty_names):
    paths = [row["path"] for row in csv.DictReader(io.StringIO(printed(format="csv")))]
    assert paths == ["'" * (name[0] in "=@") + name for name in nasty_names]


def test_names_stay_text_in_markdown(nasty_names):
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(printed(format="markdown"))
    cells = re.findall(r"<tr>\n<td>([^<]*)</td>", page)
    assert list(map(html.unescape, cells)) == nasty_names


def test_names_are_whole_in_json(nasty_names):
    rows = json.loads(printed(format="json"), parse_constant=pytest.fail)["rows"]
    assert [row["path"] for row in rows][:-1] == NASTY


def test_a_stream_that_takes_only_ascii(nasty_names):
    with devtimer.timed("cpu", "é"):
        pass
    devtimer.report(file=(file := io.TextIOWrapper(io.BytesIO(), "ascii")))
    assert b"\\xe9" in file.buffer.getvalue()


def test_nothing_timed_and_a_wrong_format():
    assert printed() == "No span has been timed.\n"
    assert printed(format="csv").startswith("path,device,count,total,self,")
    with pytest.raises(ValueError, match="use table, json, csv or markdown"):
        printed(format="xml")
