"""A watched model is copied, saved and converted as an unwatched one is."""

import copy
import io
import pickle
import pickletools

import pytest
from support import rows

import devtimer

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
    pytest.mark.filterwarnings("ignore:devtimer.watch. no layer was seen"),
]


class Tagger(nn.Module):
    """Its LSTM has a `__getstate__` of its own, which keeps every attribute."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 2)
        self.head = nn.Sequential(nn.Linear(2, 2), nn.Tanh())

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def dumped_by_torch(model):
    torch.save(model, buffer := io.BytesIO())
    return buffer.getvalue()


DUMPS = {
    "torch": (dumped_by_torch, lambda data: torch.load(io.BytesIO(data), weights_only=False)),
    "pickle": (pickle.dumps, pickle.loads),
    "cloudpickle": (lambda model: pytest.importorskip("cloudpickle").dumps(model), pickle.loads),
    "of_a_copy": (lambda model: pickle.dumps(copy.deepcopy(model)), pickle.loads),
}


@pytest.mark.parametrize("way", DUMPS)
def test_a_checkpoint_has_nothing_of_devtimers(way):
    dump, load = DUMPS[way]
    model, x = Tagger(), torch.randn(3, 2)
    with devtimer.watch(model, depth=2) as model.handle:
        expected = model(x)
        data = dump(model)
        assert b"devtimer" not in data
        devtimer.reset()
        loaded = load(data)
        assert torch.equal(loaded(x), expected)
        assert not rows()
        with loaded.handle:
            loaded.handle.remove()
        model(x)
    assert rows()["rnn"]["count"] == 1


def test_a_pickled_handle_needs_only_the_standard_library():
    with devtimer.watch(Tagger()) as handle:
        operations = pickletools.genops(pickle.dumps(handle, protocol=2, fix_imports=False))
    modules = {argument.split()[0] for op, argument, _ in operations if op.name == "GLOBAL"}
    assert modules == {"contextlib", "builtins"}


def parametrized():
    return nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))


@pytest.mark.parametrize(
    "make", [parametrized, lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2)))]
)
def test_a_layer_with_a_deepcopy_of_its_own_is_copied_unwatched(make):
    model, x = nn.Sequential(make()), torch.randn(2)
    with devtimer.watch(model), torch.no_grad():
        twin = copy.deepcopy(model)
        for parameter in twin.parameters():
            parameter.add_(1)
        assert not torch.equal(twin(x), model(x))
    assert rows()["0"]["count"] == 1


def test_a_replica_runs_with_its_own_weights():
    """DataParallel makes its replicas this way, and they share the original's attributes."""
    model = nn.Sequential(nn.Linear(2, 1, bias=False))
    with devtimer.watch(model):
        replica = model[0]._replicate_for_data_parallel()
        replica.weight, replica.bias = torch.full((1, 2), 4.0), None
        assert replica(torch.ones(2)).item() == 8
    assert replica(torch.ones(2)).item() == 8
    assert rows()["0"]["count"] == 1


def test_a_shallow_copy_outlives_the_original():
    model, x = Tagger(), torch.randn(3, 2)
    with devtimer.watch(model):
        expected, twin = model.rnn(x)[0], copy.copy(model.rnn)
        del model
        assert torch.equal(twin(x)[0], expected)


def exported(strict):
    def export(model, x):
        if torch.__version__ < "2.3":
            pytest.skip("this torch has no such export")
        return torch.export.export(model, (x,), strict=strict).module()

    return export


CONVERTERS = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": lambda model, x: torch.jit.trace(model, x, check_trace=False),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "export": exported(False),
    "strict_export": exported(True),
}


class Unannotated(nn.Module):
    """TorchScript gives a class without annotations those of `Module`, private ones included."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return self.linear(x)


def do_nothing(module, inputs: tuple[torch.Tensor]) -> None:
    return None


@pytest.mark.parametrize("way", CONVERTERS)
def test_conversions_give_the_same_program_and_no_rows(way):
    model, x = nn.Sequential(nn.Linear(2, 2), Unannotated()), torch.randn(2)
    model[0].register_forward_pre_hook(do_nothing)
    expected = model(x)
    with devtimer.watch(model, depth=2) as model.handle:
        converted = CONVERTERS[way](model, x)
        assert not rows()
        assert torch.equal(converted(x), expected)
        assert converted.state_dict().keys() == model.state_dict().keys()
        devtimer.reset()
        model(x)
    assert set(rows()) == {"0", "1", "1/linear"}
