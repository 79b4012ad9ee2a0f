"""The hooks inside a DataLoader: where it starts its workers, waits for them and makes a batch."""

from __future__ import annotations

from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.utils.data import IterableDataset, dataloader

from ..._analysis.samples import Loader
from ..._patches import Patches
from ..protocol import PhaseLog, Stop
from .following import as_wait
from .private import loader_workers


def add_hooks(patches: Patches, log: PhaseLog) -> None:
    def begin_start(at: float, args: Any, kwargs: Any) -> Stop | None:
        loader = args[1] if args[1:] else kwargs["loader"]
        kind = _kind_of(loader.dataset, loader.num_workers, loader.persistent_workers)
        return log.loaders().begin_start(args[0], id(loader.dataset), kind)

    def note_process(at: float, args: Any, kwargs: Any) -> None:
        log.loaders().note_process(args[0])

    def begin_epoch(at: float, args: Any, kwargs: Any) -> Stop | None:
        return None if kwargs.get("first_iter") else log.loaders().begin_epoch(args[0])

    def begin_wait(at: float, args: Any, kwargs: Any) -> Stop | None:
        return log.loaders().begin_wait(args[0], lambda: bool(args[0]._shutdown))

    def begin_batch(at: float, args: Any, kwargs: Any) -> Stop | None:
        if (worker := loader_workers._worker_info) is not None:
            return log.loaders().begin_in_worker(worker.id)
        dataset = args[0].dataset
        return log.loaders().begin_in_process(id(dataset), partial(_kind_of, dataset, 0, False))

    iterator, fetchers = dataloader._MultiProcessingDataLoaderIter, torch.utils.data._utils.fetch
    patches.replace(iterator, "__init__", partial(as_wait, begin_start))
    patches.replace(BaseProcess, "start", partial(as_wait, note_process))
    patches.replace(iterator, "_reset", partial(as_wait, begin_epoch))
    patches.replace(iterator, "_next_data", partial(as_wait, begin_wait))
    for fetcher in fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher:
        patches.replace(fetcher, "fetch", partial(as_wait, begin_batch))  # it collates too


def _kind_of(dataset: object, workers: int, is_persistent: bool) -> Loader:
    cls = type(dataset)
    return Loader(cls.__name__, workers, IterableDataset in cls.__mro__, bool(is_persistent))
