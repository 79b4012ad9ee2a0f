"""The tree of rows: names that contain slashes, deep paths, and recursion."""

import csv
import io
import json
import random
import re
import time

import pytest
from support import ROOT, rows

from devtimer import Profile
from devtimer._analysis import paths, storage
from devtimer._analysis.data import Clock, Process
from devtimer._statistics import Statistics


def row(*seconds, **sums):
    statistics = Statistics()
    statistics.add(list(seconds))
    for name, value in ({"host_total": statistics.total} | sums).items():
        setattr(statistics, name, value)
    return statistics


def process(table, device="cpu", **fields):
    """`table` maps the names along each path to its statistics."""
    return Process(
        {("/".join(names), device): statistics for names, statistics in table.items()},
        names={"/".join(names): names for names in table if "/" in "".join(names)},
        **fields,
    )


def printed(profile, format):
    profile.report(text := io.StringIO(), format=format)
    return text.getvalue()


def shares(profile):
    """The indented name and the share on each line of the table."""
    found = re.findall(r"^( *\S.*?)  .* (\d+)% +\S+$", str(profile), re.MULTILINE)
    return [(name, int(share)) for name, share in found]


def conclusion(profile):
    return json.loads(printed(profile, "json"))["conclusion"]


ROUTES = {
    ("GET /a",): row(0.3),
    ("GET /a/b",): row(0.7),
    ("GET /a/b", "db/read"): row(0.07),
    ("GET /a", "c"): row(0.03),
}


def test_a_slash_in_a_name_makes_no_parent_also_after_saving_and_merging(tmp_path):
    Profile([process(ROUTES)]).save(tmp_path / "p.json")
    loaded = Profile.load(tmp_path / "p.json")
    for profile in loaded, Profile([process({})]).merge(loaded, loaded):
        assert shares(profile) == [("GET /a", 30), ("  c", 3), ("GET /a/b", 70), ("  db/read", 7)]
        assert "most, 70% of the time in spans, or 63% without the spans" in conclusion(profile)
        assert list(rows(profile)) == ["GET /a", "GET /a/b", "GET /a/b/db/read", "GET /a/c"]


def test_without_names_a_path_splits_at_every_slash():
    (released := process(ROUTES)).names = {}
    assert [name for name, _ in shares(Profile([released]))] == [
        "GET /a",
        "  b",
        "    db/read",
        "  c",
    ]


def test_a_straggler_is_not_hidden_by_a_sibling_that_begins_with_its_name():
    ranks = [
        process({("io",): row(*[load] * 9), ("io/sum",): row(*[0.1] * 9)}, rank=rank)
        for rank, load in enumerate([0.01, 0.03])
    ]
    assert Profile(ranks).stragglers() == [(1, "io", pytest.approx(0.02))]


@pytest.mark.parametrize("seed", range(20))
def test_the_parent_is_the_nearest_ancestor_that_has_a_row(seed):
    rng, words = random.Random(seed), ["a", "a b", "a/b", "b", "/", "a/", "/b", "ab"]
    chains = (tuple(rng.choices(words, k=rng.randint(1, 4))) for _ in range(60))
    names = {"/".join(chain): chain for chain in chains}
    for path, parent in paths.parents(names, names).items():
        ancestors = ["/".join(names[path][:end]) for end in range(1, len(names[path]))]
        assert parent == max([p for p in ancestors if p in names], key=len, default="")


@pytest.mark.parametrize("format", ["table", "markdown"])
def test_a_very_deep_path_is_reported_in_linear_time(format):
    deep = ("ab",) * 400_000  # quadratic work would take minutes
    ranks = [process({deep[:1]: row(2.0), deep: row(1.0)}, rank=rank) for rank in (0, 1)]
    began = time.process_time()
    assert "50%" in printed(Profile(ranks), format)
    assert time.process_time() - began < 30


