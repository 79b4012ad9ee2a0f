"""`devtimer run` on scripts that do not mention devtimer."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from programs import counts, each, words
from support import cli, output, rows, run

from devtimer import Profile

pytestmark = pytest.mark.slow

SETUP = """
import os, sys, time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
def model():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
def loader(batches):
    data = TensorDataset(torch.randn(2 * batches, 4), torch.randn(2 * batches, 1))
    return DataLoader(data, batch_size=2)
def train(net, batches, before=lambda: None):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for x, y in batches:
        before()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step(), optimizer.zero_grad()
"""
ONE_THREAD = {"OMP_NUM_THREADS": 1}
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")


def script(folder, source):
    (folder / "job.py").write_text(SETUP + textwrap.dedent(source))
    return "job.py"


def profile_of(folder, source, *options, env=None):
    arguments = ("run", "-o", "out.json", *options, script(folder, source))
    result = cli(*arguments, cwd=folder, env=ONE_THREAD | (env or {}))
    output(result)
    assert "devtimer may miss" not in result.stderr
    return Profile.load(folder / "out.json")


def test_a_plain_loop_gets_phases_and_the_monitor(tmp_path):
    profile = profile_of(tmp_path, "train(model(), loader(5))")
    assert counts(profile) == each(5)
    assert profile._processes[0].samples is not None


def test_each_can_be_turned_off(tmp_path):
    source = """
        import devtimer
        from devtimer._process.state import state
        train(model(), loader(2))
        print(state.settings.monitor, len(devtimer.snapshot().rows()))
    """
    job = script(tmp_path, source)
    assert output(cli("run", "--no-auto", "--no-monitor", job, cwd=tmp_path)) == "False 0"
    assert output(cli("run", job, cwd=tmp_path, env={"DEVTIMER_MONITOR": 0})) == "False 4"


OWN_SPANS = """
    import devtimer
    net = model()
    train(net, loader(2))
    for number in range(150):
        with devtimer.timed("cpu", "forward") as span:
            train(net, loader(1))
        assert span.verdict == devtimer.Verdict.OK
        devtimer.step()
"""


def test_without_phases_a_program_has_only_its_own_rows(tmp_path):
    profile = profile_of(tmp_path, OWN_SPANS, "--no-auto")
    assert counts(profile) == each(150, "forward", "steps")
    assert "Throughput" not in words(profile) and profile._processes[0].counts == {}


@pytest.mark.parametrize("options", [(), ("--auto",)])
def test_phases_appear_with_its_rows(tmp_path, options):
    found = counts(profile_of(tmp_path, OWN_SPANS, *options))
    assert [found[path] for path in ("forward", "forward/backward", "backward")] == [150, 150, 2]


def test_a_span_in_a_loaders_worker_leaves_the_phases(tmp_path):
    source = """
        import devtimer
        collate = devtimer.profile("cpu", name="collate")(torch.utils.data.default_collate)
        train(model(), DataLoader(loader(4).dataset, 2, num_workers=1, collate_fn=collate))
    """
    assert counts(profile_of(tmp_path, source)) == each(4) | {"collate": 4}


def test_spawned_workers_get_phases(tmp_path):
    source = """
        def work(rank):
            train(model(), loader(3))
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=1)
    """
    assert counts(profile_of(tmp_path, source)) == each(3)


def test_a_program_without_torch_gets_lines_and_no_torch(tmp_path, sycl):
    source = """
        import sys, time, dpnp
        def prepare():
            time.sleep(0.02)
        x = dpnp.ones(100_000)
        for _ in range(100):
            prepare()
            float((x * x).sum())
        assert not {"torch", "cupy", "jax"} & set(sys.modules)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    output(cli("run", "-o", "out.json", "job.py", cwd=tmp_path))
    assert Profile.load(tmp_path / "out.json").diagnosis().dry_lines[0].function == "prepare"


