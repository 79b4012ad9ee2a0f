"""Keras, generation, MPI, named functions and a plugin, each under `devtimer run`."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT, cli, output

pytestmark = pytest.mark.slow

MPIEXEC = (Path(sys.executable).with_name("mpiexec"), "-n", 2, sys.executable)


def report_of(folder, source, *options, env=None, path=()):
    """The JSON report, with each row's count and the program's steps and output added."""
    (folder / "job.py").write_text(textwrap.dedent(source))
    env = {"OMP_NUM_THREADS": 1} | (env or {})
    result = cli("run", "-o", "run.json", *options, "job.py", cwd=folder, env=env, path=path)
    printed = output(result)
    assert "devtimer may miss" not in result.stderr
    report = json.loads(output(cli("report", "run.json", "--format=json", cwd=folder)))
    steps = json.loads((folder / "run.json").read_text())["processes"][0]["steps"]
    calls = {row["path"]: row["count"] for row in report["rows"]}
    return report | {"calls": calls, "steps": steps, "printed": printed}


@pytest.mark.framework
@pytest.mark.parametrize(
    ("backend", "calls"),
    [
        ("jax", {"train_step": 20, "test_step": 4}),
        ("torch", {"forward": 20, "backward": 20, "optimizer": 20}),
    ],
)
def test_keras(backend, calls, tmp_path):
    source = """
        import keras, numpy
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        x, saving = numpy.ones((76, 4), "f4"), keras.callbacks.ModelCheckpoint("model.keras")
        model.fit(x, x[:, 0], batch_size=8, epochs=2, validation_data=(x[:16], x[:16, 0]),
                  callbacks=[saving], verbose=0)
    """
    report = report_of(tmp_path, source, env={"KERAS_BACKEND": backend})
    assert report["calls"] == calls | {"build": 1, "data": 20, "eval": 2, "checkpoint": 2}
    assert (report["steps"], report["counts"]) == (20, {"samples": 152})


@pytest.mark.framework
def test_keras_on_jax_counts_every_batch_of_an_execution(tmp_path):
    source = """
        import keras, numpy
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=4)
        x = numpy.ones((76, 4), "f4")
        model.fit(x, x[:, 0], batch_size=8, epochs=2, verbose=0)
    """
    assert report_of(tmp_path, source, env={"KERAS_BACKEND": "jax"})["counts"] == {"samples": 152}


GENERATE = """
import torch, transformers as t
torch.manual_seed(0)
small = dict(vocab_size=50, pad_token_id=0, eos_token_id=None, bos_token_id=1)
gpt = t.GPT2LMHeadModel(t.GPT2Config(n_embd=8, n_layer=1, n_head=1, **small))
t5 = t.T5ForConditionalGeneration(t.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1,
                                             decoder_start_token_id=0, **small))
prompts = torch.randint(2, 50, (2, 5))
"""


@pytest.mark.framework
@pytest.mark.parametrize("call", ["gpt.generate(", "t5.generate(", "gpt.generate(num_beams=3, "])
def test_generation(call, tmp_path):
    source = f"{GENERATE}for _ in range(3): {call}inputs=prompts, max_new_tokens=6)"
    report = report_of(tmp_path, source)
    assert (report["calls"], report["steps"]) == ({"prefill": 3, "decode": 15}, 3)
    assert report["counts"] == {"tokens": 36}
    prefill, decode = report["rows"]
    assert report["generation"] == {
        "first_token": prefill["p50"],
        "later_token": decode["p50"],
        "tokens_per_second": pytest.approx(36 / (prefill["total"] + decode["total"])),
    }


@pytest.mark.framework
@pytest.mark.parametrize(
    ("options", "counts"),
    [("", {"tokens": 10}), ("num_beams=2", {"tokens": 10}), ("stopping_criteria=[Never()]", {})],
)
def test_padding_is_not_counted_as_tokens(options, counts, tmp_path):
    source = GENERATE + textwrap.dedent(f"""
        class Never(t.StoppingCriteria):
            def __call__(self, ids, scores):
                return torch.zeros(len(ids), dtype=torch.bool)
        def allowed(row, ids):
            return [9] if len(ids) == 5 + [1, 4][row] else [3, 4]
        text = gpt.generate(prompts, max_new_tokens=8, eos_token_id=9,
                            prefix_allowed_tokens_fn=allowed, {options})
        assert (text[0, 6], text[1, 9], text.shape[1]) == (9, 9, 10), text
        gpt.generate(prompts[:1], max_new_tokens=3)
    """)
    report = report_of(tmp_path, source)
    assert report["counts"] == counts
    assert bool(report["generation"]["tokens_per_second"]) == bool(counts)
    assert ("tokens could not be counted" in str(report["notes"])) == (not counts)


@pytest.mark.framework
def test_a_run_without_a_count_of_tokens_does_not_lower_anothers_rate(tmp_path):
    call = "for _ in range(3): gpt.generate(prompts, max_new_tokens=4, eos_token_id=9, {})"
    never = "stopping_criteria=[lambda ids, scores: torch.zeros(len(ids), dtype=torch.bool)]"
    (other := tmp_path / "other").mkdir()
    alone = report_of(tmp_path, GENERATE + call.format(""))
    assert report_of(other, GENERATE + call.format(never))["counts"] == {}
    files = tmp_path / "run.json", other / "run.json"
    both = json.loads(output(cli("report", *files, "--format=json")))
    assert both["rates"] == pytest.approx(alone["rates"])
    assert both["generation"]["tokens_per_second"] == alone["generation"]["tokens_per_second"]


@pytest.mark.framework
def test_generation_inside_a_training_step(tmp_path):
    source = GENERATE + textwrap.dedent("""
        optimizer = torch.optim.SGD(gpt.parameters(), lr=0.01)
        for _ in range(4):
            text = gpt.generate(prompts, max_new_tokens=3)
            gpt(text, labels=text).loss.backward()
            optimizer.step()
    """)
    report = report_of(tmp_path, source)
    passes = dict.fromkeys(["prefill", "forward", "backward", "optimizer"], 4)
    assert (report["calls"], report["steps"]) == (passes | {"decode": 8}, 4)


SOLVER = """
import time, numpy
from mpi4py import MPI
grid, edge = MPI.COMM_WORLD.Create_cart([2]), numpy.ones(4)
def relax():
    time.sleep(0.005 + {extra} * grid.rank)
