"""Reductions, sorting, indexing and changes of shape."""

from typing import Any

from .._inputs import ANY, BOOL, COLUMNS, NEAR_ONE, ROWS, below
from .._operator import Composed, category

IMAGES = [(16, 16, 64, 64)]


def along(name: str) -> Any:
    return lambda xp, x, axis: getattr(xp, name)(x, axis=axis)


def _positions(xp: Any, count: int, like: Any) -> Any:
    return xp.arange(count, device=getattr(like, "device", None))


def _one_hot(xp: Any, at: Any, classes: int) -> Any:
    return xp.astype(at[..., None] == _positions(xp, classes, at), at.dtype)


def _depth_to_space(xp: Any, x: Any, block: int) -> Any:
    count, _, height, width = x.shape
    cells = xp.permute_dims(
        xp.reshape(x, (count, -1, block, block, height, width)), (0, 1, 4, 2, 5, 3)
    )
    return xp.reshape(cells, (count, -1, height * block, width * block))


def _space_to_depth(xp: Any, x: Any, block: int) -> Any:
    count, channels, height, width = x.shape
    cells = xp.reshape(x, (count, channels, height // block, block, width // block, block))
    return xp.reshape(
        xp.permute_dims(cells, (0, 1, 3, 5, 2, 4)), (count, -1, height // block, width // block)
    )


op = category("reduction", params={"axis": -1})
for name in ["sum", "max", "min"]:
    op(name, along(name), f"{name} {name}_axis", integers=True)
op("mean", along("mean"), "mean")
op("prod", along("prod"), "prod", inputs=[NEAR_ONE])
op("var", along("var"))
op("std", along("std"))
op("nansum", along("nansum"), "nansum")
op(
    "nanprod",
    along("nanprod"),
    "nanprod",
    inputs=[NEAR_ONE],
    torch=Composed(lambda torch, x, axis: x.nan_to_num(1).prod(axis)),
)
op("norm", lambda xp, x, axis: xp.linalg.vector_norm(x, axis=axis), "norm")
op("any", along("any"), inputs=[BOOL])

op = category("sort_search", params={"axis": -1}, integers=True)
for name in ["sort", "argsort", "argmin"]:
    op(name, along(name), name)
op("argmax", along("argmax"), "argmax argmax_channel")
op(
    "topk",
    None,
    "topk",
    params={"k": 5},
    torch=lambda torch, x, k: x.topk(k).values,
    composed=lambda xp, x, k: xp.flip(xp.sort(x, axis=-1)[..., -k:], axis=-1),
)

PLACES = [ROWS, below(lambda shape, _: shape[1]).shaped(ROWS.shape)]

op = category("indexing", integers=True)
op("slice", lambda xp, x: x[1::2], "slice slice_axis slice_like")
op("take", lambda xp, x, at: xp.take(x, at, axis=0), "take", inputs=[ANY, ROWS])
op("where", opperf="where", inputs=[BOOL, ANY, ANY])
op("boolean_mask", lambda xp, x, mask: x[mask], inputs=[ANY, BOOL])
op(
    "gather_nd",
    lambda xp, x, rows, columns: x[rows, columns],
    "gather_nd",
    inputs=[ANY, *PLACES],
    needs="rank",
)
op(
    "ravel_multi_index",
    None,
    "ravel_multi_index",
    inputs=[below(lambda *_: 100)] * 2,
    composed=lambda xp, rows, columns: rows * 100 + columns,
)
op(
    "one_hot",
    None,
    "one_hot",
    inputs=[below(lambda _, params: params["classes"])],
    params={"classes": 64},
    shapes=[(16384,)],
    largest=lambda shape, params: (*shape, 2 * params["classes"]),
    torch=lambda torch, at, classes: torch.nn.functional.one_hot(at, classes),
    composed=_one_hot,
)

op = category("rearrange", integers=True)
op("transpose", lambda xp, x: x.T, "transpose swapaxes", needs="rank")
op("transpose_copy", None, needs="rank", composed=lambda xp, x: xp.reshape(x.T, (-1,)))
op("flip", along("flip"), "flip", params={"axis": 0})
op("roll", lambda xp, x, shift: xp.roll(x, shift, axis=0), params={"shift": 3})
op = category("rearrange", integers=True, shapes=IMAGES, needs="rank", params={"block": 2})
op(
    "depth_to_space",
    None,
    "depth_to_space",
    torch=lambda torch, x, block: torch.pixel_shuffle(x, block),
    composed=_depth_to_space,
)
op(
    "space_to_depth",
    None,
    "space_to_depth",
    torch=lambda torch, x, block: torch.pixel_unshuffle(x, block),
    composed=_space_to_depth,
)

op = category("shape", integers=True)
op("reshape", lambda xp, x: xp.reshape(x, (-1,)), "reshape")
op("diagonal", "linalg.diagonal", "diag linalg_extractdiag", needs="rank")
op("tril", needs="rank")

op = category(
    "expanding", integers=True, largest=lambda shape, params: (params.get("times", 1), *shape)
)
op(
    "broadcast_to",
    lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    "broadcast_to broadcast_axes broadcast_like",
)
op("expand_dims", lambda xp, x: xp.expand_dims(x, axis=0), "expand_dims")
op("repeat", lambda xp, x, times: xp.repeat(x, times, axis=0), "repeat", params={"times": 2})
op("tile", lambda xp, x, times: xp.tile(x, (times,)), "tile", params={"times": 2})
op(
    "pad",
    lambda xp, x, width: xp.pad(x, width),
    "pad",
    params={"width": 1},
    largest=lambda shape, params: tuple(n + 2 * params["width"] for n in shape),
    torch=lambda torch, x, width: torch.nn.functional.pad(x, [width] * 2 * x.ndim),
)

op = category("join_split", integers=True, inputs=[ANY] * 3)
op("concat", lambda xp, *arrays: xp.concat(arrays), "concat")
op("stack", lambda xp, *arrays: xp.stack(arrays), "stack")
op(
    "split",
    lambda xp, x, parts: xp.array_split(x, parts),
    "split",
    inputs=[ANY],
    params={"parts": 2},
    largest=lambda _, params: (params["parts"], 100),
    torch=lambda torch, x, parts: x.tensor_split(parts),
)

op = category("misc")
op("add_n", None, "add_n", inputs=[ANY] * 4, composed=lambda xp, a, b, c, d: a + b + c + d)
op("all_finite", None, "all_finite multi_all_finite", composed=lambda xp, x: xp.all(xp.isfinite(x)))
op("sum_of_squares", None, "multi_sum_sq", composed=lambda xp, x: xp.sum(x * x))
op("clip", lambda xp, x, low, high: x.clip(low, high), "clip", params={"low": -0.5, "high": 0.5})
op(
    "cumulative_sum",
    lambda xp, x, axis: x.cumsum(axis),
    "cumsum",
    params={"axis": -1},
    integers=True,
)
op(
    "squeeze",
    lambda xp, x: xp.squeeze(x, axis=0),
    "squeeze",
    inputs=[ANY.shaped(lambda shape, _: (1, *shape))],
)
op("sequence_reverse", lambda xp, x: xp.flip(x, axis=-1), "SequenceReverse")
op(
    "sequence_last",
    lambda xp, x, last: xp.take_along_axis(x, last, axis=-1),
    "SequenceLast",
    inputs=[ANY, COLUMNS],
)
op(
    "sequence_mask",
    None,
    "SequenceMask",
    inputs=[ANY, COLUMNS],
    composed=lambda xp, x, ends: x * (_positions(xp, x.shape[-1], x) < ends),
)
op(
    "fill_element",
    None,
    "fill_element_0index",
    inputs=[ANY, COLUMNS],
    torch=lambda torch, x, at: x.scatter(-1, at, 0),
    composed=lambda xp, x, at: x * (_positions(xp, x.shape[-1], x) != at),
)
op(
    "upsample",
    None,
    "UpSampling",
    shapes=IMAGES,
    needs="rank",
    params={"scale": 2},
    largest=lambda shape, params: (params["scale"] ** 2, *shape),
    torch=lambda torch, x, scale: torch.nn.functional.interpolate(x, scale_factor=scale),
    composed=lambda xp, x, scale: xp.repeat(xp.repeat(x, scale, axis=2), scale, axis=3),
)
