"""Operators on each element."""

from .._inputs import ANY, BOOL, COLUMNS, POSITIVE, UNIT, between
from .._operator import Composed, category

op = category("unary")
for name in ["sin", "cos", "sinh", "cosh", "tanh", "exp", "expm1"]:
    op(name, opperf=name)
for name in ["abs", "negative", "sign", "square", "ones_like", "zeros_like"]:
    op(name, opperf=name, integers=True)
for name in ["log", "log2", "log10", "log1p", "sqrt", "reciprocal"]:
    op(name, opperf=name, inputs=[POSITIVE])
op("tan", opperf="tan", inputs=[UNIT])
op("asin", opperf="arcsin", inputs=[UNIT])
op("acos", opperf="arccos", inputs=[UNIT])
op("atan", opperf="arctan")
op("asinh", opperf="arcsinh")
op("acosh", opperf="arccosh", inputs=[between(1.1, 4)])
op("atanh", opperf="arctanh", inputs=[UNIT])
op("exp2")
op("isfinite")
op("isnan")
op("logical_not", opperf="logical_not", inputs=[BOOL])
op("degrees", "rad2deg", "degrees")
op("radians", "deg2rad", "radians")
op("cbrt", opperf="cbrt", inputs=[POSITIVE], composed=lambda xp, x: x ** (1 / 3))
op("rcbrt", None, "rcbrt", inputs=[POSITIVE], composed=lambda xp, x: x ** (-1 / 3))
op("rsqrt", opperf="rsqrt", inputs=[POSITIVE], composed=lambda xp, x: 1 / xp.sqrt(x))
op("erf", opperf="erf", dpnp="scipy.special.erf", cupy="cupyx.scipy.special.erf")
op(
    "erfinv",
    opperf="erfinv",
    inputs=[UNIT],
    dpnp="scipy.special.erfinv",
    cupy="cupyx.scipy.special.erfinv",
)
op("gammaln", "lgamma", "gammaln", inputs=[POSITIVE], cupy="cupyx.scipy.special.gammaln")
op(
    "gamma",
    None,
    "gamma",
    inputs=[POSITIVE],
    torch=Composed(lambda torch, x: x.lgamma().exp()),
    cupy="cupyx.scipy.special.gamma",
)
op("copy", lambda xp, x: x.copy(), "identity", integers=True, torch="clone")
op("flatten", lambda xp, x: xp.reshape(x, (x.shape[0], -1)), "flatten Flatten", integers=True)
op("cast", lambda xp, x: xp.astype(x, xp.int32), "cast", integers=True)
op("stop_gradient", None, "stop_gradient BlockGrad", torch="detach", backward=False)

ROW = ANY.shaped(lambda shape, _: shape[-1:])
POSITIVE_ROW = POSITIVE.shaped(ROW.shape)

op = category("binary_broadcast", inputs=[ANY, ROW], integers=True)
op("broadcast_add", "add", "broadcast_add broadcast_plus")
op("broadcast_subtract", "subtract", "broadcast_sub broadcast_minus")
op("broadcast_multiply", "multiply", "broadcast_mul")
op("broadcast_divide", "divide", "broadcast_div", inputs=[ANY, POSITIVE_ROW])
op("remainder", opperf="broadcast_mod", inputs=[POSITIVE, POSITIVE_ROW])
op("pow", opperf="broadcast_power", inputs=[POSITIVE, POSITIVE_ROW])
op("hypot", opperf="broadcast_hypot", integers=False)
op("less", opperf="broadcast_lesser")
op("less_equal", opperf="broadcast_lesser_equal")
for name in ["equal", "not_equal", "greater", "greater_equal", "maximum", "minimum"]:
    op(name, opperf=f"broadcast_{name}")
for name in ["logical_and", "logical_or", "logical_xor"]:
    op(name, opperf=f"broadcast_{name}", inputs=[BOOL, BOOL.shaped(ROW.shape)])

op = category("binary_elementwise", inputs=[ANY, ANY], integers=True)
op("add", opperf="elemwise_add")
op("subtract", opperf="elemwise_sub")
op("multiply", opperf="elemwise_mul")
op("divide", opperf="elemwise_div", inputs=[ANY, POSITIVE])
op("atan2", integers=False)
op("logaddexp", integers=False)

op = category("binary_misc", integers=True)
op(
    "reshape_like",
    lambda xp, x, y: xp.reshape(x, y.shape),
    "reshape_like",
    inputs=[ANY, ANY.shaped(lambda s, _: s[::-1])],
)
op(
    "choose_element",
    lambda xp, x, at: xp.take_along_axis(x, at, axis=-1),
    "choose_element_0index pick",
    inputs=[ANY, COLUMNS],
)

op = category("rounding")
op("round", opperf="round rint")
op("floor", opperf="floor")
op("ceil", opperf="ceil")
op("trunc", opperf="trunc fix")
