"""Activations and layers of neural networks: the framework's own, or else composed."""

from collections.abc import Callable
from typing import Any

from .._inputs import ANY, POSITIVE, below, between
from .._operator import Composed, Context, Named, Prepared, category
from . import geometry

IMAGES = (16, 16, 48, 48)
WEIGHTS = between(-0.1, 0.1)


def functional(name: str, **keywords: Any) -> Named:
    return Named(f"nn.functional.{name}", **keywords)


def log_softmax(xp: Any, x: Any) -> Any:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def _softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _softplus(xp: Any, x: Any) -> Any:
    return xp.log1p(xp.exp(-xp.abs(x))) + x.clip(0, None)


def _standardised(xp: Any, x: Any, *axes: int) -> Any:
    return (x - x.mean(axis=axes, keepdims=True)) / xp.sqrt(x.var(axis=axes, keepdims=True) + 1e-5)


def _normalisation(*axes: int) -> dict[str, Any]:
    return {
        "jax": Named("nn.standardize", axis=axes),
        "composed": lambda xp, x: _standardised(xp, x, *axes),
    }


def _group_norm(xp: Any, x: Any, groups: int) -> Any:
    return _standardised(xp, x.reshape(x.shape[0], groups, -1), 2).reshape(x.shape)


def _lstm(c: Context, x: Any, *weights: Any) -> tuple[Callable[..., Any], list[Any]]:
    """cuDNN would copy weights that are not in one block of its own layout at every call."""
    torch, (_, count, width) = c.module, x.shape
    layer = torch.nn.LSTM(width, width, bias=False, dtype=c.dtype, **c.on_device)
    layer.flatten_parameters()
    packed = [own.detach().copy_(w) for own, w in zip(layer.parameters(), weights, strict=True)]
    state = (x.new_zeros(1, count, width),) * 2

    def lstm(x: Any, *weights: Any) -> Any:
        return torch.lstm(x, state, weights, False, 1, 0.0, x.requires_grad, False, False)[0]

    return lstm, [x, *packed]


op = category("activation")
op("relu", opperf="relu Activation", jax="nn.relu", composed=lambda xp, x: x.clip(0, None))
op("sigmoid", opperf="sigmoid", jax="nn.sigmoid", composed=lambda xp, x: 1 / (1 + xp.exp(-x)))
for name, opperf, in_torch, in_jax, composed in [
    (
        "leaky_relu",
        "LeakyReLU",
        functional("leaky_relu"),
        "nn.leaky_relu",
        lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    ),
    (
        "elu",
        "LeakyReLU",
        functional("elu"),
        "nn.elu",
        lambda xp, x: xp.where(x > 0, x, xp.expm1(x)),
    ),
    (
        "selu",
        "LeakyReLU",
        functional("selu"),
        "nn.selu",
        lambda xp, x: 1.050701 * xp.where(x > 0, x, 1.6732632 * xp.expm1(x)),
    ),
    (
        "gelu",
        "LeakyReLU",
        functional("gelu", approximate="tanh"),
        "nn.gelu",
        lambda xp, x: x / 2 * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x))),
    ),
    ("silu", "", functional("silu"), "nn.silu", lambda xp, x: x / (1 + xp.exp(-x))),
    ("softplus", "Activation", functional("softplus"), "nn.softplus", _softplus),
    (
        "softsign",
        "softsign",
        functional("softsign"),
        "nn.soft_sign",
        lambda xp, x: x / (1 + abs(x)),
    ),
    (
        "log_sigmoid",
        "Activation",
        functional("logsigmoid"),
        "nn.log_sigmoid",
        lambda xp, x: -_softplus(xp, -x),
    ),
    (
        "mish",
        "Activation",
        functional("mish"),
        "nn.mish",
        lambda xp, x: x * xp.tanh(_softplus(xp, x)),
    ),
    (
        "hard_sigmoid",
        "hard_sigmoid",
        functional("hardsigmoid"),
        "nn.hard_sigmoid",
        lambda xp, x: (x / 6 + 0.5).clip(0, 1),
    ),
    (
        "softmax",
        "softmax Softmax SoftmaxActivation",
        functional("softmax", dim=-1),
        "nn.softmax",
        _softmax,
    ),
    (
        "softmin",
        "softmin",
        functional("softmin", dim=-1),
        Composed(lambda jax, x: jax.nn.softmax(-x)),
        lambda xp, x: _softmax(xp, -x),
    ),
    (
        "log_softmax",
        "log_softmax",
        functional("log_softmax", dim=-1),
        "nn.log_softmax",
        log_softmax,
    ),
]:
    op(name, None, opperf, torch=in_torch, jax=in_jax, composed=composed)

