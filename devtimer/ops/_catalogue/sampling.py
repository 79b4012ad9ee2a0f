"""Random sampling. `random_*` takes scalar parameters, and `sample_*` an array for each.

These are given a context: the framework's `module`, a NumPy-like `rng`, and the case's `shape`,
`dtype` and `device`.
"""

from collections.abc import Callable
from typing import Any

from .._inputs import ANY, POSITIVE, UNIT, Input, between
from .._operator import Composed, category

Draw = Callable[..., Any]

# Each entry has the distribution's name, its NumPy method, a function that gives that method's
# arguments, and for each parameter its default as a scalar and its domain as an array.
_DISTRIBUTIONS: list[tuple[str, str, Draw, dict[str, tuple[float, Input]]]] = [
    (
        "uniform",
        "uniform",
        lambda low, high: (low, high),
        {"low": (0.0, between(0, 2.5)), "high": (5.0, between(3, 5))},
    ),
    (
        "normal",
        "normal",
        lambda mean, std: (mean, std),
        {"mean": (0.0, ANY), "std": (1.0, POSITIVE)},
    ),
    (
        "gamma",
        "gamma",
        lambda alpha, scale: (alpha, scale),
        {"alpha": (2.5, between(1, 4)), "scale": (0.7, POSITIVE)},
    ),
    ("exponential", "exponential", lambda rate: (1 / rate,), {"rate": (2.0, between(1, 8.5))}),
    ("poisson", "poisson", lambda rate: (rate,), {"rate": (4.0, between(1, 8.5))}),
    (
        "negative_binomial",
        "negative_binomial",
        lambda k, p: (k, p),
        {"k": (20.0, between(20, 49)), "p": (0.4, between(0.4, 0.77))},
    ),
    (
        "generalized_negative_binomial",
        "negative_binomial",
        lambda mean, alpha: (1 / alpha, 1 / (1 + alpha * mean)),
        {"mean": (2.5, between(2, 2.5)), "alpha": (0.5, POSITIVE)},
    ),
]


def _like_numpy(method: str, arguments: Draw) -> Draw:
    return lambda c, *arrays, **params: getattr(c.rng, method)(
        *arguments(*arrays, **params), size=c.shape
    )


def _empty(c: Any) -> Any:
    return c.module.empty(c.shape, dtype=c.dtype, device=c.device)


def _spread(c: Any, value: Any) -> Any:
    """A scalar as a tensor of the case's shape, without the memory."""
    return c.module.as_tensor(value, dtype=c.dtype, device=c.device).expand(c.shape)


def _torch_gamma(c: Any, alpha: Any, scale: Any) -> Any:
    distribution = c.module.distributions.Gamma(_spread(c, alpha), 1 / scale, validate_args=False)
    return distribution.sample()


def _torch_negative_binomial(c: Any, k: Any, p: Any) -> Any:
    # torch's probability is that of the outcome being counted; NumPy's is the other one's.
    return c.module.distributions.NegativeBinomial(
        _spread(c, k), 1 - p, validate_args=False
    ).sample()


def _torch_generalized(c: Any, mean: Any, alpha: Any) -> Any:
    return _torch_negative_binomial(c, 1 / alpha, 1 / (1 + alpha * mean))


_TORCH: dict[str, Any] = {
    "random_uniform": lambda c, low, high: _empty(c).uniform_(low, high),
    "sample_uniform": Composed(lambda c, low, high: low + (high - low) * _empty(c).uniform_()),
    "random_normal": lambda c, mean, std: _empty(c).normal_(mean, std),
    "sample_normal": lambda c, mean, std: c.module.normal(mean, std),
    "random_exponential": lambda c, rate: _empty(c).exponential_(rate),
    "sample_exponential": Composed(lambda c, rate: _empty(c).exponential_() / rate),
    "gamma": _torch_gamma,
    "poisson": lambda c, rate: c.module.poisson(_spread(c, rate)),
    "negative_binomial": Composed(_torch_negative_binomial),
    "generalized_negative_binomial": Composed(_torch_generalized),
}


