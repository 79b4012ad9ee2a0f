"""The hooks inside a DataLoader: where it starts its workers, waits for them and makes a batch."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.utils.data import IterableDataset, dataloader

from ..._analysis.samples import Loader
from ..._patches import Patches
from ..protocol import End, PhaseLog
from .following import as_wait
from .private import loader_workers


def add_hooks(patches: Patches, log: PhaseLog) -> None:
    def begin_start(at: float, args: Any, kwargs: Any) -> End | None:
        loader = args[1] if args[1:] else kwargs["loader"]
        name, has_gradients, is_iterable = _about(loader.dataset)
        kind = Loader(name, loader.num_workers, has_gradients, is_iterable)
        return log.loaders().begin_start(args[0], kind)

    def begin_wait(at: float, args: Any, kwargs: Any) -> End | None:
        return log.loaders().begin_wait(args[0], lambda: bool(args[0]._shutdown))

    def begin_batch(at: float, args: Any, kwargs: Any) -> End | None:
        if (worker := loader_workers._worker_info) is not None:
            return log.loaders().begin_in_worker(worker.id)
        return log.loaders().begin_in_process(*_about(args[0].dataset))

    iterator, fetchers = dataloader._MultiProcessingDataLoaderIter, torch.utils.data._utils.fetch
    patches.replace(iterator, "__init__", partial(as_wait, begin_start))
    patches.replace(iterator, "_next_data", partial(as_wait, begin_wait))
    for fetcher in fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher:
        patches.replace(fetcher, "fetch", partial(as_wait, begin_batch))  # it collates too


def _about(dataset: object) -> tuple[str, bool, bool]:
    kind = type(dataset)
    return kind.__name__, torch.is_grad_enabled(), IterableDataset in kind.__mro__