def advance():
    relax()
    grid.sendrecv(0, 1 - grid.rank)
    grid.Allreduce(MPI.IN_PLACE, edge, MPI.MAX)
    MPI.Request.Waitall([grid.Ibarrier()])
for _ in range(60):
    advance()
"""


@pytest.mark.alone
@pytest.mark.framework
@pytest.mark.parametrize(("extra", "late"), [(0.05, [1]), (0, [])])
def test_the_slow_rank_of_an_mpi_solver_is_named(extra, late, tmp_path):
    report = report_of(tmp_path, SOLVER.format(extra=extra), *MPIEXEC)
    assert (report["calls"], [each["rank"] for each in report["stragglers"]]) == (
        {"peers": 360},
        late,
    )
    if late:
        assert any(note.endswith("try --step __main__:advance") for note in report["notes"])
        (peers,) = (each for each in report["advice"] if each["kind"] == "peers")
        assert peers["lines"][0]["function"] == "relax"


def test_named_functions_and_methods_in_the_script_and_in_modules(tmp_path):
    (tmp_path / "grid.py").write_text("class Grid:\n    @staticmethod\n    def relax(): return 1")
    source = """
        import sys
        from grid import Grid
        def residual(): return 2
        class Solver:
            def advance(self): return Grid().relax() + residual()
        print(sum(Solver().advance() for _ in range(7)), sys.gettrace())
    """
    names = ["--step=__main__:Solver.advance", "--span=job:residual", "--span=grid:Grid.relax"]
    wrong = ["--span=__main__:advance", "--span=grid:Grid.relaxx", "--step=gird:f"]
    report = report_of(tmp_path, source, *names, *wrong)
    paths = ["Solver.advance", "Solver.advance/Grid.relax", "Solver.advance/residual"]
    assert (report["calls"], report["steps"]) == (dict.fromkeys(paths, 7), 7)
    assert report["printed"] == "21 None"
    assert [re.sub("was not timed.*mean| or .*|\\?", "", note) for note in report["notes"][:3]] == [
        "__main__:advance  Solver.advance",
        "grid:Grid.relaxx  Grid.relax",
        "gird:f  grid",
    ]


def test_a_recursion_is_one_step_and_what_cannot_be_timed_is_told_of(tmp_path):
    source = """
        def descend(depth): return depth and descend(depth - 1)
        class Model:
            def __call__(self): pass
        def late(): pass
        model = Model()
        for _ in range(5): descend(2), model(), late()
        assert isinstance(model, Model)
        def late(): pass
    """
    names = ["--step=job:descend", "--span=job:model", "--span=job:late"]
    report = report_of(tmp_path, source, *names)
    notes = " ".join(report["notes"])
    assert report["steps"] == 5
    assert "model was not timed: it is an object" in notes
    assert "late was not timed: it was not called" in notes


def test_a_name_of_the_wrong_form_is_refused_before_the_job_starts(tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    result = cli("run", "--step", "job.py:advance", "job.py", cwd=tmp_path)
    assert (result.returncode, result.stdout, "solver:advance" in result.stderr) == (2, "", True)


def test_the_manuals_framework_works_as_an_installed_plugin(tmp_path):
    page = (ROOT / "docs" / "writing-adapters.md").read_text()
    (tmp_path / "devtimer_waves.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[1])
    (about := tmp_path / "plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    points = "[devtimer.frameworks]\nwaves = devtimer_waves:Waves\nbroken = nowhere:Nothing\n"
    (about / "entry_points.txt").write_text(points)
    (tmp_path / "waves.py").write_text(
        "class Solver:\n    cells = 10\n    def advance(self): pass\n    def save(self): pass"
    )
    source = "import waves\nfor _ in range(5): waves.Solver().advance()\nwaves.Solver().save()"
    report = report_of(tmp_path, source, path=[tmp_path])
    assert (report["calls"], report["steps"]) == ({"advance": 5, "checkpoint": 1}, 5)
    assert report["counts"] == {"cells": 50}


def test_the_page_names_the_script_and_no_argument(tmp_path):
    (tmp_path / "job.py").write_text("import devtimer\nwith devtimer.timed('cpu'): pass")
    output(cli("run", "-o", "run.json", "job.py", "--token=hunter2", cwd=tmp_path))
    page = output(cli("report", "run.json", "--format=html", cwd=tmp_path))
    assert re.search(r"<p>job\.py, on \S+, \d{4}-\d\d-\d\d \d\d:\d\d UTC</p>", page)
    assert "hunter2" not in page + (tmp_path / "run.json").read_text()
