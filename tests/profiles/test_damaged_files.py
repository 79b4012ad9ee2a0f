"""An edited or foreign file of any kind is used, or refused with its cause and a fix."""

import json
import os
import random
import threading

import pytest
from support import ROOT, output, python

from devtimer import _files, _kinds, ops
from devtimer._cli import main

SAMPLES = ROOT / "tests" / "samples"
KINDS = ["profile", "benchmark", "ops", "sweep"]
MISSING = object()
NUMBERS = [-1, 0, 1, -1e-9, 5e-324, 1e-30, 1e18, 1e30, 1e308, -1e308, 2**62, 2**64 - 1, 10**400]
TEXTS = ["", "/", "cpu", "x (recursive)", "\x1b[2J=[b]", "\ud800"]
OTHERS = [MISSING, None, True, [], {}, [[]], [0, 0], {"": None}, float("nan")]


def sample(kind):
    return json.loads((SAMPLES / f"{kind}-v1.json").read_bytes())


def full_sample(kind):
    """The sample with its optional fields filled in, and with two ranks if it is a profile."""
    document = sample(kind)
    if kind == "profile":
        (process,) = document["processes"]
        process.update(cut_short=True, dropped=1, names={"step/forward": ["step/forward"]})
        process["rows"][2]["nested"] = 0.1
        document["processes"].append(sample(kind)["processes"][0] | {"rank": 1})
    elif kind == "benchmark":
        document["measurements"][0]["bytes"] = 1e6
    elif kind == "ops":
        (result,) = document["results"]
        for key in [key for key in result if key.startswith("backward_")]:
            result[key] = result[key.removeprefix("backward_")]
    return document


