"""What the log has shown so far about how the program trains."""

from __future__ import annotations

from .._log.events import Phase

_MOST_MODELS = 1024


class TrainingEvidence:
    def __init__(self) -> None:
        self.trains = False  # otherwise it only infers
        self.has_trained = False
        self.seen: set[str] = set()  # the kinds of phase that were found outside evaluation
        # The models that were trained in training mode, each with the size of its last batch.
        self._batch_sizes: dict[int | None, tuple[int, ...]] = {}

    def note_training(self, forward: Phase) -> None:
        if forward.has_gradients and forward.is_training:
            if len(self._batch_sizes) >= _MOST_MODELS:
                self._batch_sizes.clear()
            self._batch_sizes[forward.source] = forward.shape[:1]

    def can_learn(self, forward: Phase) -> bool:
        """Some programs train in evaluation mode, and some evaluate with gradients on."""
        return forward.has_gradients and (
            forward.is_training or forward.source not in self._batch_sizes
        )

    def is_like_evaluation(self, forward: Phase) -> bool:
        """Whether a trained model is in evaluation mode, and has a batch like those of training.

        A policy that acts in its environment is often in that mode too, but with other batches.
        """
        size = self._batch_sizes.get(forward.source)
        return not forward.is_training and bool(size) and size == forward.shape[:1]
