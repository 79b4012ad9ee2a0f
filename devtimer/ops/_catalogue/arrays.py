"""Reductions, sorting, indexing and changes of shape."""

from typing import Any

from .._inputs import ANY, BOOL, COLUMNS, NEAR_ONE, ROWS, below
from .._operator import Composed, Named, category
from . import geometry

IMAGES = (16, 16, 64, 64)


def _positions(xp: Any, count: int, like: Any) -> Any:
    needs_device = xp.__name__ in ("torch", "dpnp")  # the others have a current device
    return xp.arange(count, device=like.device) if needs_device else xp.arange(count)


def _one_hot(xp: Any, at: Any, classes: int) -> Any:
    return (at[..., None] == _positions(xp, classes, at)).astype(at.dtype)


def _largest_by_partition(numpy: Any, x: Any, k: int) -> Any:
    return numpy.sort(numpy.partition(x, -k)[..., -k:])[..., ::-1]


def _depth_to_space(xp: Any, x: Any, block: int) -> Any:
    count, _, height, width = x.shape
    cells = x.reshape(count, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return cells.reshape(count, -1, height * block, width * block)


def _space_to_depth(xp: Any, x: Any, block: int) -> Any:
    count, channels, height, width = x.shape
    cells = x.reshape(count, channels, height // block, block, width // block, block)
    return cells.transpose(0, 1, 3, 5, 2, 4).reshape(count, -1, height // block, width // block)


op = category("reduction", params={"axis": -1})
op("sum", opperf="sum sum_axis", integers=True, complexes=True)
for name in ["max", "min"]:
    op(name, opperf=f"{name} {name}_axis", integers=True, torch=f"a{name}")
op("mean", opperf="mean", complexes=True)
op("prod", opperf="prod", inputs=[NEAR_ONE], complexes=True)
for name in ["var", "std"]:
    op(name, complexes=True, torch=Named(name, correction=0))
op("nansum", opperf="nansum")
op(
    "nanprod",
    opperf="nanprod",
    inputs=[NEAR_ONE],
    torch=Composed(lambda torch, x, axis: x.nan_to_num(1).prod(axis)),
)
op("norm", "linalg.norm", "norm", complexes=True, torch="linalg.vector_norm")
op("any", inputs=[BOOL])

op = category("sort_search", params={"axis": -1}, integers=True)
op("sort", opperf="sort", torch=lambda torch, x, axis: x.sort(axis).values)
op("argsort", opperf="argsort")
op("argmin", opperf="argmin")
op("argmax", opperf="argmax argmax_channel")
op(
    "topk",
    None,
    "topk",
    params={"k": 5},
    torch=lambda torch, x, k: x.topk(k).values,
    jax=lambda jax, x, k: jax.lax.top_k(x, k)[0],
    numpy=Composed(_largest_by_partition),
    composed=lambda xp, x, k: xp.sort(x)[..., : -k - 1 : -1],
)

PLACES = [ROWS, below(lambda shape, _: shape[1]).shaped(ROWS.shape)]

op = category("indexing", integers=True, complexes=True, traffic="picked")
op("slice", lambda xp, x: x[1::2], "slice slice_axis slice_like")
op(
    "take",
    Named("take", axis=0),
    "take",
    inputs=[ANY, ROWS],
    agree=geometry.taken,
    torch=lambda torch, x, at: x.index_select(0, at),
)
op("where", opperf="where", inputs=[BOOL, ANY, ANY], agree=geometry.broadcast, traffic="whole")
op("boolean_mask", lambda xp, x, mask: x[mask], inputs=[ANY, BOOL])
op(
    "gather_nd",
    lambda xp, x, rows, columns: x[rows, columns],
    "gather_nd",
    inputs=[ANY, *PLACES],
    needs="rank",
)
op = category("indexing", integers=True)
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
    shape=(16384,),
    largest=lambda shape, params: (*shape, 2 * params["classes"]),
    torch=lambda torch, at, classes: torch.nn.functional.one_hot(at, classes),
    jax=lambda jax, at, classes: jax.nn.one_hot(at, classes, dtype=at.dtype),
    composed=_one_hot,
)

op = category("rearrange", integers=True, complexes=True)
op("transpose", lambda xp, x: x.T, "transpose swapaxes", needs="rank")
op("transpose_copy", None, needs="rank", composed=lambda xp, x: x.T.reshape(-1))
op("flip", opperf="flip", params={"axis": 0}, torch=lambda torch, x, axis: x.flip(axis))
op("roll", lambda xp, x, shift: xp.roll(x, shift, 0), params={"shift": 3})
op = category(
    "rearrange", integers=True, complexes=True, shape=IMAGES, needs="rank", params={"block": 2}
)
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

op = category("shape", integers=True, complexes=True)
op("reshape", lambda xp, x: x.reshape(-1), "reshape")
op("diagonal", opperf="diag linalg_extractdiag", needs="rank", traffic="picked")
op("tril", needs="rank")

op = category(
    "expanding",
    integers=True,
    complexes=True,
    largest=lambda shape, params: (params.get("times", 1), *shape),
)
op(
    "broadcast_to",
    lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    "broadcast_to broadcast_axes broadcast_like",
)
op("expand_dims", Named("expand_dims", axis=0), "expand_dims", torch=Named("unsqueeze", dim=0))
op(
    "repeat",
    lambda xp, x, times: xp.repeat(x, times, axis=0),
    "repeat",
    params={"times": 2},
    torch=lambda torch, x, times: x.repeat_interleave(times, 0),
)
op("tile", lambda xp, x, times: xp.tile(x, (times,)), "tile", params={"times": 2})
op(
    "pad",
    lambda xp, x, width: xp.pad(x, width),
    "pad",
    params={"width": 1},
    largest=lambda shape, params: tuple(n + 2 * params["width"] for n in shape),
    torch=lambda torch, x, width: torch.nn.functional.pad(x, [width] * 2 * x.ndim),
)

op = category("join_split", integers=True, complexes=True, inputs=[ANY] * 3)
op("concat", lambda xp, *arrays: xp.concatenate(arrays), "concat", agree=geometry.joined)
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
op(
    "add_n",
    None,
    "add_n",
    inputs=[ANY] * 4,
    complexes=True,
    agree=geometry.broadcast,
    composed=lambda xp, a, b, c, d: a + b + c + d,
)
op("all_finite", None, "all_finite multi_all_finite", composed=lambda xp, x: xp.isfinite(x).all())
op("sum_of_squares", None, "multi_sum_sq", composed=lambda xp, x: (x * x).sum())
op("clip", lambda xp, x, low, high: x.clip(low, high), "clip", params={"low": -0.5, "high": 0.5})
op("cumulative_sum", "cumsum", "cumsum", params={"axis": -1}, integers=True, complexes=True)
op(
    "squeeze",
    Named("squeeze", axis=0),
    "squeeze",
    inputs=[ANY.shaped(lambda shape, _: (1, *shape))],
)
op("sequence_reverse", Named("flip", axis=-1), "SequenceReverse", torch=Named("flip", dims=(-1,)))
op(
    "sequence_last",
    lambda xp, x, last: xp.take_along_axis(x, last, axis=-1),
    "SequenceLast",
    inputs=[ANY, COLUMNS],
    traffic="picked",
    torch=lambda torch, x, last: x.gather(-1, last),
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
    shape=IMAGES,
    needs="rank",
    params={"scale": 2},
    largest=lambda shape, params: (params["scale"] ** 2, *shape),
    torch=lambda torch, x, scale: torch.nn.functional.interpolate(x, scale_factor=scale),
    composed=lambda xp, x, scale: xp.repeat(xp.repeat(x, scale, axis=2), scale, axis=3),
)
