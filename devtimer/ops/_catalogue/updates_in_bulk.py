"""SGD on many tensors at once, in mixed precision, or both. These too return new arrays.

In mixed precision the gradients have the case's dtype, and the weights and velocities are kept in
float32. The update also gives the new weights in the case's dtype.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._inputs import ANY, between
from .._operator import Composed, category

MASTER = replace(ANY, dtype="float32")
RATE = replace(between(0.01, 0.02), shape=lambda *_: (), shared=True)


def _lists(arrays: Sequence[Any], count: int) -> list[Sequence[Any]]:
    length = len(arrays) // count
    return [arrays[at * length : (at + 1) * length] for at in range(count)]


def _each_in_turn(momentum: bool, mixed: bool, nesterov: bool = False) -> Callable[..., Any]:
    """Without `lr`, the last input is the learning rate."""

    def update(xp: Any, *arrays: Any, lr: Any = None) -> Any:
        if lr is None:
            lr, arrays = arrays[-1], arrays[:-1]
        cast = xp.Tensor.to if xp.__name__ == "torch" else lambda x, dtype: x.astype(dtype)
        halves, weights, velocities = [], [], []
        for old, grad, *state in zip(*_lists(arrays, 2 + momentum), strict=True):
            step = cast(grad, old.dtype) if mixed else grad
            if momentum:
                velocities.append(0.9 * state[0] + step)
                step = step + 0.9 * velocities[-1] if nesterov else velocities[-1]
            weights.append(old - lr * step)
            if mixed:
                halves.append(cast(weights[-1], grad.dtype))
        return [*halves, *weights, *velocities]

    return update


def _all_at_once(momentum: bool, mixed: bool) -> Callable[..., Any]:
    """With torch's foreach operations, which are public in spite of their underscores."""

    def update(torch: Any, *arrays: Any, lr: float | None = None) -> Any:
        add, multiply, copy = torch._foreach_add, torch._foreach_mul, torch._foreach_copy_  # noqa: SLF001

        def cast(tensors: Sequence[Any], like: Sequence[Any]) -> list[Any]:
            # A foreach operation on mixed dtypes would launch a kernel for each tensor.
            copy(copies := list(map(torch.empty_like, like)), tensors)
            return copies

        old, grads, *state = _lists(arrays[:-1] if lr is None else arrays, 2 + momentum)
        steps = cast(grads, old) if mixed else grads
        if momentum:
            steps = add(steps, state[0], alpha=0.9)
        if lr is None:
            weights = add(old, multiply(steps, arrays[-1]), alpha=-1)
        else:
            weights = add(old, steps, alpha=-lr)
        return [*(cast(weights, grads) if mixed else ()), *weights, *(steps if momentum else ())]

    return update


def _options(momentum: bool, mixed: bool) -> dict[str, Any]:
    kept = MASTER if mixed else ANY
    inputs = [kept, ANY, kept] if momentum else [kept, ANY]
    return {"inputs": inputs, "only_dtypes": ("float16", "bfloat16") if mixed else ()}


op = category("optimizer", params={"lr": 0.01}, backward=False)
for name, opperf, momentum, nesterov in (
    ("mixed_sgd_update", "mp_sgd_update", False, False),
    ("mixed_sgd_momentum_update", "mp_sgd_mom_update", True, False),
    ("mixed_nesterov_update", "mp_nag_mom_update", True, True),
):
    op(
        name,
        None,
        opperf,
        composed=_each_in_turn(momentum, True, nesterov),
        **_options(momentum, True),
    )

op = category(
    "optimizer",
    shape=(256, 256),
    repeats="tensors",
    sizing=["tensors"],
    ranges={"tensors": range(1, 1025)},
    backward=False,
)
for preloaded in False, True:
    for mixed in False, True:
        for momentum in False, True:
            opperf = "preloaded_multi" if preloaded else "multi"
            opperf += "_mp_sgd" if mixed else "_sgd"
            opperf += "_mom_update" if momentum else "_update"
            options = _options(momentum, mixed)
            if preloaded:  # the learning rate is an array on the device
                options["inputs"].append(replace(RATE, dtype="float32" if mixed else None))
            foreach = _all_at_once(momentum, mixed)
            op(
                opperf.replace("mp_", "mixed_").replace("mom_", "momentum_"),
                None,
                opperf,
                params={"tensors": 16} if preloaded else {"lr": 0.01, "tensors": 16},
                composed=_each_in_turn(momentum, mixed),
                torch=Composed(foreach) if preloaded or mixed or momentum else foreach,
                **options,
            )
