import io
import json
import os
import random

import pytest
from support import ROOT, caught, rows, work

import devtimer
from devtimer import Profile, _files
from devtimer._analysis import storage

SAMPLES = ROOT / "tests" / "samples"


@pytest.fixture
def path(sim, tmp_path):
    devtimer.configure(fallback=False)
    for seconds in 0.03, 0.01, 0.02:
        work(sim, seconds, "é=|\n")
        devtimer.step()
    devtimer.snapshot()
    sim.rate = 2
    with caught():
        work(sim, 0.2, "no figure")
        sim.synchronize()
        devtimer.snapshot().save(tmp_path / "new" / "profile.json")
    return tmp_path / "new" / "profile.json"


def test_a_profile_comes_back_whole(path):
    loaded, live = Profile.load(path), devtimer.snapshot()
    assert repr(loaded.rows()) == repr(live.rows())
    assert str(loaded) == str(live)
    (process,) = json.loads(path.read_bytes(), parse_constant=pytest.fail)["processes"]
    assert process["environment"]["devtimer"] == devtimer.__version__
    assert (process["clocks"][0]["device"], process["clocks"][0]["trusted"]) == ("sim:0", False)


def test_merging_adds_up_and_changes_no_input(path):
    profile = Profile.load(path)
    for whole in Profile.merge([profile] * 3), profile.merge(profile, profile):
        row = rows(whole)["é=|\n"]
        assert (row["count"], row["p50"]) == (9, pytest.approx(0.02, rel=0.01))
    assert rows(profile)["é=|\n"]["count"] == 3
    with pytest.raises(TypeError, match=r"Profile\.load"):
        Profile.merge([path])


def test_every_format_version_has_a_sample_that_loads():
    for version in range(1, _files.VERSION + 1):
        profile = Profile.load(SAMPLES / f"profile-v{version}.json")
        row = rows(profile)["step/forward"]
        assert (row["device"], row["count"], row["bound"]) == ("sim:0", 20, "device")
        assert row["p50"] == pytest.approx(0.01, rel=0.01)
        assert "20 steps" in str(profile)


def test_a_file_with_estimates_loads_whole_and_gives_the_figures_that_it_gave():
    """The release that saved the sample also wrote the report beside it."""
    sample = SAMPLES / "profile-v1-estimates.json"
    saved = json.loads(sample.read_bytes())
    for process in saved["processes"]:  # these fields came later
        samples, process["history"]["compiles"] = process["samples"], 0
        samples |= dict.fromkeys(["late_for_the_gil", "importing", "gil_held"], 0)
        samples |= {"host_count": 0, "host_seconds": 0, "load": None}
        samples |= {"rival_lines": [], "lines_beside_steps": []}
        samples |= {"on_device": {}, "called_in_loops": {}}
        for line in samples["lines"]:
            line.update(seconds=0, busy=0, path="", activity="", callee="", innermost="")
            line["is_approximate"] = False
    assert json.loads(storage.encode(storage.load(sample))) == saved
    Profile.load(sample).report(text := io.StringIO(), format="json")
    now = json.loads(text.getvalue())
    then = json.loads(sample.with_suffix(".report.json").read_bytes())
    for key in "rows", "changes", "memory":
        assert now[key] == [pytest.approx(each) for each in then[key]]
    # That release capped a span's excess at the rank's whole delay, so the file gives this figure.
    fast, slow = (each["history"] for each in json.loads(sample.read_bytes())["processes"])
    excess = (slow["cost"]["data"] - fast["cost"]["data"]) / sum(slow["counts"])
    assert now["stragglers"] == [pytest.approx(s | {"excess": excess}) for s in then["stragglers"]]
    assert (now["counts"], now["rates"]) == (then["counts"], pytest.approx(then["rates"]))
    for line in *then["diagnosis"]["dry_lines"], *then["diagnosis"]["sync_lines"]:
        line.update(callee="", innermost="", is_approximate=False)
    for key, value in then["diagnosis"].items():
        assert now["diagnosis"][key] == (pytest.approx(value) if type(value) is float else value)
    words = " ".join(str(Profile.load(sample)).split())
    assert "(not timed) 501 us 5%" in words
    assert "timing 118 of 600 steps" in words


def test_a_file_saved_again_on_windows(path):
    expected = repr(Profile.load(path).rows())
    text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert repr(Profile.load(path).rows()) == expected


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:5], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        (lambda data: b"\x89PNG\r\n\x1a\n\xff", "not a devtimer file"),
        (lambda data: b"[" * 100_000, "not a devtimer file"),
        (lambda data: b'{"traceEvents": []}', "Perfetto"),
        (lambda data: data.replace(b'"version":1', b'"version":99'), "version 99.*upgrade"),
        (lambda data: data.replace(b'"profile"', b'"ops"'), "ops file"),
        (lambda data: data.replace(b'"counts":[1', b'"counts":[-1'), r"damaged.*counts"),
        (lambda data: data.replace(b'"buckets":[-', b'"buckets":[9,-'), "do not pair up"),
    ],
)
def test_other_files_are_refused_with_the_cause(path, spoil, cause):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"profile.json.*{cause}"):
        Profile.load(path)


def test_an_oversized_file_is_refused_unread(path):
    os.truncate(path, 50 << 30)
    with pytest.raises(ValueError, match="too large"):
        Profile.load(path)


def test_a_damaged_value_is_refused_or_harmless(path):
    rng, original = random.Random(0), path.read_bytes()
    refused = 0
    for _ in range(400):
        document = node = json.loads(original)
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.05:
                break
            node = node[key]
        node[key] = rng.choice([None, -1, 0, 1e308, 10**30, "x", [], {}, True, float("nan")])
        path.write_text(json.dumps(document))
        try:
            profile = Profile.load(path)
        except ValueError:
            refused += 1
        else:
            assert str(profile.merge(profile))
    assert refused > 200


def test_a_failed_save_keeps_the_old_file_and_leaves_no_litter(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*profile\.json"):
        Profile.merge([]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
