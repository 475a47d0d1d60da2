"""What a loader is given, and what it gives back. Shipped and outside loaders use these same classes."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import Dataset, Target, labels_of
from loaderkit.dataset.source import Options, content_hash
from loaderkit.feeding.allocator import reuse_freed_memory
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Batching, Example
from loaderkit.feeding.loading_nodes import LoadingCluster
from loaderkit.feeding.randomness import GlobalState, SampleSeeds, derive_seed
from loaderkit.files.s3 import Access, access_to
from loaderkit.files.s3_download import read_object
from loaderkit.media.image.presets.paper import Paper
from loaderkit.media.image.transform import prepare
from loaderkit.media.transform import Transform

SHUFFLE_BUFFER = 1000  # samples, for every library that shuffles through a buffer
PREFETCH = 2  # batches per worker, as in DataLoader

Epoch = Callable[[int], Iterable[Any]]  # from an epoch's number, counted from 0, to its batches


@dataclass
class Feed:
    """One rank's batches, and what is known about them."""

    epoch: Epoch
    read_ahead: int  # how many samples one rank may have read ahead of the consumer
    notes: list[str] = field(default_factory=list)  # sentences on how its work differs from other loaders'
    steps: int | None = None  # batches in an epoch, on this rank
    operators: str = ""  # says which steps of the transform ran where, if the library runs some with its own code
    gpu_decodes: bool = False  # so the CPU's ceiling doesn't apply to it
    enlarging: str = ""  # how it enlarges small images, if that is unlike Pillow
    # These two are set if the library can resume. The state is taken after a batch. It is loaded into a new feed,
    # which is then asked for that same epoch and gives the rest of it: nothing, after its last batch.
    state_dict: Callable[[], Any] | None = None
    load_state_dict: Callable[[Any], None] | None = None
    # Takes an epoch's number, and counts or estimates its batches if `steps` is None.
    count_steps: Callable[[int], int] | None = None
    by_duration: bool = False  # its audio batches are already padded, and sized by duration instead of by sample count
    units: int | None = None  # the total length of this rank's samples, if that is the same in every epoch
    # The number of full batches in an epoch, if it is the same on all ranks; `drop_last` needs it.
    full_steps: int | None = None
    # True if setting it up already ran steps of the user's on threads, which draw from Python's and NumPy's generators.
    has_run_own_steps: bool = False


@dataclass(frozen=True)
class ClassFilter:
    """Passes the samples that have any of these labels."""

    labels: frozenset[int]

    def __call__(self, target: Target) -> bool:
        return not self.labels.isdisjoint(labels_of(target))


@dataclass
class FilterSetup:
    """How a loader applied the filter, and how long that took to set up."""

    method: str = ""
    seconds: float | None = None


