"""Reading single samples of a loader's Dataset in the rehearsal, to hold validation against training.

Some samples are read twice, which shows whether they are random. Then as many as the time allows are identified: by
the first file that they open, or else by their content.
"""

from __future__ import annotations

import copy
import os
import random
import re
import sys
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any, Iterator, NamedTuple

import torch

from .. import event_log
from ..delivery import fingerprints, random_generators
from ..events.loader_events import NUMBER
from ..events.survey_events import FOLDER_NAME, Survey
from ..script import dataset_parts, user_code
from ..script.dataset_parts import Locator, is_array
from ..timing import stage_timing
from ..timing.stage_clock import clock

MOST_INDICES = 2_000_000
MOST_POSITIONS = 300_000
MOST_IDENTIFIED = 100_000
MOST_REREADS = 32
ENOUGH_CHANGES = 8  # to stop rereading
FEWEST_REREADS = 4  # even if they take longer than the time allows
MOST_LABELLED = 256
FLAG_REREADS = 8
FEWEST_LEVELS = 30  # between black and white, as in images of five bits
SHORTEST_TEXT = 20  # characters; a shorter text may be a name, which each split can have for a sample of its own
DETAILED_TEXT = 40  # characters
DETAILED_FLOATS = 4  # different values that are not whole numbers
DETAILED_INTEGERS = 12  # different values
EXAMINED_VALUES = 512  # of an array, to tell whether it is detailed
FLAG_NAME = re.compile(
    r"train|aug|mode|split|phase|stage|eval|val|test|flip|crop|jitter|random|transform", re.IGNORECASE
)
WHOLE_DATASET_SAMPLERS = ("SequentialSampler", "RandomSampler", "DistributedSampler", "SeedableRandomSampler")


class Reading(NamedTuple):
    sample: Any
    files: list[str]
    inputs: list[Any]  # fingerprints of what went into each Compose


class Rereads(NamedTuple):
    total: int
    changed: int
    changed_anywhere: int
    distinct: int  # inputs
    dithered: int  # inputs that changed, but by no more than a level of their pixels
    has_steady_origins: bool  # each sample has a file or an input of a Compose, and the same one in both readings


class _FileOpened(BaseException):
    """Ends the reading of a sample. It is no Exception, as many Datasets catch those and try another sample."""


class _StoppingFiles(list):
    """Stands in for the clock's list of files, and ends the reading at the first file, before that is decoded."""

    def append(self, file: Any) -> None:
        super().append(file)
        if len(self) == 1:
            raise _FileOpened


def record(instance: int, dataset: Any, index_sampler: Any, seconds: float) -> None:
    """Writes the Survey of a Dataset with indices, in at most about twice this time."""
    indices = _indices_of(index_sampler, len(dataset), seconds / 4)
    picked = random.Random(instance).sample(indices, min(len(indices), MOST_IDENTIFIED))
    locator = Locator(dataset)
    dataset[picked[0]]  # it may import a library, or open a file for good
    stage_timing.find_functions()
    generators = random_generators.find({"dataset": dataset}) or []
    rereads = _reread(dataset, picked[:MOST_REREADS], seconds)
    has_drawn = any(map(random_generators.drawn_since, generators))
    source, first_position = locator.locate(picked[0])
    places = [locator.locate(index) for index in indices[:MOST_POSITIONS]]
    files = _first_files(dataset, picked, seconds / 3)
    has_own_files = len(set(files)) > len(files) / 2
    is_random = rereads.changed_anywhere > 0
    has_stored_input = dataset_parts.stored_input(source, first_position) is not None
    if files:  # a file that many samples share may be a series from which they are drawn
        has_stored_samples = has_own_files and rereads.has_steady_origins
    else:
        has_stored_samples = has_stored_input or rereads.has_steady_origins
    class_maps = dataset_parts.class_maps(source)
    survey = Survey(
        instance=instance,
        size=len(indices),
        sources=list({id(holder) for holder, _ in places}),
        positions=[hash((id(holder), position)) for holder, position in places],
        files=files,
        contents=[] if has_own_files else _contents(dataset, locator, picked, seconds / 2),
        labelled=_labelled(dataset, locator, picked[:MOST_LABELLED], seconds / 4),
        rereads=rereads.total,
        changed=rereads.changed,
        changed_anywhere=rereads.changed_anywhere,
        dithered=rereads.dithered,
        has_stored_samples=has_stored_samples,
        discards_draws=has_drawn and not is_random and rereads.distinct == MOST_REREADS,
        attributes=[*user_code.attributes(source), *dir(type(source))],
        class_maps=class_maps if _gives_samples_as_they_are(dataset) else {},
        random_steps=dataset_parts.random_steps_in(source),
        augmenting_flags=[] if is_random else _augmenting_flags(dataset, source, picked[:FLAG_REREADS], seconds / 4),
    )
    event_log.write(survey)


