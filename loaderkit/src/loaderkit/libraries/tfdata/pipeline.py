"""The pipeline of tf.data's guide: interleave shuffled shards, shuffle through a buffer, map, batch and prefetch."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from loaderkit.dataset import sharding
from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.randomness import derive_seed
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.tfdata import store
from loaderkit.libraries.tfdata.examples import EpochTensors, ExampleMaker
from loaderkit.libraries.tfdata.runtime import tf
from loaderkit.media.image.batching import detection_batch

PADDING = -1  # the label of a box that only fills a batch up
BATCHES_IN_WORK = 2  # that `map` and `batch` may hold, besides those that are prefetched
TUNED_CALLS_PER_THREAD = 8  # so that a slow image doesn't leave the other threads idle
# A record fails its checksum or is incomplete, a shard has too few records, or a shard is gone.
STORE_ERRORS = (tf.errors.DataLossError, tf.errors.FailedPreconditionError, tf.errors.NotFoundError)
OPERATOR_NAMES = re.compile(r"^\{\{.*?\}\} | \[Op:.*$")  # which TensorFlow puts around an error's message


def read(request: Request) -> Feed:
    pipeline = Pipeline(request)
    notes = ["decodes with its own code"] if pipeline.examples.division or not request.tuned else []
    if request.ranks > 1:
        notes.append(sharding.SPLIT_NOTE)
    return Feed(
        request.finish(pipeline.epoch),
        read_ahead=(pipeline.prefetched + BATCHES_IN_WORK) * request.batch_size + request.shuffle_buffer,
        notes=notes,
        steps=pipeline.steps,
        full_steps=pipeline.samples // request.batch_size,
        operators=pipeline.examples.describe(),
        state_dict=pipeline.state_dict,
        load_state_dict=pipeline.load_state_dict,
    )


class Pipeline:
    """Gives one rank's epochs, each from a new iterator, and keeps count of where it is.

    An epoch depends only on the seed, the rank and its number. So the state is a count of batches, and resuming skips
    their records. tf.data's own checkpoint would hold the shuffle buffer and every prefetched batch.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.threads = max(request.workers, 1)
        self.prefetched = self.threads * request.prefetch
        self.counts = request.shard_counts()
        self.samples = math.ceil(sum(self.counts) / request.ranks)
        self.steps = math.ceil(self.samples / request.batch_size)
        self.examples = ExampleMaker(request)
        self.done = 0  # of the current epoch's batches
        self._resume_after = 0  # the batches that the next epoch skips
        number = tf.TensorSpec([], tf.int64)
        self._traced = tf.function(self._dataset, autograph=False).get_concrete_function(
            store.ANY_STRETCHES, EpochTensors(number, number), skipped=number
        )

    def state_dict(self) -> dict[str, int]:
        return {"done": self.done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.done = state["done"]
        self._resume_after = state["done"]

    def epoch(self, number: int) -> Iterator[Batch]:
        self.done = self._resume_after
        self._resume_after = 0
        if self.done == self.steps:
            return
        self.examples.failure = None
        try:
            for tensors in self._dataset_of(number):
                self.done += 1
                yield self._as_batch(tensors)
        except tf.errors.OpError as error:
            if self.examples.failure:
                raise self.examples.failure from None
            if isinstance(error, STORE_ERRORS):
                reason = OPERATOR_NAMES.sub("", error.message)
                raise UserError(
                    f"a shard in {self.request.store} is damaged, cut off or missing. "
                    f"Delete that folder, so that it is written again. TensorFlow says: {reason}"
                ) from None
            raise

    def _dataset_of(self, number: int) -> Any:
        """Returns the dataset of that epoch's batches, without those that are done."""
        request = self.request
        shard_seed = derive_seed(request.seed, number)  # the same on all ranks
        stretches = sharding.stretches(self.counts, shard_seed, request.rank, request.ranks, worker=0, workers=1)
        epoch = EpochTensors(
            number=tf.constant(number, tf.int64),
            seed=tf.constant(derive_seed(request.seed, request.rank, number), tf.int64),
        )
        skipped = tf.constant(self.done * request.batch_size, tf.int64)
        dataset = self._traced(store.as_tensors(request.store, stretches), epoch, skipped)
        return dataset.with_options(self._options())

    def _dataset(self, stretches: store.Stretches, epoch: EpochTensors, skipped: Any) -> Any:
        """Builds the dataset from tensors, so that one trace serves every epoch."""
        request = self.request
        tf.random.set_seed(None)  # only in this graph, where a global seed of the script's would change the shuffle
        records = store.interleaved_records(stretches, request.filter.labels if request.filter else None)
        records = records.shuffle(max(request.shuffle_buffer, 1), seed=epoch.seed, reshuffle_each_iteration=False)
        examples = records.skip(skipped).map(
            lambda record: self.examples.make(record, epoch),
            num_parallel_calls=self.threads * TUNED_CALLS_PER_THREAD if request.tuned else tf.data.AUTOTUNE,
        )
        # The depth is fixed, as with other loaders. AUTOTUNE may fill half of the machine's free memory with batches.
        return self._batched(examples).prefetch(self.prefetched)

    def _batched(self, examples: Any) -> Any:
        if not self.request.dataset.detection:
            return examples.batch(self.request.batch_size)
        padding = {name: tf.zeros([], spec.dtype) for name, spec in examples.element_spec.items()}
        padding["labels"] = tf.constant(PADDING, tf.int64)
        return examples.padded_batch(self.request.batch_size, padding_values=padding)

    def _options(self) -> Any:
        """Returns the options that keep all operators to `workers` threads, within which AUTOTUNE then chooses."""
        options = tf.data.Options()
        options.deterministic = True
        options.threading.private_threadpool_size = self.threads
        options.threading.max_intra_op_parallelism = 1
        options.autotune.cpu_budget = self.threads
        # With autotuning, the pipeline often stands idle for half a second between two epochs.
        options.autotune.enabled = not self.request.tuned
        return options

    def _as_batch(self, tensors: dict[str, Any]) -> Batch:
        ids = torch.from_numpy(tensors["id"].numpy())
        labels = tensors["labels"].numpy()
        if self.request.tuned:
            images = torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensors["image"]))
        else:
            images = torch.from_numpy(tensors["image"].numpy())
        if self.examples.has_channels_last and not self.request.transform.deferred:
            images = images.permute(0, 3, 1, 2)
        if not self.request.dataset.detection:
            return Batch(ids, images, torch.from_numpy(labels))
        targets = []
        for padded_labels, padded_boxes in zip(labels, tensors["boxes"].numpy(), strict=True):
            is_box = padded_labels != PADDING
            targets.append((padded_labels[is_box], padded_boxes[is_box]))
        return detection_batch(ids, images, targets)
