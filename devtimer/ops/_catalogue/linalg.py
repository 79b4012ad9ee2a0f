"""Matrix products and linear algebra."""

from collections.abc import Callable

from .._inputs import ANY, DEFINITE, LOWER, Params, Shapes
from .._operator import Named, category
from . import geometry

FLIPPED = ANY.shaped(lambda shape, _: (*shape[:-2], shape[-1], shape[-2]))


def _cubic(factor: float) -> Callable[[Shapes, Params], float]:
    """The leading term of the textbook count for an N x N matrix."""
    return lambda shapes, _: factor * shapes[0][0] ** 3


op = category(
    "gemm",
    needs="rank",
    inputs=[ANY, FLIPPED],
    integers=True,
    complexes=True,
    agree=geometry.product,
    flops=geometry.product_flops,
)
op("matmul", opperf="dot linalg_gemm2")
op("batch_matmul", "matmul", "batch_dot", shape=(32, 256, 256))
op(
    "khatri_rao",
    None,
    "khatri_rao",
    inputs=[ANY, ANY],
    shape=(128, 64),
    agree=geometry.column_products,
    flops=None,
    composed=lambda xp, a, b: (a[:, None] * b[None]).reshape(-1, a.shape[1]),
)

op = category(
    "linalg", needs="square", shape=(256, 256), inputs=[DEFINITE], complexes=True, traffic=None
)
op("cholesky", "linalg.cholesky", "linalg_potrf", flops=_cubic(1 / 3))
op("inv", "linalg.inv", "linalg_inverse", flops=_cubic(2), factors_lu=True)
op("det", "linalg.det", "linalg_det", flops=_cubic(2 / 3), factors_lu=True)
op("slogdet", "linalg.slogdet", "linalg_slogdet", flops=_cubic(2 / 3), factors_lu=True)
op(
    "solve",
    "linalg.solve",
    inputs=[DEFINITE, ANY],
    agree=geometry.system,
    flops=geometry.solve_flops,
    factors_lu=True,
)
op("qr", "linalg.qr", "linalg_gelqf", flops=_cubic(8 / 3))
op("eigvalsh", "linalg.eigvalsh")
op("svdvals", Named("linalg.svd", compute_uv=False), torch="linalg.svdvals")
op(
    "gemm",
    None,
    "linalg_gemm",
    inputs=[ANY] * 3,
    needs="rank",
    agree=geometry.product_and_sum,
    flops=geometry.product_flops,
    torch="addmm",
    composed=lambda xp, c, a, b: c + a @ b,
)
op("syrk", lambda xp, a: a @ a.T, "linalg_syrk", inputs=[ANY], flops=_cubic(1))
op(
    "trmm",
    None,
    "linalg_trmm",
    inputs=[ANY, ANY],
    agree=geometry.system,
    flops=geometry.triangular_flops,
    composed=lambda xp, a, b: xp.tril(a) @ b,
)
op(
    "trsm",
    None,
    "linalg_trsm",
    inputs=[LOWER, ANY],
    agree=geometry.system,
    flops=geometry.triangular_flops,
    torch=Named("linalg.solve_triangular", upper=False),
    jax=Named("scipy.linalg.solve_triangular", lower=True),
)
op = category("linalg", needs="square", shape=(256, 256), inputs=[DEFINITE])
op(
    "potri",
    None,
    "linalg_potri",
    inputs=[LOWER],
    traffic=None,
    flops=_cubic(2 / 3),
    torch="cholesky_inverse",
    composed=lambda xp, a: xp.linalg.inv(a @ a.T),
)
op(
    "sumlogdiag",
    None,
    "linalg_sumlogdiag",
    traffic=None,
    composed=lambda xp, a: xp.log(a.diagonal()).sum(),
)
op("makediag", "diag", "linalg_makediag", inputs=[ANY.shaped(lambda shape, _: shape[:1])])
op(
    "moments",
    None,
    "moments",
    inputs=[ANY],
    needs="any",
    torch=Named("var_mean", dim=0, correction=0),
    composed=lambda xp, x: (x.var(axis=0), x.mean(axis=0)),
)