def fields(node, place=()):
    """The place and value of every field. Of a list of numbers, only the first is taken."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys:
        yield (*place, key), node[key]
        if isinstance(node[key], dict | list):
            yield from fields(node[key], (*place, key))
        elif isinstance(node, list):
            break


def edited(document, place, value):
    document = node = json.loads(json.dumps(document))
    for key in place[:-1]:
        node = node[key]
    if value is MISSING:
        del node[place[-1]]
    else:
        node[place[-1]] = value
    return json.dumps(document)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "edited.json"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_value_of_any_field_gives_a_traceback(kind, path, capsys):
    """DEVTIMER_TEST_EVERY_VALUE=1 tries all of the values in every field, in place of a few."""
    rng, document, original = random.Random(0), full_sample(kind), SAMPLES / f"{kind}-v1.json"
    commands = [["report", path, "--format", each] for each in ("table", "json", "csv", "markdown")]
    commands += [["compare", original, path], ["compare", path, original, "--format", "markdown"]]
    accepted = 0
    for place, before in fields(document):
        if place[:2] == ("processes", 1):  # the same fields as in the first process
            continue
        likely = TEXTS if isinstance(before, str) else NUMBERS
        values = [*rng.sample(likely, 2), rng.choice(OTHERS)]
        if os.environ.get("DEVTIMER_TEST_EVERY_VALUE"):
            values = NUMBERS + TEXTS + OTHERS
        for value in values:
            path.write_text(edited(document, place, value))
            for command in commands:
                status, (out, error) = main(list(map(str, command))), capsys.readouterr()
                assert "\x1b" not in out + error
                if status == 2 and "no name is in both" not in error:
                    assert command is commands[0], (place, value, error)
                    assert error.startswith(f"devtimer: {path} "), (place, value, error)
                    assert (out, error.count("\n"), "; " in error) == ("", 1, True)
                    break
            else:
                accepted += 1
    assert accepted > 10


ROW, MEASUREMENT, RESULT = ("processes", 0, "rows", 0), ("measurements", 0), ("results", 0)
DEEP = json.loads("[" * 200 + "]" * 200)


@pytest.mark.parametrize(
    ("kind", "place", "value", "cause"),
    [
        ("profile", (*ROW, "minimum"), 1.0, "the minimum, 1.0, is above the maximum"),
        ("profile", (*ROW, "nested"), -1, "rows[0].nested"),
        ("profile", ("processes", 0, "clocks", 0, "busy"), 1e308, "clocks[0].busy"),
        ("profile", ("processes", 0, "names"), {"a/b": ["a", "c"]}, "names given for 'a/b'"),
        ("profile", ("processes", 0, "dropped"), -1, "dropped"),
        ("profile", ("version",), 1.0, "`version` must be a whole number such as 1, not 1.0"),
        ("profile", ("kind",), "novel", "of kind 'novel'"),
        ("benchmark", (*MEASUREMENT, "bytes"), -1, "`bytes` of 'kernel' is -1"),
        ("benchmark", (*MEASUREMENT, "flops"), 1e308, "`flops` of 'kernel' is 1e+308"),
        ("benchmark", (*MEASUREMENT, "samples"), [5e-324], "a sample of 'kernel'"),
        ("benchmark", ("measurements",), sample("benchmark")["measurements"] * 2, "named 'kernel'"),
        ("ops", (*RESULT, "peak_memory"), -1, "`peak_memory` of 'sin 8x8' is -1"),
        ("ops", (*RESULT, "peak_memory"), 10**400, "peak_memory"),
        ("ops", (*RESULT, "interval"), [2, 1], "larger end first"),
        ("ops", (*RESULT, "backward_median"), 1, "has no `backward_interval`"),
        ("ops", (*RESULT, "params"), {"k": DEEP}, "`params` of 'sin 8x8' is nested"),
    ],
    ids=lambda argument: f"{argument!s:.20}",
)
def test_an_impossible_value_is_named(kind, place, value, cause, path, capsys):
    path.write_text(edited(sample(kind), place, value))
    for command in ["report", str(path)], ["compare", str(path), str(path)]:
        assert main(command) == 2
        assert cause in capsys.readouterr().err


def test_an_ops_file_without_the_backward_fields_has_no_backward_pass(path):
    (result,) = (document := sample("ops"))["results"]
    document["results"] = [{k: v for k, v in result.items() if not k.startswith("backward_")}]
    del document["not_run"]
    path.write_text(json.dumps(document))
    loaded = ops.Results.load(path)
    assert loaded[0]["backward_median"] is None
    loaded.save(path)
    assert json.loads(path.read_bytes()) == sample("ops")


@pytest.mark.parametrize(
    ("start", "cause"), [(b'{"traceEvents": [', "Perfetto"), (b'{"a": [', "not a devtimer file")]
)
@pytest.mark.parametrize("size", [185 << 20, 600 << 20])
def test_a_large_foreign_file_is_refused_unparsed(start, cause, size, path, monkeypatch):
    path.write_bytes(start)
    os.truncate(path, size)
    monkeypatch.setattr(_files, "decode", lambda *_: pytest.fail("it was parsed"))
    with pytest.raises(ValueError, match=cause):
        _files.read(path)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backwards", [False, True])
def test_a_large_file_loads_however_a_tool_has_ordered_it(kind, backwards, path, monkeypatch):
    monkeypatch.setattr(_files, "_SEARCHED_BYTES", 400)  # so that the samples count as large
    document = dict(sorted(sample(kind).items(), reverse=backwards))
    text = json.dumps(document, indent="\t", separators=(",", " : "))
    path.write_bytes(text.encode("utf-8-sig"))
    assert path.stat().st_size > 800
    assert _files.read(path) == sample(kind)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_checked_as_a_file_is(path):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[b'{"traceEvents"' + bytes(3 << 20)])
    writer.start()
    with pytest.raises(ValueError, match="Perfetto"):
        _files.read(path)
    writer.join()


def test_every_kind_has_a_sample():
    assert list(_kinds._MODULES) == KINDS


def test_reading_a_profile_imports_no_span_machinery(tmp_path):
    code = f"""
        import io, sys
        from devtimer import Profile, _files, _kinds
        path = {str(SAMPLES / "profile-v1.json")!r}
        profile = Profile.merge([Profile.load(path)] * 2)
        for format in "table", "json", "csv", "markdown":
            profile.report(io.StringIO(), format=format)
        profile.rows(), profile.stragglers(), profile._repr_html_(), profile.save("again.json")
        kind = _kinds.kind_of(document := _files.read(path), path)
        content = kind.merge([(path, kind.load(document, path))])
        kind.present(content), kind.medians(content)
        barred = [f"devtimer.{{name}}" for name in ("_spans", "_clocks", "_process", "backends")]
        print([name for name in barred if name in sys.modules])
    """
    assert output(python(code, cwd=tmp_path)) == "[]"