def _multinomial(c: Any, weights: Any, draws: int) -> Any:
    """Indices, as opperf draws. NumPy's own multinomial gives counts."""
    edges = weights.cumsum(-1)
    points = c.rng.uniform(0, 1, size=(weights.shape[0], draws, 1)) * edges[:, None, -1:]
    return (points > edges[:, None, :-1]).sum(-1)


def _grid(c: Any, theta: Any) -> Any:
    xp, (_, _, height, width) = c.xp, c.shape
    ys, xs = (xp.linspace(-1, 1, n, dtype=c.dtype, device=c.device) for n in (height, width))
    terms = theta[:, None, None]
    return terms[..., 0] * xs[:, None] + terms[..., 1] * ys[:, None, None] + terms[..., 2]


def _bilinear(c: Any, images: Any, grid: Any) -> Any:
    xp, (count, channels, height, width) = c.xp, images.shape
    x, y = (
        xp.reshape((grid[..., axis] + 1) / 2 * (n - 1), (count, 1, -1))
        for axis, n in ((0, width), (1, height))
    )
    left, top, flat = xp.floor(x), xp.floor(y), xp.reshape(images, (count, channels, -1))
    total = 0
    for row, row_weight in (top, top + 1 - y), (top + 1, y - top):
        for column, weight in (left, left + 1 - x), (left + 1, x - left):
            at = xp.astype(row.clip(0, height - 1), xp.int64) * width + xp.astype(
                column.clip(0, width - 1), xp.int64
            )
            total = (
                total
                + xp.take_along_axis(flat, xp.broadcast_to(at, flat.shape), axis=2)
                * row_weight
                * weight
            )
    return xp.reshape(total, images.shape)


op = category("random", wants_context=True, backward=False, largest=lambda shape, _: (2, *shape))
for name, method, arguments, parameters in _DISTRIBUTIONS:
    forms: dict[str, dict[str, Any]] = {
        f"random_{name}": {
            "inputs": [],
            "params": {key: each[0] for key, each in parameters.items()},
        },
        f"sample_{name}": {"inputs": [domain for _, domain in parameters.values()]},
    }
    for form, options in forms.items():
        op(
            form,
            _like_numpy(method, arguments),
            form,
            torch=_TORCH.get(form) or _TORCH[name],
            **options,
        )
op(
    "random_randint",
    lambda c, low, high: c.rng.randint(low, high, size=c.shape, dtype="int32"),
    "random_randint",
    inputs=[],
    params={"low": 0, "high": 5},
    integers=True,
    numpy=lambda c, low, high: c.rng.integers(low, high, c.shape, "int32"),
    torch=lambda c, low, high: c.module.randint(
        low, high, c.shape, dtype=c.module.int32, device=c.device
    ),
)
op(
    "sample_multinomial",
    None,
    "sample_multinomial",
    inputs=[POSITIVE],
    params={"draws": 64},
    shapes=[(64, 64)],
    needs="rank",
    largest=lambda shape, params: (*shape, params["draws"]),
    composed=_multinomial,
    torch=lambda c, weights, draws: c.module.multinomial(weights, draws, replacement=True),
)

op = category(
    "random",
    wants_context=True,
    shapes=[(32, 2, 128, 128)],
    needs="rank",
    largest=lambda s, _: (s[0], 8, *s[2:]),
)
op(
    "bilinear_sampler",
    None,
    "BilinearSampler",
    inputs=[ANY, UNIT.shaped(lambda s, _: (s[0], s[2], s[3], 2))],
    composed=_bilinear,
    torch=lambda c, images, grid: c.module.nn.functional.grid_sample(
        images, grid, align_corners=True
    ),
)
op(
    "grid_generator",
    None,
    "GridGenerator",
    inputs=[UNIT.shaped(lambda shape, _: (shape[0], 2, 3))],
    composed=_grid,
    torch=lambda c, theta: c.module.nn.functional.affine_grid(theta, c.shape, align_corners=True),
)
