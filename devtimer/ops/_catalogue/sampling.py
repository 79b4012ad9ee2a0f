"""Random sampling. `random_*` takes scalar parameters, and `sample_*` an array for each.

These are given a `Context` in place of the namespace.
"""

from collections.abc import Callable
from typing import Any

from .._inputs import ANY, POSITIVE, UNIT, Input, between
from .._operator import Composed, Context, Prepared, category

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


def _empty(c: Context) -> Any:
    return c.module.empty(c.shape, dtype=c.dtype, **c.on_device)


def _spread(c: Context, value: Any) -> Any:
    """A scalar as a tensor of the case's shape, without the memory.

    Copying it to the device waits for the device, so this must not be part of a timed call.
    """
    return c.module.as_tensor(value, dtype=c.dtype, **c.on_device).expand(c.shape)


def _torch_poisson(c: Context, rate: Any) -> tuple[Draw, list[Any]]:
    return c.module.poisson, [_spread(c, rate)]


def _torch_gamma(c: Context, alpha: Any, scale: Any) -> tuple[Draw, list[Any]]:
    gamma = c.module.distributions.Gamma(_spread(c, alpha), 1 / scale, validate_args=False)
    return gamma.sample, []


def _torch_negative_binomial(c: Context, k: Any, p: Any) -> tuple[Draw, list[Any]]:
    """Poisson draws at gamma-distributed rates, as in torch.distributions."""
    rates, _ = _torch_gamma(c, k, (1 - p) / p)
    return lambda: c.module.poisson(rates()), []


def _torch_generalized(c: Context, mean: Any, alpha: Any) -> tuple[Draw, list[Any]]:
    return _torch_negative_binomial(c, 1 / alpha, 1 / (1 + alpha * mean))


_TORCH: dict[str, Any] = {
    "random_uniform": lambda c, low, high: _empty(c).uniform_(low, high),
    "sample_uniform": Composed(lambda c, low, high: low + (high - low) * _empty(c).uniform_()),
    "random_normal": lambda c, mean, std: _empty(c).normal_(mean, std),
    "sample_normal": lambda c, mean, std: c.module.normal(mean, std),
    "random_exponential": lambda c, rate: _empty(c).exponential_(rate),
    "sample_exponential": Composed(lambda c, rate: _empty(c).exponential_() / rate),
    "gamma": Prepared(_torch_gamma),
    "poisson": Prepared(_torch_poisson),
    "negative_binomial": Composed(Prepared(_torch_negative_binomial)),
    "generalized_negative_binomial": Composed(Prepared(_torch_generalized)),
}


def _jax_gamma(c: Context, alpha: Any, scale: Any) -> Any:
    return c.module.random.gamma(c.rng, alpha, c.shape, c.dtype) * scale


def _jax_negative_binomial(c: Context, k: Any, p: Any) -> Any:
    first, second = c.module.random.split(c.rng)
    return c.module.random.poisson(second, _jax_gamma(c._replace(rng=first), k, (1 - p) / p))


def _jax_multinomial(c: Context, weights: Any, draws: int) -> Any:
    logits = c.xp.log(weights)[:, None]
    return c.module.random.categorical(c.rng, logits, shape=(len(weights), draws))


_JAX: dict[str, Any] = {
    "uniform": lambda c, low, high: c.module.random.uniform(c.rng, c.shape, c.dtype, low, high),
    "normal": Composed(
        lambda c, mean, std: mean + std * c.module.random.normal(c.rng, c.shape, c.dtype)
    ),
    "gamma": Composed(_jax_gamma),
    "exponential": Composed(
        lambda c, rate: c.module.random.exponential(c.rng, c.shape, c.dtype) / rate
    ),
    "poisson": lambda c, rate: c.module.random.poisson(c.rng, rate, c.shape),
    "negative_binomial": Composed(_jax_negative_binomial),
    "generalized_negative_binomial": Composed(
        lambda c, mean, alpha: _jax_negative_binomial(c, 1 / alpha, 1 / (1 + alpha * mean))
    ),
}
# NumPy's methods take other parameters than these do, and converting arrays is work of its own.
_CONVERT_ARRAYS = ("sample_exponential", "sample_generalized_negative_binomial")


def _multinomial(c: Context, weights: Any, draws: int) -> Any:
    """Indices, as opperf draws. NumPy's own multinomial gives counts."""
    edges = weights.cumsum(-1)
    points = c.rng.uniform(0, 1, size=(weights.shape[0], draws, 1)) * edges[:, None, -1:]
    return (points > edges[:, None, :-1]).sum(-1)


def _grid(c: Context, theta: Any) -> Any:
    xp, (_, _, height, width) = c.xp, c.shape
    ys, xs = (xp.linspace(-1, 1, n, dtype=c.dtype, **c.on_device) for n in (height, width))
    terms = theta[:, None, None]
    return terms[..., 0] * xs[:, None] + terms[..., 1] * ys[:, None, None] + terms[..., 2]


def _bilinear(c: Context, images: Any, grid: Any) -> Any:
    xp, (count, channels, height, width) = c.xp, images.shape
    x, y = (
        xp.reshape((grid[..., axis] + 1) / 2 * (n - 1), (count, 1, -1))
        for axis, n in ((0, width), (1, height))
    )
    left, top, flat = xp.floor(x), xp.floor(y), xp.reshape(images, (count, channels, -1))
    total = 0
    for row, row_weight in (top, top + 1 - y), (top + 1, y - top):
        for column, weight in (left, left + 1 - x), (left + 1, x - left):
            at = row.clip(0, height - 1).astype(int) * width + column.clip(0, width - 1).astype(int)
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
        draw = _like_numpy(method, arguments)
        op(
            form,
            None if form in _CONVERT_ARRAYS else draw,
            form,
            composed=draw,
            torch=_TORCH.get(form) or _TORCH[name],
            jax=_JAX[name],
            **options,
        )
op(
    "random_randint",
    lambda c, low, high: c.rng.randint(low, high, size=c.shape, dtype=c.integer),
    "random_randint",
    inputs=[],
    params={"low": 0, "high": 5},
    integers=True,
    numpy=lambda c, low, high: c.rng.integers(low, high, c.shape, c.integer),
    torch=lambda c, low, high: c.module.randint(low, high, c.shape, dtype=c.integer, **c.on_device),
    jax=lambda c, low, high: c.module.random.randint(c.rng, c.shape, low, high, c.integer),
)
op(
    "sample_multinomial",
    None,
    "sample_multinomial",
    inputs=[POSITIVE],
    params={"draws": 64},
    shape=(64, 64),
    needs="rank",
    largest=lambda shape, params: (*shape, params["draws"]),
    composed=_multinomial,
    jax=Composed(_jax_multinomial),
    torch=lambda c, weights, draws: c.module.multinomial(weights, draws, replacement=True),
)

op = category(
    "random",
    wants_context=True,
    shape=(32, 2, 128, 128),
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
