"""Layers of neural networks: torch's own, and composed from array operations elsewhere."""

import itertools
from collections.abc import Callable
from typing import Any

from .._inputs import ANY, POSITIVE, Input, below, between
from .._operator import category

SIGNALS, IMAGES = [(32, 16, 1024)], [(16, 16, 48, 48)]


def functional(name: str, *fixed: Any, **options: Any) -> Callable[..., Any]:
    """torch.nn.functional's function, given the inputs, then the parameters, then these."""

    def call(torch: Any, *inputs: Any, **params: Any) -> Any:
        return getattr(torch.nn.functional, name)(*inputs, *params.values(), *fixed, **options)

    return call


def log_softmax(xp: Any, x: Any) -> Any:
    shifted = x - xp.max(x, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def _softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def _softplus(xp: Any, x: Any) -> Any:
    return xp.log1p(xp.exp(-xp.abs(x))) + x.clip(0, None)


def _standardised(xp: Any, x: Any, *axes: int) -> Any:
    return (x - xp.mean(x, axis=axes, keepdims=True)) / xp.sqrt(
        xp.var(x, axis=axes, keepdims=True) + 1e-5
    )


def _group_norm(xp: Any, x: Any, groups: int) -> Any:
    return xp.reshape(_standardised(xp, xp.reshape(x, (x.shape[0], groups, -1)), 2), x.shape)


def _pool(reduction: str) -> Callable[..., Any]:
    def pool(xp: Any, x: Any, size: int) -> Any:
        counts = [length // size for length in x.shape[2:]]
        whole = x[(..., *(slice(count * size) for count in counts))]
        cells = xp.reshape(whole, (*x.shape[:2], *(n for count in counts for n in (count, size))))
        return getattr(xp, reduction)(cells, axis=tuple(range(3, cells.ndim, 2)))

    return pool


def _convolve(xp: Any, x: Any, weights: Any, size: int) -> Any:
    """A matrix product for each place in the kernel."""
    total = 0
    for place in itertools.product(range(size), repeat=x.ndim - 2):
        window = (slice(at, at + n - size + 1) for at, n in zip(place, x.shape[2:], strict=True))
        total = total + xp.tensordot(x[(..., *window)], weights[(..., *place)], axes=((1,), (1,)))
    return xp.moveaxis(total, -1, 1)


def _convolve_transposed(xp: Any, x: Any, weights: Any, size: int) -> Any:
    padded = xp.pad(x, [(0, 0)] * 2 + [(size - 1, size - 1)] * (x.ndim - 2))
    mirrored = xp.flip(xp.moveaxis(weights, 0, 1), axis=tuple(range(2, x.ndim)))
    return _convolve(xp, padded, mirrored, size)


def _lstm(torch: Any, x: Any, *weights: Any) -> Any:
    state = x.new_zeros(1, x.shape[1], x.shape[2])
    return torch.lstm(x, (state, state), weights, False, 1, 0.0, x.requires_grad, False, False)[0]


op = category("activation")
op("relu", opperf="relu Activation", composed=lambda xp, x: x.clip(0, None))
op("sigmoid", opperf="sigmoid", composed=lambda xp, x: 1 / (1 + xp.exp(-x)))
for name, opperf, torch_body, composed in [
    (
        "leaky_relu",
        "LeakyReLU",
        functional("leaky_relu"),
        lambda xp, x: xp.where(x > 0, x, 0.01 * x),
    ),
    ("elu", "LeakyReLU", functional("elu"), lambda xp, x: xp.where(x > 0, x, xp.expm1(x))),
    (
        "selu",
        "LeakyReLU",
        functional("selu"),
        lambda xp, x: 1.050701 * xp.where(x > 0, x, 1.6732632 * xp.expm1(x)),
    ),
    (
        "gelu",
        "LeakyReLU",
        functional("gelu", approximate="tanh"),
        lambda xp, x: x / 2 * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x))),
    ),
    ("silu", "", functional("silu"), lambda xp, x: x / (1 + xp.exp(-x))),
    ("softplus", "Activation", functional("softplus"), _softplus),
    ("softsign", "softsign", functional("softsign"), lambda xp, x: x / (1 + xp.abs(x))),
    ("log_sigmoid", "Activation", functional("logsigmoid"), lambda xp, x: -_softplus(xp, -x)),
    ("mish", "Activation", functional("mish"), lambda xp, x: x * xp.tanh(_softplus(xp, x))),
    (
        "hard_sigmoid",
        "hard_sigmoid",
        functional("hardsigmoid"),
        lambda xp, x: (x / 6 + 0.5).clip(0, 1),
    ),
    ("softmax", "softmax Softmax SoftmaxActivation", functional("softmax", -1), _softmax),
    ("softmin", "softmin", functional("softmin", -1), lambda xp, x: _softmax(xp, -x)),
    ("log_softmax", "log_softmax", functional("log_softmax", -1), log_softmax),
]:
    op(name, None, opperf, torch=torch_body, composed=composed)