def _indices_of(index_sampler: Any, length: int, seconds: float) -> Any:
    """Returns the different indices that the sampler can give, on any rank."""
    sampler = list(user_code.unwrap(index_sampler, "batch_sampler", "sampler"))[-1]
    if type(sampler).__name__ in WHOLE_DATASET_SAMPLERS:
        members = user_code.attributes(sampler)
        return range(min(length, len(members.get("data_source", members.get("dataset", range(length))))))
    if isinstance(sampler, torch.utils.data.WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    indices: set[int] = set()
    for batch in _within(islice(index_sampler, MOST_INDICES), seconds):
        indices.update(map(int, batch if isinstance(batch, list) else [batch]))
    return sorted(indices)


def _within(items: Any, seconds: float, fewest: int = 1) -> Iterator[Any]:
    """Yields the items until the time is up."""
    until = monotonic() + seconds
    for count, item in enumerate(items):
        if count >= fewest and monotonic() > until:
            return
        yield item


def _gives_samples_as_they_are(dataset: Any) -> bool:
    """Returns whether only Subsets stand before the Dataset that holds the samples. A wrapper may change labels."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    return Locator(dataset).locate(0)[0] is dataset


def _read(dataset: Any, index: int, stops_at_a_file: bool = False) -> Reading:
    sample = None
    clock.start(fingerprints_inputs=not stops_at_a_file)
    if stops_at_a_file:
        clock.files = _StoppingFiles()
    try:
        with suppress(_FileOpened):
            sample = dataset[index]
    finally:
        clock.stop()
    return Reading(sample, [os.path.abspath(os.fsdecode(file)) for file in clock.files], clock.inputs)


def _reread(dataset: Any, indices: list[int], seconds: float) -> Rereads:
    total = 0
    changed = 0
    changed_anywhere = 0
    dithered = 0
    inputs = set()
    has_steady_origins = True
    for index in _within(indices, seconds, FEWEST_REREADS):
        first = _read(dataset, index)
        before = _field_prints(first.sample)  # taken now, as the next reading may change the same arrays
        first_input = copy.copy(_input_of(first.sample))
        second = _read(dataset, index)
        after = _field_prints(second.sample)
        if not before:
            continue
        total += 1
        inputs.add(before[0])
        changed += before[:1] != after[:1]
        dithered += before[:1] != after[:1] and _are_one_level_apart(first_input, _input_of(second.sample))
        changed_anywhere += before != after
        if first.files:
            has_steady_origins &= second.files in (first.files, [])  # it may have been cached
        else:
            has_steady_origins &= any(first.inputs[:1]) and first.inputs[:1] == second.inputs[:1]
        if changed == ENOUGH_CHANGES:
            break
    return Rereads(total, changed, changed_anywhere, len(inputs), dithered, has_steady_origins)


def _field_prints(sample: Any) -> list[int]:
    """Returns the fingerprints of a sample's fields. The first is that of its input."""
    values = [_as_array(value) for _, value in fingerprints.fields(sample)]
    prints = map(_print_of, [_input_of(sample), *values])
    return [fingerprint for fingerprint in prints if fingerprint is not None]


def _input_of(sample: Any) -> Any:
    """Returns the sample's first large field, or None if it has no field."""
    values = [_as_array(value) for _, value in fingerprints.fields(sample)]
    sizes = [value.size if is_array(value) else 0 for value in values]
    return next((value for value, size in zip(values, sizes) if size >= max(sizes) / 4), None)


def _are_one_level_apart(first: Any, second: Any) -> bool:
    """Returns whether two images differ only as by the noise that a model of densities adds to whole levels."""
    if not (is_array(first) and is_array(second)) or first.shape != second.shape or first.dtype.kind != "f":
        return False
    return bool(abs(first - second).max() <= (first.max() - first.min()) / FEWEST_LEVELS)


def _as_array(value: Any) -> Any:
    """Returns a tensor, an image or a list of numbers as a NumPy array, and anything else as it is."""
    if isinstance(value, torch.Tensor):
        tensor = value.as_subclass(torch.Tensor).detach().to_dense()
        return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()
    is_numbers = isinstance(value, (list, tuple)) and value and all(isinstance(item, (int, float)) for item in value)
    if is_numbers or hasattr(type(value), "__array_interface__"):
        return sys.modules["numpy"].asarray(value)
    return value


def _print_of(value: Any) -> int | None:
    if is_array(value) and not value.dtype.hasobject:
        return fingerprints.digest(value.tobytes())
    if isinstance(value, (str, bytes, int, float, list, tuple)):
        return dataset_parts.of_name(value)
    return None


def _first_files(dataset: Any, indices: list[int], seconds: float) -> list[str]:
    """Returns the first file that each sample opens, or an empty list if the samples open none."""
    files: list[str] = []
    for count, index in enumerate(_within(indices, seconds)):
        files += _read(dataset, index, stops_at_a_file=True).files[:1]
        if count >= FEWEST_REREADS and not files:
            break
    return files


def _contents(dataset: Any, locator: Locator, indices: list[int], seconds: float) -> list[tuple[int, bool]]:
    """Returns fingerprints of the samples' content before any augmentation, as far as that can be reached."""
    contents = []
    for index in _within(indices, seconds):
        stored = dataset_parts.stored_input(*locator.locate(index))
        if stored is not None and stored.ndim >= 2:  # a flat row may be a sample's labels
            contents.append(_content_of(stored))
            continue
        reading = _read(dataset, index)
        if any(reading.inputs[:1]):
            contents.append((reading.inputs[0], False))
        else:
            contents.append(_content_of(reading.sample))
    return [content for content in contents if content]


def _content_of(sample: Any) -> Any:
    """Returns a sample's fingerprint and whether it is detailed, or None. Labels, indices and names are left out."""
    prints = []
    is_detailed = False
    for _, field in fingerprints.fields(sample):
        value = _as_array(field)
        if isinstance(value, str) and len(value) >= SHORTEST_TEXT:
            is_detailed |= len(value) >= DETAILED_TEXT
        elif is_array(value) and value.size > 1 and value.dtype.kind in "biuf":
            distinct = set(value.flat[:: value.size // EXAMINED_VALUES + 1].tolist())
            fractions = sum(number % 1 > 0 for number in distinct)
            is_detailed |= fractions >= DETAILED_FLOATS or len(distinct) >= DETAILED_INTEGERS
        else:
            continue
        prints.append(_print_of(value))
    return (hash(tuple(prints)), is_detailed) if prints else None


def _labelled(dataset: Any, locator: Locator, indices: list[int], seconds: float) -> list[Any]:
    """Returns each sample's tags, and the whole numbers that it holds. One of those may be its label."""
    labelled = []
    for index in _within(indices, seconds):
        reading = _read(dataset, index)
        columns = fingerprints.of_samples([reading.sample]) or {}
        numbers = {name: column[0] for name, column in columns.items() if name.startswith(NUMBER)}
        if not numbers:
            break
        tags = dataset_parts.tags_of(*locator.locate(index))
        if reading.files:
            tags[FOLDER_NAME] = dataset_parts.of_name(os.path.basename(os.path.dirname(reading.files[0])))
        labelled.append((tags, numbers))
    return labelled


def _augmenting_flags(dataset: Any, source: Any, indices: list[int], seconds: float) -> list[str]:
    """Returns the flags that make the samples random when they are switched. Only this fork's copy is changed."""
    members = user_code.attributes(source)
    flags = []
    for name, value in list(members.items()):
        if FLAG_NAME.search(name) and isinstance(value, (bool, str)):
            members[name] = "train" if isinstance(value, str) else not value
            with suppress(Exception):  # the Dataset may not work like that
                if _reread(dataset, indices, seconds).changed:
                    flags.append(name)
            members[name] = value
    return flags
