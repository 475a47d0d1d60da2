"""What Ray's workers run, and how it gets to them. They may be on another machine, so all is sent by value."""

import copy
import pickle
import sys
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
import torch
from ray import cloudpickle
from torch.utils.data import DistributedSampler

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.errors import UserError
from loaderkit.feeding.allocator import reuse_freed_memory
from loaderkit.feeding.request import Request

MOST_KEPT = 4  # for each rank, how many loaders a worker keeps the work of
_kept: dict[str, "Work"] = {}


class Work:
    """One rank's files, transform and order."""

    def __init__(self, request: Request) -> None:
        self.files = FileDataset(request)
        self.tuned = request.tuned
        self.seeds = request.seeds
        # Ray's own `streaming_split` deals blocks to whichever rank asks first, and needs one cluster for all ranks.
        self.sampler = DistributedSampler(self.files, request.ranks, request.rank, seed=request.seed)
        self._order: tuple[int, list[int]] | None = None  # the last epoch that was asked for, and its order

    def __len__(self) -> int:
        """Returns the number of this rank's samples in an epoch."""
        return len(self.sampler)

    def order(self, epoch: int) -> list[int]:
        """Returns this rank's samples in that epoch, as indices of `files`."""
        if self._order is None or self._order[0] != epoch:
            self.sampler.set_epoch(epoch)
            self._order = (epoch, list(self.sampler))
        return self._order[1]

    def index_of(self, path: str) -> int:
        """Returns the index in `files` of a store's file, whose name is its number."""
        return self._indices[Path(path).name]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {Path(path).name: index for index, path in enumerate(self.files.paths)}

    def files_in(self, epoch: int) -> FileDataset:
        """Returns the files with a transform that is seeded for that epoch."""
        files = copy.copy(self.files)
        files.transform = files.transform.seeded_by(self.seeds.in_epoch(epoch))
        return files


@dataclass(frozen=True)
class SentWork:
    """A small handle on a `Work` in Ray's object store, which is what each task is given."""

    name: str
    pickled: Any  # the reference to its bytes
    search_path: list[str]  # the rank's `sys.path`, where the transform's modules lie
    ranks: int

    @classmethod
    def of(cls, work: Work, ranks: int) -> "SentWork":
        _pickle_unimportable_modules_by_value()
        try:
            pickled = cloudpickle.dumps(work)
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"the transform can't be pickled, so it can't reach Ray's workers: {error}") from None
        search_path = [str(Path(folder).absolute()) for folder in sys.path]
        return cls(uuid.uuid4().hex, ray.put(pickled), search_path, ranks)

    def get(self) -> Work:
        """Returns the work, in a worker. Only that worker's first task has to unpickle it."""
        if self.name not in _kept:
            if len(_kept) >= MOST_KEPT * self.ranks:
                del _kept[next(iter(_kept))]
            sys.path.extend(folder for folder in self.search_path if folder not in sys.path)
            work = pickle.loads(ray.get(self.pickled))
            torch.set_num_threads(1)
            if work.tuned:
                reuse_freed_memory()
            _kept[self.name] = work
        return _kept[self.name]


def _pickle_unimportable_modules_by_value() -> None:
    """Marks the modules that were run from a file of another name, as a study's transform is."""
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})  # a lazy module would import something for `getattr`
        file = Path(attributes.get("__file__") or "")
        is_top_level = attributes.get("__name__") == name and "." not in name
        if is_top_level and file.suffix == ".py" and file.stem not in (name, "__init__"):
            cloudpickle.register_pickle_by_value(module)
