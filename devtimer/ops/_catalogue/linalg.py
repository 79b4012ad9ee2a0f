"""Matrix products and linear algebra."""

from .._inputs import ANY, DEFINITE, LOWER
from .._operator import category

FLIPPED = ANY.shaped(lambda shape, _: (*shape[:-2], shape[-1], shape[-2]))

op = category(
    "gemm", needs="rank", inputs=[ANY, FLIPPED], largest=lambda shape, _: (*shape[:-1], shape[-2])
)
op("matmul", opperf="dot linalg_gemm2")
op("batch_matmul", "matmul", "batch_dot", shapes=[(32, 256, 256)])
op(
    "khatri_rao",
    None,
    "khatri_rao",
    inputs=[ANY, ANY],
    shapes=[(128, 64)],
    largest=lambda shape, _: (shape[0], *shape),
    composed=lambda xp, a, b: xp.reshape(a[:, None] * b[None], (-1, a.shape[1])),
)

op = category("linalg", needs="square", shapes=[(256, 256)], inputs=[DEFINITE])
op("cholesky", "linalg.cholesky", "linalg_potrf")
op("inv", "linalg.inv", "linalg_inverse")
op("det", "linalg.det", "linalg_det")
op("slogdet", "linalg.slogdet", "linalg_slogdet")
op("solve", "linalg.solve", inputs=[DEFINITE, ANY])
op("qr", "linalg.qr", "linalg_gelqf")
op("eigvalsh", "linalg.eigvalsh")
op("svdvals", "linalg.svdvals")
op(
    "gemm",
    None,
    "linalg_gemm",
    inputs=[ANY] * 3,
    torch="addmm",
    composed=lambda xp, c, a, b: c + a @ b,
)
op("syrk", lambda xp, a: a @ a.T, "linalg_syrk", inputs=[ANY])
op("trmm", None, "linalg_trmm", inputs=[ANY, ANY], composed=lambda xp, a, b: xp.tril(a) @ b)
op(
    "trsm",
    None,
    "linalg_trsm",
    inputs=[LOWER, ANY],
    torch=lambda torch, a, b: torch.linalg.solve_triangular(a, b, upper=False),
)
op(
    "potri",
    None,
    "linalg_potri",
    inputs=[LOWER],
    torch="cholesky_inverse",
    composed=lambda xp, a: xp.linalg.inv(a @ a.T),
)
op(
    "sumlogdiag",
    None,
    "linalg_sumlogdiag",
    composed=lambda xp, a: xp.sum(xp.log(xp.linalg.diagonal(a))),
)
op(
    "makediag",
    "diag",
    "linalg_makediag",
    inputs=[ANY.shaped(lambda shape, _: shape[:1])],
    largest=lambda shape, _: shape,
)
op(
    "moments",
    None,
    "moments",
    inputs=[ANY],
    needs="any",
    torch=lambda torch, x: torch.var_mean(x, 0, correction=0),
    composed=lambda xp, x: (xp.var(x, axis=0), xp.mean(x, axis=0)),
)
