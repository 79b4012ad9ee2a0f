"""Operators on each element."""

from .._inputs import ANY, BOOL, COLUMNS, POSITIVE, UNIT, between
from .._operator import Composed, category
from . import geometry


def _special(name: str) -> dict[str, str]:
    """Where the frameworks keep their version of one of SciPy's special functions."""
    return {
        "dpnp": f"scipy.special.{name}",
        "cupy": f"cupyx.scipy.special.{name}",
        "jax": f"scipy.special.{name}",
    }


op = category("unary", complexes=True)
for name in ["sin", "cos", "sinh", "cosh", "tanh", "exp", "expm1"]:
    op(name, opperf=name)
for name in ["abs", "negative"]:
    op(name, opperf=name, integers=True)
op("sign", opperf="sign", integers=True, complexes=False)
op("square", opperf="square", integers=True)
for name in ["ones_like", "zeros_like"]:
    op(name, opperf=name, integers=True, traffic="written", backward=False)
for name in ["log", "log2", "log10", "log1p", "sqrt", "reciprocal"]:
    op(name, opperf=name, inputs=[POSITIVE])
op("tan", opperf="tan", inputs=[UNIT])
op("asin", "arcsin", "arcsin", inputs=[UNIT])
op("acos", "arccos", "arccos", inputs=[UNIT])
op("atan", "arctan", "arctan")
op("asinh", "arcsinh", "arcsinh")
op("acosh", "arccosh", "arccosh", inputs=[between(1.1, 4)])
op("atanh", "arctanh", "arctanh", inputs=[UNIT])
op("exp2")
op("isfinite")
op("isnan")

op = category("unary")
op("logical_not", opperf="logical_not", inputs=[BOOL])
op("degrees", "rad2deg", "degrees")
op("radians", "deg2rad", "radians")
op("cbrt", opperf="cbrt", inputs=[POSITIVE], composed=lambda xp, x: x ** (1 / 3))
op("rcbrt", None, "rcbrt", inputs=[POSITIVE], composed=lambda xp, x: x ** (-1 / 3))
op(
    "rsqrt",
    opperf="rsqrt",
    inputs=[POSITIVE],
    jax="lax.rsqrt",
    composed=lambda xp, x: 1 / xp.sqrt(x),
)
op("erf", opperf="erf", **_special("erf"))
op("erfinv", opperf="erfinv", inputs=[UNIT], **_special("erfinv"))
op("gammaln", "lgamma", "gammaln", inputs=[POSITIVE], **_special("gammaln"))
op(
    "gamma",
    None,
    "gamma",
    inputs=[POSITIVE],
    torch=Composed(lambda torch, x: x.lgamma().exp()),
    **_special("gamma"),
)
op("copy", opperf="identity", integers=True, complexes=True, torch="clone")
op(
    "flatten",
    lambda xp, x: x.reshape(x.shape[0], -1),
    "flatten Flatten",
    integers=True,
    complexes=True,
)
op(
    "cast",
    lambda xp, x: x.astype(xp.int32),
    "cast",
    integers=True,
    torch=lambda torch, x: x.to(torch.int32),
)
op(
    "stop_gradient",
    None,
    "stop_gradient BlockGrad",
    torch="detach",
    jax="lax.stop_gradient",
    backward=False,
)
op(
    "shuffle",
    lambda c, x: c.rng.permutation(x),
    "shuffle",
    integers=True,
    complexes=True,
    wants_context=True,
    backward=False,
    torch=Composed(lambda c, x: x.index_select(0, c.module.randperm(len(x), **c.on_device))),
    cupy=Composed(lambda c, x: x[c.rng.permutation(len(x))]),
    # dpnp 0.20's own shuffle leaves the rows where they are, so its time would mean nothing.
    dpnp=Composed(lambda c, x: x[c.module.argsort(c.rng.rand(len(x)))]),
    jax=lambda c, x: c.module.random.permutation(c.rng, x),
)

ROW = ANY.shaped(lambda shape, _: shape[-1:])
POSITIVE_ROW = POSITIVE.shaped(ROW.shape)

op = category("binary_broadcast", inputs=[ANY, ROW], integers=True, agree=geometry.broadcast)
op("broadcast_add", "add", "broadcast_add broadcast_plus", complexes=True)
op("broadcast_subtract", "subtract", "broadcast_sub broadcast_minus", complexes=True)
op("broadcast_multiply", "multiply", "broadcast_mul", complexes=True)
op("broadcast_divide", "divide", "broadcast_div", inputs=[ANY, POSITIVE_ROW], complexes=True)
op("remainder", opperf="broadcast_mod", inputs=[POSITIVE, POSITIVE_ROW])
op("pow", "power", "broadcast_power", inputs=[POSITIVE, POSITIVE_ROW], complexes=True, torch="pow")
op("hypot", opperf="broadcast_hypot", integers=False)
op("less", opperf="broadcast_lesser")
op("less_equal", opperf="broadcast_lesser_equal")
op("equal", opperf="broadcast_equal", complexes=True, torch="eq")
op("not_equal", opperf="broadcast_not_equal", complexes=True)
for name in ["greater", "greater_equal", "maximum", "minimum"]:
    op(name, opperf=f"broadcast_{name}")
for name in ["logical_and", "logical_or", "logical_xor"]:
    op(name, opperf=f"broadcast_{name}", inputs=[BOOL, BOOL.shaped(ROW.shape)])

op = category("binary_elementwise", inputs=[ANY, ANY], agree=geometry.broadcast)
op("add", opperf="elemwise_add", integers=True, complexes=True)
op("subtract", opperf="elemwise_sub", integers=True, complexes=True)
op("multiply", opperf="elemwise_mul", integers=True, complexes=True)
op("divide", opperf="elemwise_div", inputs=[ANY, POSITIVE], integers=True, complexes=True)
op("atan2", "arctan2")
op("logaddexp")

op = category("binary_misc", integers=True, complexes=True, traffic="picked")
op(
    "reshape_like",
    lambda xp, x, y: x.reshape(y.shape),
    "reshape_like",
    inputs=[ANY, ANY.shaped(lambda s, _: s[::-1])],
)
op(
    "choose_element",
    lambda xp, x, at: xp.take_along_axis(x, at, axis=-1),
    "choose_element_0index pick",
    inputs=[ANY, COLUMNS],
    agree=geometry.gathered,
    torch=lambda torch, x, at: x.gather(-1, at),
)

op = category("rounding")
op("round", opperf="round rint")
op("floor", opperf="floor")
op("ceil", opperf="ceil")
op("trunc", opperf="trunc fix")