@dataclass
class Request:
    """One rank's part of the loading, and the parts that loaders share."""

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
    tuned: bool = field(default=False, kw_only=True)  # whether to use the tuned recipe
    given: Any = field(default=None, kw_only=True)  # the transform, as its author wrote it; None for `paper`
    # If true, `given` is a training transform, and its random steps are removed when `augment` is false.
    given_for_training: bool = field(default=False, kw_only=True)
    as_is: bool = field(default=False, kw_only=True)  # `store` is the user's own shards or bucket; see as_is.py
    nodes: int = field(default=1, kw_only=True)  # the machines that share the ranks
    # If this is set, the workers are to run on its loading nodes, and `workers` counts this rank's on all of them.
    loading_cluster: LoadingCluster | None = field(default=None, kw_only=True)
    wrap: Callable[[Transform], Transform] | None = field(default=None, kw_only=True)  # lets an audit watch `transform`
    filter_setup: FilterSetup = field(default_factory=FilterSetup, kw_only=True)  # copies of the request share it

    @property
    def local_rank(self) -> int:
        """The rank among those of this machine."""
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
        """How many batches each worker prepares ahead."""
        return self.options.get("prefetch", PREFETCH)

    @property
    def persistent(self) -> bool:
        """Whether DataLoader's workers live on between epochs."""
        return self.tuned and self.workers > 0

    @property
    def shared_scratch(self) -> Path:
        """A folder like `scratch`, but the same on all ranks of this machine. It holds nothing of another store."""
        owner = ascii((self.store, self.augment, os.getuid()))
        return self.scratch.parent / f"shared-{content_hash(owner.encode())}"

    @property
    def read_ahead(self) -> int:
        """How many samples a DataLoader's workers hold ready."""
        return self.workers * self.prefetch * self.batch_size

    # The transform and its random numbers

    @cached_property
    def transform(self) -> Transform:
        """The work on one sample. A tuned transform may leave it in uint8, and `finish` does the rest."""
        transform = prepare(self._chosen_transform(), self.dataset, self.tuned, self.options)
        transform = transform.seeded_by(self.seeds)
        return self.wrap(transform) if self.wrap else transform

    def _chosen_transform(self) -> Any:
        if self.given is None:
            return Paper(self.dataset, self.augment)
        if not self.augment and (self.given_for_training or isinstance(self.given, Transform)):
            from loaderkit.media.image.validation import without_augmentation  # it imports torchvision

            return without_augmentation(self.given, self.dataset)
        return self.given

    @cached_property
    def seeds(self) -> SampleSeeds:
        return SampleSeeds(self.seed, self.rank)

    @cached_property
    def _worker_seeds(self) -> torch.Generator:
        """The generator from which DataLoader draws its workers' seeds. It would otherwise take the script's."""
        return torch.Generator().manual_seed(derive_seed(self.seed, self.rank))

    def set_epoch(self, number: int) -> None:
        """Seeds `transform` for this epoch, in this process and in DataLoader's workers. Call it before they read."""
        self.seeds.set_epoch(number)
        self._worker_seeds.manual_seed(derive_seed(self.seed, self.rank, number))

    # Batches

    @property
    def batching(self) -> Batching:
        return self.transform.batching

    @property
    def collate(self) -> Callable[[list[Example]], Any]:
        return self.batching.collate

    def batch_filler(self) -> Callable[[Iterable[Example]], Batch]:
        """Returns the collate function that fills a batch in place. It consumes the examples one at a time."""
        return self.batching.filler(self.transform, self.batch_size, self.device)

    def finish(self, epoch: Epoch) -> Epoch:
        """Wraps `epoch` to normalise each batch, if the transform deferred that. Tuned batches also go to the GPU."""
        return self.batching.finish(epoch, self)

    def feed_from(self, read: Callable[[Any], Feed]) -> Feed:
        """Returns what a loader's `read` gives, in the batches that a model takes."""
        if self.tuned:
            reuse_freed_memory()
        before = GlobalState.current()  # a library may draw random numbers while it is set up
        feed = self.batching.feed(read, self)
        if feed.has_run_own_steps:  # later samples would get those steps' numbers again
            torch.set_rng_state(before.of_torch)
        else:
            before.restore()
        return feed

    # The store

    def read_file(self, name: str) -> bytes:
        """Returns a small file of the store, such as an index."""
        if self.remote:
            return read_object(f"{self.store}/{name}")
        return Path(self.store, name).read_bytes()

    def shard_counts(self) -> list[int]:
        """Returns how many samples of each shard pass the filter."""
        return sharding.shard_counts(self)

    @contextmanager
    def filtering(self, method: str) -> Iterator[None]:
        """Names the way in which the filter is applied, and times its set-up."""
        started = time.perf_counter()
        yield
        self.filter_setup.method = method
        self.filter_setup.seconds = time.perf_counter() - started

    @property
    def filter_method(self) -> str:
        return self.filter_setup.method

    @property
    def filter_setup_s(self) -> float | None:
        return self.filter_setup.seconds

    def join_ranks(self) -> None:
        """Starts torch.distributed, for libraries that ask it which rank they are."""
        if self.ranks > 1 and not torch.distributed.is_initialized():
            torch.distributed.init_process_group()

    # Feeds that are built on a DataLoader

    def loader_settings(self) -> Options:
        """Returns DataLoader's arguments, which are the same for every library that is built on it."""
        return {
            "batch_size": self.batch_size,
            "num_workers": self.workers,
            "collate_fn": self.collate,
            "pin_memory": self.device.type == "cuda",
            "prefetch_factor": self.prefetch if self.workers else None,
        }

    def data_loader(self, dataset: Any, loader_class: Any = DataLoader, **settings: Any) -> Any:
        """Returns a DataLoader, or a library's subclass of it, that leaves the script's random numbers alone."""
        usual = self.loader_settings() | {"persistent_workers": self.persistent, "generator": self._worker_seeds}
        if "collate_fn" not in settings:
            usual["collate_fn"] = self.batching.collate_in_workers(self)
        return loader_class(dataset, **usual | settings)

    def shuffled_feed(self, dataset: Any, **settings: Any) -> Feed:
        """Returns the feed of a map-style dataset of examples, which a sampler shuffles and splits over the ranks."""
        sampler = DistributedSampler(dataset, self.ranks, self.rank, seed=self.seed)
        in_a_task = self.batching.batches_in_a_task(self)
        loader = self.data_loader(dataset, **{"sampler": sampler, "batch_size": in_a_task * self.batch_size} | settings)

        def epoch(number: int) -> Iterable[Batch]:
            self.set_epoch(number)
            sampler.set_epoch(number)
            return loader

        return Feed(
            self.finish(epoch),
            read_ahead=in_a_task * self.read_ahead,
            steps=len(loader) if in_a_task == 1 else math.ceil(len(sampler) / self.batch_size),
            full_steps=len(sampler) // self.batch_size,
        )

    def sharded_feed(self, epoch: Epoch, steps: int | None = None, fetched: int = 0) -> Feed:
        """Returns the feed of shards that each worker streams through its own buffer, reading faster while that fills.

        `fetched` is how many samples a worker may have downloaded that are not yet in that buffer.
        """
        buffered = max(self.workers, 1) * (self.shuffle_buffer + fetched)
        notes = [sharding.SPLIT_NOTE] if self.ranks > 1 else []
        return Feed(self.finish(epoch), self.read_ahead + buffered, notes, steps)

    def streamed_feed(
        self, examples: Callable[[int], Iterable[Example]], steps: int | None = None, fetched: int = 0
    ) -> Feed:
        """Returns a sharded feed through a DataLoader. Each worker calls `examples` with each epoch's seed."""
        loader = self.data_loader(_Stream(examples, self.seeds))

        def epoch(number: int) -> Iterable[Batch]:
            self.set_epoch(number)
            return loader

        return self.sharded_feed(epoch, steps, fetched)


class _Stream(IterableDataset):
    def __init__(self, examples: Callable[[int], Iterable[Example]], seeds: SampleSeeds) -> None:
        self.examples = examples
        self.seeds = seeds

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples(self.seeds.seed + self.seeds.epoch))
