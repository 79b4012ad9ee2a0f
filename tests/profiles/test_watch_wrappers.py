"""Rows have the names of the user's model, whatever torch has wrapped it in."""

import collections
import sys

import pytest
from support import rows

import devtimer

torch = pytest.importorskip("torch")
nn = torch.nn
if not torch.distributed.is_available():
    pytest.skip("this torch has no torch.distributed", allow_module_level=True)

FORWARD = ["block", "block/inner", "head"]
EXPECTED = dict.fromkeys([*FORWARD, *(f"backward/{path}" for path in FORWARD)], 1)


def named(**children):
    return nn.Sequential(collections.OrderedDict(children))


def counts_of_a_step(model):
    with devtimer.watch(model, depth=2):
        model(torch.ones(2, 4, requires_grad=True)).sum().backward()
    return {path: row["count"] for path, row in rows().items()}


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    meeting = (tmp_path / "meeting").as_uri()
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def fsdp(module):
    from torch.distributed.fsdp import FullyShardedDataParallel

    return FullyShardedDataParallel(module, device_id=torch.device("cpu"))


def fully_shard(module):
    from torch.distributed import device_mesh, fsdp

    return fsdp.fully_shard(module, mesh=device_mesh.init_device_mesh("cpu", (1,)))


def data_parallel(module):
    if torch.cuda.is_available():
        pytest.skip("DataParallel would move the model to a GPU")
    return nn.DataParallel(module)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "wrap", [nn.parallel.DistributedDataParallel, data_parallel, fsdp, fully_shard]
)
def test_parallel_wrappers_are_not_levels(process_group, wrap):
    block = named(inner=nn.Linear(4, 4))
    if wrap in (fsdp, fully_shard):
        if torch.__version__ < "2.6":
            pytest.skip("this torch cannot shard on the CPU")
        block = wrap(block)
    assert counts_of_a_step(wrap(named(block=block, head=nn.Linear(4, 4)))) == EXPECTED


@pytest.mark.parametrize("kind", ["REENTRANT", "NO_REENTRANT"])
def test_a_checkpoint_wrapper_gives_the_rows_of_the_checkpoint_function(kind):
    from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as wrappers
    from torch.utils.checkpoint import checkpoint

    class ByFunction(nn.Sequential):
        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=kind == "REENTRANT")

    block = named(inner=nn.Linear(4, 4))
    expected = counts_of_a_step(ByFunction(collections.OrderedDict(block=block)))
    devtimer.reset()
    wrapped = wrappers.checkpoint_wrapper(block, wrappers.CheckpointImpl[kind])
    assert counts_of_a_step(named(block=wrapped)) == expected
    assert any(path.endswith("block (recomputed)") for path in expected)


def test_a_sharded_layers_weights_are_gathered_inside_its_spans(process_group, clock, monkeypatch):
    from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

    layers = named(a=fully_shard(nn.Linear(4, 4)), b=fully_shard(nn.Linear(4, 4)))
    model = fully_shard(layers)
    for name in "pre_forward", "pre_backward":  # each waits for the layer's weights

        def slow(*arguments, real=getattr(FSDPParamGroup, name)):  # noqa: B008
            clock.advance(1.0)
            return real(*arguments)

        monkeypatch.setattr(FSDPParamGroup, name, slow)
    counts_of_a_step(model)
    totals = {path: round(row["total"]) for path, row in rows().items()}
    assert totals == dict.fromkeys(["a", "b", "backward/a", "backward/b"], 1)