SQUARE = WEIGHTS.shaped(lambda shape, _: (shape[-1], shape[-1]))
LSTM_WEIGHTS = WEIGHTS.shaped(lambda shape, _: (4 * shape[-1], shape[-1]))

op = category("nn_basic", needs="rank")
op(
    "linear",
    None,
    "FullyConnected",
    inputs=[ANY, SQUARE, ANY.shaped(lambda shape, _: shape[-1:])],
    complexes=True,
    agree=geometry.linear,
    flops=geometry.linear_flops,
    torch=functional("linear"),
    composed=lambda xp, x, weights, bias: x @ weights.T + bias,
)
op(
    "dropout",
    None,
    "Dropout",
    inputs=[POSITIVE],
    params={"p": 0.5},
    needs="any",
    torch=functional("dropout"),
)
op(
    "embedding",
    lambda xp, at, table: xp.take(table, at, axis=0),
    "Embedding",
    inputs=[below(lambda shape, _: shape[0]).shaped(lambda shape, _: shape[:1]), ANY],
    agree=geometry.embedded,
    leading=1,
    traffic="picked",
    torch=functional("embedding"),
)
op(
    "layer_norm",
    None,
    "LayerNorm",
    needs="any",
    torch=lambda torch, x: torch.layer_norm(x, x.shape[-1:]),
    **_normalisation(-1),
)
op(
    "l2_normalize",
    None,
    "L2Normalization",
    torch=functional("normalize"),
    composed=lambda xp, x: x / xp.linalg.norm(x, axis=1, keepdims=True),
)
op(
    "lstm",
    None,
    "RNN",
    inputs=[ANY, LSTM_WEIGHTS, LSTM_WEIGHTS],
    shape=(32, 16, 128),
    flops=geometry.lstm_flops,
    torch=Prepared(_lstm),
)
op(
    "attention",
    None,
    inputs=[ANY] * 3,
    shape=(4, 8, 128, 64),
    agree=geometry.attention,
    flops=geometry.attention_flops,
    torch=functional("scaled_dot_product_attention"),
    composed=lambda xp, q, k, v: _softmax(xp, q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v,
)
op = category("nn_basic", needs="rank", shape=IMAGES)
op(
    "batch_norm",
    None,
    "BatchNorm",
    torch=functional("batch_norm", running_mean=None, running_var=None, training=True),
    **_normalisation(0, 2, 3),
)
op("instance_norm", None, "InstanceNorm", torch=functional("instance_norm"), **_normalisation(2, 3))
op(
    "group_norm",
    None,
    "GroupNorm",
    params={"groups": 4},
    torch=lambda torch, x, groups: torch.nn.functional.group_norm(x, groups),
    composed=_group_norm,
)
op("local_response_norm", None, "LRN", params={"size": 3}, torch=functional("local_response_norm"))
op(
    "im2col",
    None,
    "im2col",
    params={"size": 3},
    largest=lambda shape, params: (params["size"] ** 2, *shape),
    torch=lambda torch, x, size: torch.nn.functional.unfold(x, size),
)
op(
    "col2im",
    None,
    "col2im",
    inputs=[ANY.shaped(lambda s, _: (s[0], s[1] * 4, s[2] * s[3]))],
    torch=lambda torch, x: torch.nn.functional.fold(x, (2, 2 * x.shape[2]), 2, stride=2),
)