def test_nested_time_counts_once_in_totals_and_not_in_the_other_figures(tmp_path):
    # Three calls, each inside the one before.
    calls = row(3.0, 2.0, 1.0, nested=3.0, inner=3.0, host_total=0.6)
    table = {("f",): row(4.0, inner=3.0), ("f", "f (recursive)"): calls}
    Profile([process(table, "sim:0")]).save(tmp_path / "p.json")
    profile = Profile.load(tmp_path / "p.json")
    found = rows(profile)["f/f (recursive)"]
    figures = [found[key] for key in ("total", "self", "mean", "p50", "host_total")]
    assert figures == pytest.approx([3, 3, 2, 2, 0.3], rel=0.01)
    assert shares(profile) == [("f", 100), ("  f (recursive)", 75)]
    assert [r["total"] for r in csv.DictReader(io.StringIO(printed(profile, "csv")))] == [
        "4.0",
        "3.0",
    ]
    assert rows(profile.merge(profile))["f/f (recursive)"]["total"] == 6


def test_rounding_cannot_make_a_total_negative():
    (found,) = Profile([process({("f",): row(0.3, nested=0.1 + 0.2)})]).rows()
    assert (found["total"], found["host_total"]) == (0, 0)


def recursion(anchor=("walk",), stretch=1.0):
    """Each row under the anchor covers most of the anchor's time."""
    return {
        anchor: row(*[1.0 * stretch] * 9),
        (*anchor, "node"): row(*[0.9 * stretch] * 9),
        (*anchor, "node (recursive)"): row(*[0.8 * stretch] * 27, nested=14.4 * stretch),
        (*anchor, "node (recursive)", "leaf"): row(*[0.85 * stretch] * 9),
        ("other",): row(*[0.25] * 9),
    }


@pytest.mark.parametrize("anchor", [("walk",), ("tree/walk",), ("still open", "walk")])
def test_an_anchor_answers_for_the_rows_under_it(anchor):
    profile, path = Profile([process(recursion(anchor))]), "/".join(anchor)
    assert f"{path!r} takes the most, 80%" in conclusion(profile)
    assert [share for _, share in shares(profile)] == [80, 72, 64, 68, 20]
    assert f"shares do not add up under {path!r}." in " ".join(str(profile).split())
    slow = Profile([process(recursion(anchor, stretch=2), rank=1)])
    assert profile.merge(slow).stragglers() == [(1, path, pytest.approx(1))]


def test_no_span_is_blamed_for_a_recursion_that_is_still_running():
    ranks = []
    for rank in 0, 1:
        del (table := recursion(stretch=1 + rank))["walk",]
        ranks.append(process(table, rank=rank))
    assert Profile(ranks).diagnosis().path is None
    assert Profile(ranks).stragglers() == []


def test_no_device_span_is_blamed_when_the_anchor_is_on_the_host():
    clock = Clock("sim:0", "sim", True, None, {}, 1e-9, covered=10, busy=9, caught_up=1)
    mixed = process(recursion(), "sim:0", clocks=[clock])
    assert Profile([mixed]).diagnosis().path == "walk"
    mixed.rows["walk", "cpu"] = mixed.rows.pop(("walk", "sim:0"))
    assert Profile([mixed]).diagnosis().path is None


def test_optional_fields_are_written_only_when_they_are_set(tmp_path):
    sample = ROOT / "tests" / "samples" / "profile-v1.json"
    (old,) = storage.load(sample)
    assert (old.names, old.cut_short, old.dropped) == ({}, False, 0)
    assert json.loads(storage.encode([old])) == json.loads(sample.read_bytes())
    assert "Subscribers" not in str(Profile([old]))
    storage.save([process(ROUTES, cut_short=True, dropped=7)], tmp_path / "p.json")
    (new,) = storage.load(tmp_path / "p.json")
    assert (new.names, new.cut_short, new.dropped) == (process(ROUTES).names, True, 7)
    assert "Subscribers never got 14 records, because" in str(Profile([new, old, new]))
