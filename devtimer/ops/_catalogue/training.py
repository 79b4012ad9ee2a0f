"""Optimizer updates, which return new arrays, and losses."""

from typing import Any

from .._inputs import ANY, COLUMNS, POSITIVE, UNIT, below, between
from .._operator import Composed, category
from .networks import functional, log_softmax


def _momentum(xp: Any, weights: Any, grad: Any, velocity: Any, lr: float) -> Any:
    velocity = 0.9 * velocity + grad
    return weights - lr * velocity, velocity


def _nesterov(xp: Any, weights: Any, grad: Any, velocity: Any, lr: float) -> Any:
    velocity = 0.9 * velocity + grad
    return weights - lr * (grad + 0.9 * velocity), velocity


def _signum(xp: Any, weights: Any, grad: Any, velocity: Any, lr: float) -> Any:
    velocity = 0.9 * velocity + 0.1 * grad
    return weights - lr * xp.sign(velocity), velocity


def _rmsprop(xp: Any, weights: Any, grad: Any, square: Any, lr: float) -> Any:
    square = 0.99 * square + 0.01 * grad * grad
    return weights - lr * grad / (xp.sqrt(square) + 1e-8), square


def _centred_rmsprop(xp: Any, weights: Any, grad: Any, mean: Any, square: Any, lr: float) -> Any:
    mean, square = 0.99 * mean + 0.01 * grad, 0.99 * square + 0.01 * grad * grad
    return weights - lr * grad / (xp.sqrt(xp.abs(square - mean * mean)) + 1e-8), mean, square


def _adam_direction(xp: Any, grad: Any, mean: Any, square: Any) -> Any:
    """Late in training, when the bias corrections are 1."""
    mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
    return mean / (xp.sqrt(square) + 1e-8), mean, square


def _adam(xp: Any, weights: Any, grad: Any, mean: Any, square: Any, lr: float) -> Any:
    direction, *state = _adam_direction(xp, grad, mean, square)
    return weights - lr * direction, *state


def _lamb(xp: Any, weights: Any, grad: Any, mean: Any, square: Any, lr: float) -> Any:
    direction, *state = _adam_direction(xp, grad, mean, square)
    trust = xp.linalg.norm(weights) / xp.linalg.norm(direction)
    return weights - lr * trust * direction, *state


def _ftrl(xp: Any, weights: Any, grad: Any, linear: Any, square: Any, lr: float) -> Any:
    grown = square + grad * grad
    linear = linear + grad - (xp.sqrt(grown) - xp.sqrt(square)) / lr * weights
    shrunk = xp.sign(linear) * (xp.abs(linear) - 0.01).clip(0, None)
    return -shrunk * lr / (1 + xp.sqrt(grown)), linear, grown


def _ctc(torch: Any, scores: Any, labels: Any) -> Any:
    steps, count, _ = scores.shape
    lengths = ((steps,) * count, (labels.shape[1],) * count)
    return torch.nn.functional.ctc_loss(scores.log_softmax(-1), labels, *lengths)


def _smooth_l1(xp: Any, x: Any, y: Any) -> Any:
    gap = xp.abs(x - y)
    return xp.mean(xp.where(gap < 1, gap * gap / 2, gap - 0.5))


op = category("optimizer", params={"lr": 0.01}, backward=False, inputs=[ANY] * 3)
op(
    "sgd_update",
    None,
    "sgd_update",
    inputs=[ANY] * 2,
    composed=lambda xp, w, grad, lr: w - lr * grad,
    torch=lambda torch, w, grad, lr: w.add(grad, alpha=-lr),
)
op(
    "signsgd_update",
    None,
    "signsgd_update",
    inputs=[ANY] * 2,
    composed=lambda xp, w, grad, lr: w - lr * xp.sign(grad),
)
op("sgd_momentum_update", None, "sgd_mom_update", composed=_momentum)
op("nesterov_update", None, "nag_mom_update", composed=_nesterov)
op("signum_update", None, "signum_update", composed=_signum)
op("rmsprop_update", None, "rmsprop_update", inputs=[ANY, ANY, POSITIVE], composed=_rmsprop)
op = category(
    "optimizer", params={"lr": 0.01}, backward=False, inputs=[ANY, ANY, UNIT, between(1, 2)]
)
op("centred_rmsprop_update", None, "rmspropalex_update", composed=_centred_rmsprop)
op("adam_update", None, "adam_update", composed=_adam)
op("lamb_update", None, "lamb_update_phase1 lamb_update_phase2", composed=_lamb)
op("ftrl_update", None, "ftrl_update", composed=_ftrl)

op = category("loss", inputs=[ANY, ANY.constant])
op("mse_loss", None, torch=functional("mse_loss"), composed=lambda xp, x, y: xp.mean((x - y) ** 2))
op("smooth_l1_loss", None, "smooth_l1", torch=functional("smooth_l1_loss"), composed=_smooth_l1)
op(
    "cross_entropy",
    None,
    "softmax_cross_entropy",
    inputs=[ANY, COLUMNS.shaped(lambda shape, _: shape[:1])],
    needs="rank",
    torch=functional("cross_entropy"),
    composed=lambda xp, x, labels: (
        -xp.mean(xp.take_along_axis(log_softmax(xp, x), labels[:, None], axis=-1))
    ),
)
LABELS = below(lambda shape, _: shape[2], least=1).shaped(lambda s, _: (s[1], max(1, s[0] // 4)))
op(
    "ctc_loss",
    None,
    "CTCLoss",
    inputs=[ANY, LABELS],
    shape=(128, 32, 64),
    needs="rank",
    largest=lambda s, _: (s[1], s[0], s[0]),
    traffic=None,
    torch=Composed(_ctc),
)