WEIGHTS = between(-0.1, 0.1)
SQUARE = WEIGHTS.shaped(lambda shape, _: (shape[-1], shape[-1]))
GATES = WEIGHTS.shaped(lambda shape, _: (4 * shape[-1], shape[-1]))

op = category("nn_basic", needs="rank")
op(
    "linear",
    None,
    "FullyConnected",
    inputs=[ANY, SQUARE, ANY.shaped(lambda shape, _: shape[-1:])],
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
    torch=functional("embedding"),
)
op(
    "layer_norm",
    None,
    "LayerNorm",
    needs="any",
    torch=lambda torch, x: torch.layer_norm(x, x.shape[-1:]),
    composed=lambda xp, x: _standardised(xp, x, -1),
)
op(
    "l2_normalize",
    None,
    "L2Normalization",
    torch=functional("normalize"),
    composed=lambda xp, x: x / xp.linalg.vector_norm(x, axis=1, keepdims=True),
)
op("lstm", None, "RNN", inputs=[ANY, GATES, GATES], shapes=[(32, 16, 128)], torch=_lstm)
op(
    "attention",
    None,
    inputs=[ANY] * 3,
    shapes=[(4, 8, 128, 64)],
    largest=lambda shape, _: (*shape[:-1], shape[-2]),
    torch=functional("scaled_dot_product_attention"),
    composed=lambda xp, q, k, v: _softmax(xp, q @ xp.matrix_transpose(k) / q.shape[-1] ** 0.5) @ v,
)
op = category("nn_basic", needs="rank", shapes=IMAGES)
op(
    "batch_norm",
    None,
    "BatchNorm",
    torch=functional("batch_norm", None, None, training=True),
    composed=lambda xp, x: _standardised(xp, x, 0, 2, 3),
)
op(
    "instance_norm",
    None,
    "InstanceNorm",
    torch=functional("instance_norm"),
    composed=lambda xp, x: _standardised(xp, x, 2, 3),
)
op(
    "group_norm",
    None,
    "GroupNorm",
    params={"groups": 4},
    torch=functional("group_norm"),
    composed=_group_norm,
)
op("local_response_norm", None, "LRN", params={"size": 3}, torch=functional("local_response_norm"))
op(
    "im2col",
    None,
    "im2col",
    params={"size": 3},
    largest=lambda shape, params: (params["size"] ** 2, *shape),
    torch=functional("unfold"),
)
op(
    "col2im",
    None,
    "col2im",
    inputs=[ANY.shaped(lambda s, _: (s[0], s[1] * 4, s[2] * s[3]))],
    torch=lambda torch, x: torch.nn.functional.fold(x, (2, 2 * x.shape[2]), 2, stride=2),
)

for dimensions, shapes in (1, SIGNALS), (2, IMAGES):
    axes, suffix = (-2, -1)[-dimensions:], f"{dimensions}d"
    op = category("pooling", needs="rank", shapes=shapes, params={"size": 2})
    for kind, reduction in ("max", "max"), ("avg", "mean"), ("sum", "sum"):
        title = f"{kind.title()}Pool{suffix.upper()}"
        own = {} if kind == "sum" else {"torch": functional(f"{kind}_pool{suffix}")}
        op(f"{kind}_pool{suffix}", None, title, composed=_pool(reduction), **own)
        op(
            f"global_{kind}_pool{suffix}",
            lambda xp, x, r=reduction, a=axes: getattr(xp, r)(x, axis=a),
            f"Global{title}",
            params={},
        )

    kernel: Input = WEIGHTS.shaped(lambda s, p: (s[1], s[1], *[p["size"]] * (len(s) - 2)))
    for title, name, opperf, convolve in (
        ("convolution", f"conv{suffix}", f"Conv{suffix.upper()}", _convolve),
        (
            "transposed_convolution",
            f"conv_transpose{suffix}",
            f"Conv{suffix.upper()}Transpose",
            _convolve_transposed,
        ),
    ):
        op = category(title, needs="rank", shapes=shapes, params={"size": 3}, inputs=[ANY, kernel])
        op(
            name,
            None,
            opperf,
            composed=convolve,
            torch=lambda torch, x, w, size, n=name: getattr(torch, n)(x, w),
        )
