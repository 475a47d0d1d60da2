"""The store: shards of `tf.train.Example`, each of which keeps an image's encoded bytes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from loaderkit.dataset import sharding
from loaderkit.dataset.manifest import Dataset, Entry, labels_of
from loaderkit.dataset.source import Options
from loaderkit.libraries.tfdata.runtime import tf

SHARD_BYTES = 100_000_000  # as in its guide to TFRecords
SHARDS_AT_ONCE = 16  # as in TensorFlow Datasets. With AUTOTUNE, the order would depend on the machine's cores.


class Stretches(NamedTuple):
    """The parts of shards that one rank reads in an epoch. Each field is a tensor with one value for each part."""

    paths: Any
    starts: Any
    counts: Any


ANY_STRETCHES = Stretches(  # the signature of a function that takes them
    paths=tf.TensorSpec([None], tf.string),
    starts=tf.TensorSpec([None], tf.int64),
    counts=tf.TensorSpec([None], tf.int64),
)


@dataclass(frozen=True)
class Sample:
    """The tensors of one parsed record."""

    id: Any
    encoded: Any
    extent: Any  # the image's height and width, as floats
    labels: Any  # one for classification, and one for each box for detection
    boxes: Any  # N×4


def write(dataset: Dataset, store: Path, options: Options) -> None:
    def write_shard(number: int, samples: sharding.Samples) -> None:
        with tf.io.TFRecordWriter(_shard_path(store, number)) as writer:
            for entry, encoded in samples:
                writer.write(_example(entry, encoded).SerializeToString())

    sharding.write_shards(dataset, store, options, write_shard, SHARD_BYTES)


def _shard_path(store: Path | str, number: int) -> bytes:
    return os.fsencode(Path(store, f"{number:06d}.tfrecord"))


def _example(entry: Entry, encoded: bytes) -> Any:
    example = tf.train.Example()
    features = example.features.feature
    features["id"].int64_list.value.append(entry.id)
    features["encoded"].bytes_list.value.append(encoded)
    features["extent"].float_list.value.extend([entry.height, entry.width])
    features["labels"].int64_list.value.extend(labels_of(entry.target))
    for box in entry.target.get("boxes", ()):
        features["boxes"].float_list.value.extend(box)
    return example


def parse(record: Any) -> Sample:
    features = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "encoded": tf.io.FixedLenFeature([], tf.string),
        "extent": tf.io.FixedLenFeature([2], tf.float32),
        "labels": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        "boxes": tf.io.FixedLenSequenceFeature([4], tf.float32, allow_missing=True),
    }
    return Sample(**tf.io.parse_single_example(record, features))


def as_tensors(store: str, stretches: list[sharding.Stretch]) -> Stretches:
    return Stretches(
        paths=tf.constant([_shard_path(store, stretch.shard) for stretch in stretches], tf.string),
        starts=tf.constant([stretch.start for stretch in stretches], tf.int64),
        counts=tf.constant([stretch.stop - stretch.start for stretch in stretches], tf.int64),
    )


def interleaved_records(stretches: Stretches, wanted_labels: frozenset[int] | None) -> Any:
    """Returns the dataset of these stretches' records, from several shards in turn. With None, no filter applies."""

    def is_wanted(record: Any) -> Any:
        wanted = tf.constant(sorted(wanted_labels or ()), tf.int64)
        return tf.reduce_any(tf.equal(parse(record).labels[:, None], wanted))

    def read_stretch(stretch: Stretches) -> Any:
        records = tf.data.TFRecordDataset(stretch.paths)
        if wanted_labels is not None:
            records = records.filter(is_wanted)
        records = records.skip(stretch.starts).take(stretch.counts)
        # A shard that is cut off between two records would otherwise just end early.
        return records.apply(tf.data.experimental.assert_cardinality(stretch.counts))

    return tf.data.Dataset.from_tensor_slices(stretches).interleave(
        read_stretch, cycle_length=SHARDS_AT_ONCE, num_parallel_calls=tf.data.AUTOTUNE
    )
