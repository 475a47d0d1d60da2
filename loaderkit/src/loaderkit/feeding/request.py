"""What a loader is given, and what it gives back."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from loaderkit.dataset.manifest import Dataset, Options, Target, content_hash, labels_of
from loaderkit.feeding.batches import Batch, Normaliser
from loaderkit.feeding.batching import Batching
from loaderkit.feeding.to_gpu import SideStream
from loaderkit.files.s3 import Access, access_to
from loaderkit.files.s3_download import read_object
from loaderkit.media.image.transform import Example, Transform, prepare

SHUFFLE_BUFFER = 1000  # samples, for every library that shuffles through a buffer

Epoch = Callable[[int], Iterable[Any]]  # the batches of epoch 0, 1, ...


@dataclass
class Feed:
    epoch: Epoch
    read_ahead: int  # how many samples one rank may have read ahead of the consumer
    notes: list[str] = field(default_factory=list)  # where its work differs from other loaders'
    steps: int | None = None  # batches in an epoch, on this rank
    operators: str = ""  # if the library runs steps of the transform with its own code, which ran where
    gpu_decodes: bool = False  # so the CPU's ceiling is none of its own
    enlarging: str = ""  # how it enlarges small images, if that is unlike Pillow
    # If the library can resume. The state is taken after a batch. It is loaded into a new feed, which is then asked
    # for that same epoch and gives the rest of it: nothing, after its last batch.
    state_dict: Callable[[], Any] | None = None
    load_state_dict: Callable[[Any], None] | None = None
    count_steps: Callable[[int], int] | None = None  # of this epoch, or nearly, where `steps` isn't known
    by_duration: bool = False  # its batches of audio are padded already, and hold as many seconds, not as many samples
    units: int | None = None  # the lengths of this rank's samples together, if they are the same in every epoch


@dataclass(frozen=True)
class ClassFilter:
    labels: frozenset[int]

    def __call__(self, target: Target) -> bool:
        return not self.labels.isdisjoint(labels_of(target))


@dataclass
class Request:
    """One rank's part of the loading."""

    dataset: Dataset
    store: str  # a folder, or s3://bucket/prefix; empty for loose files that are read where they lie
    batch_size: int
    workers: int
    rank: int
    ranks: int
    device: torch.device
    seed: int  # the same on all ranks
    augment: bool  # false if random steps are to be left out
    filter: ClassFilter | None
    options: Options
    scratch: Path  # empty at the start, deleted at the end
    tuned: bool = field(default=False, kw_only=True)  # the recipe
    given: Any = field(default=None, kw_only=True)  # the transform, as its author wrote it
    as_is: bool = field(default=False, kw_only=True)  # `store` is the user's own shards or bucket; see as_is.py
    nodes: int = field(default=1, kw_only=True)  # the machines that share the ranks

    @property
    def local_rank(self) -> int:
        """Among the ranks of this machine."""
        return self.rank % (self.ranks // self.nodes)

    @property
    def remote(self) -> bool:
        return self.store.startswith("s3://")

    @property
    def s3(self) -> Access:
        """How the bucket of a remote store is reached."""
        return access_to(self.store)

    @property
    def shuffle_buffer(self) -> int:
        return self.options.get("shuffle_buffer", SHUFFLE_BUFFER)

    @property
    def prefetch(self) -> int:
        """Batches per worker."""
        return self.options.get("prefetch", 2)

    @property
    def persistent(self) -> bool:
        """Whether DataLoader's workers live on between epochs."""
        return self.tuned and self.workers > 0

    @property
    def shared_scratch(self) -> Path:
        """Like `scratch`, but the same on all ranks of this machine. It holds nothing of another store."""
        return self.scratch.parent / f"shared-{content_hash(ascii((self.store, self.augment, os.getuid())).encode())}"

    @property
    def read_ahead(self) -> int:
        return self.workers * self.prefetch * self.batch_size

    @cached_property
    def transform(self) -> Transform:
        """For one sample. A tuned one may leave it in uint8, and `finish` does the rest."""
        return prepare(self.given, self.dataset, self.tuned, self.options)

    @property
    def batching(self) -> Batching:
        return getattr(self.transform, "batching", None) or Batching()

    @property
    def collate(self) -> Callable[[list[Example]], Any]:
        return self.batching.collate

    def feed_from(self, read: Callable[[Any], Feed]) -> Feed:
        """What a loader's `read` gives, in the batches that a model takes."""
        return self.batching.feed(read, self)

    def finish(self, epoch: Epoch) -> Epoch:
        """Normalises the batches, if the transform has left that to them. Tuned ones also go to the GPU."""
        deferred = self.transform.deferred
        normalise = deferred and Normaliser(deferred, self.transform.shape[2], self.batch_size, self.device)
        stream = SideStream(self.device) if self.tuned and self.device.type == "cuda" else None

        def normalised(batch: Batch) -> Batch:
            return batch._replace(images=normalise(batch.images)) if normalise else batch

        def finished(batch: Batch) -> Batch:
            # Images that a library has put on the GPU are ready in the training stream, and in no other.
            return stream(lambda: normalised(batch)) if stream and batch.images.is_cpu else normalised(batch)

        return (lambda number: (finished(batch) for batch in epoch(number))) if normalise or stream else epoch

    def batch_filler(self) -> Callable[[Iterable[Example]], Batch]:
        """The tuned `collate` for threads. It takes the examples one at a time, as they are made."""
        return self.batching.filler(self.transform, self.batch_size, self.device)

    def read_file(self, name: str) -> bytes:
        """A small file of the store, such as an index."""
        return read_object(f"{self.store}/{name}") if self.remote else Path(self.store, name).read_bytes()

    @contextmanager
    def filtering(self, method: str) -> Iterator[None]:
        """Goes around setting a filter up, for whoever times that."""
        yield

    def join_ranks(self) -> None:
        """For libraries that ask torch.distributed which rank they are."""
        if self.ranks > 1 and not torch.distributed.is_initialized():
            torch.distributed.init_process_group()

    def loader_settings(self) -> Options:
        """DataLoader's arguments, the same for every library that is built on it."""
        return {
            "batch_size": self.batch_size,
            "num_workers": self.workers,
            "collate_fn": self.collate,
            "pin_memory": self.device.type == "cuda",
            "prefetch_factor": self.prefetch if self.workers else None,
        }