RANKS = """
    import torch.distributed as dist
    dist.init_process_group("gloo")
    rank, net = dist.get_rank(), model()
    {wrap}
    train(net, loader(20), before=lambda: time.sleep(0.06 * rank))
    dist.destroy_process_group()
"""
WRAPS = {
    "ddp": "net = nn.parallel.DistributedDataParallel(net)",
    "ddp with buffers": "net = nn.parallel.DistributedDataParallel(net.append(nn.BatchNorm1d(1)))",
    "fsdp2": "from torch.distributed.fsdp import fully_shard as f; f(net[0]), f(net)",
}


@pytest.mark.alone
@pytest.mark.parametrize("wrap", WRAPS)
def test_the_wait_for_a_late_rank_is_a_peers_row(tmp_path, wrap):
    job = script(tmp_path, RANKS.format(wrap=WRAPS[wrap]))
    output(run(*TORCHRUN, "-m", "devtimer", "run", "-o", "run.json", job, cwd=tmp_path))
    early, late = (Profile.load(tmp_path / f"run-{rank}.json") for rank in (0, 1))
    assert {name: n for name, n in counts(early).items() if name != "peers"} == each(20)
    found = rows(early)
    assert found["peers"]["peers"]
    assert (
        found["peers"]["p50"] > 0.03 > max(found[name]["p50"] for name in ("forward", "backward"))
    )
    assert rows(late)["peers"]["p50"] < 0.03
    stragglers = early.merge(late).stragglers()
    assert {each.rank for each in stragglers} == {1}
    assert stragglers[0][1:] == ("(outside any span)", pytest.approx(0.06, abs=0.02))


def test_under_mpiexec(tmp_path):
    launcher = (Path(sys.executable).with_name("mpiexec"), "-n", 2, sys.executable)
    job = script(tmp_path, "train(model(), loader(3))")
    output(run(*launcher, "-m", "devtimer", "run", "-o", "run.json", job, cwd=tmp_path))
    report = cli("report", "run-0.json", "run-1.json", "--format", "json", cwd=tmp_path)
    assert [row["count"] for row in json.loads(output(report))["rows"]] == [6] * 4


TRAINERS = {
    "Trainer": """
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        def examples(count):
            return [dict.fromkeys(("input_ids", "labels"), torch.arange(8))] * count
        net = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_layer=1, n_head=1, n_embd=8))
        arguments = TrainingArguments(
            "saved", per_device_train_batch_size=2, per_device_eval_batch_size=2, use_cpu=True,
            gradient_accumulation_steps=2, num_train_epochs=2, eval_strategy="epoch",
            save_strategy="epoch", report_to=[], disable_tqdm=True,
        )
        Trainer(net, arguments, train_dataset=examples(12), eval_dataset=examples(4)).train()
    """,
    "Accelerate": """
        from accelerate import Accelerator
        accelerator, net = Accelerator(gradient_accumulation_steps=2, cpu=True), model()
        optimizer = torch.optim.AdamW(net.parameters())
        net, optimizer, batches = accelerator.prepare(net, optimizer, loader(6))
        held_out = accelerator.prepare(loader(2))
        for epoch in range(2):
            for x, y in batches:
                with accelerator.accumulate(net):
                    accelerator.backward(nn.MSELoss()(net(x), y))
                    optimizer.step(), optimizer.zero_grad()
            for x, y in held_out:
                with torch.no_grad():
                    net(x)
            accelerator.save_state("saved")
    """,
    "Lightning": """
        import lightning
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = model()
            def training_step(self, batch):
                loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
                self.log("loss", loss, on_epoch=True)
                return loss
            def validation_step(self, batch):
                self.log("held_out", self.net(batch[0]).mean())
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())
        lightning.Trainer(
            max_epochs=2, accumulate_grad_batches=2, accelerator="cpu", logger=False
        ).fit(Task(), loader(6), loader(2))
    """,
}


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_real_trainers(tmp_path, trainer):
    profile = profile_of(tmp_path, TRAINERS[trainer])
    evaluations = 3 if trainer == "Lightning" else 2  # it begins with a sanity check
    assert counts(profile) == (
        each(12)
        | each(6, "optimizer", "steps")
        | {"eval": evaluations, "checkpoint": 2}
        | each(2 * evaluations, "eval/data", "eval/forward")
    )
    assert profile._processes[0].counts == {"samples": 24}
