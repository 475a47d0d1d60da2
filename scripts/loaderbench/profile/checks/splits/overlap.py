"""`validation_overlaps_training`: the model is validated on samples that it is trained on."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from loaderbench.profile.agent.events.loader_events import FIELD, FILE, INPUT, NUMBER, WHOLE
from loaderbench.profile.agent.events.survey_events import Survey
from loaderbench.profile.analysis.split_pairs import Pair, Split, pairs_in
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import TOO_FEW_SAMPLES, Outcome, fault, relative_place, remark
from loaderbench.profile.checks.splits import evidence, source
from loaderbench.profile.checks.splits.source import Purpose
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.VALIDATION_OVERLAPS_TRAINING
FEWEST_SHARED = 4
# The shares of the validation samples from which an overlap counts.
SHARE_OF_THE_SAME = 0.01  # by index or by file
SHARE_OF_COPIES = 0.05  # by content, of which real data has a few duplicates
SHARE_OF_REPEATED_COPIES = 0.15  # the same, if the training samples repeat each other as often
CHANCE_MARGIN = 4
NEARLY_ALL = 0.9
FEWEST_COMPARED = 30  # validation samples, times the share of the training samples seen, to pass on a part of them
HASHING_S = 2
BY_FILES = identity.describe_column(FILE)
REMEDY = "give this loader only samples that training doesn't have: split once, before any oversampling or copying"


@dataclass(frozen=True)
class Comparison:
    """One way to identify samples, applied to those that were seen of both splits."""

    means: str
    training: Sequence[Hashable]
    validation: Sequence[Hashable]
    training_size: int | None  # None if a stream was not read to its end
    is_exact: bool = False  # equal keys are the same sample, and can't be a natural duplicate
    detailed: frozenset[Hashable] = frozenset()  # the keys that don't recur by chance

    @property
    def coverage(self) -> float:
        """The share of the training samples that were seen, or 1 if that is unknown."""
        return min(len(self.training) / self.training_size, 1) if self.training_size else 1

    @property
    def shared(self) -> list[Hashable]:
        known = set(self.training)
        return [key for key in self.validation if key in known]

    @property
    def share(self) -> float:
        """The estimated share of the validation samples that training has."""
        return min(len(self.shared) / len(self.validation) / self.coverage, 1)

    @property
    def is_telling(self) -> bool:
        """Whether the keys tell the samples apart, unlike the name of a shard or a few constant values."""
        distinct = len(set(self.validation))
        return bool(self.training) and (distinct > len(self.validation) / 2 or len(self.detailed) > FEWEST_COMPARED)

    @property
    def is_thorough(self) -> bool:
        if self.training_size is None:
            return False
        return self.coverage > NEARLY_ALL or len(self.validation) * self.coverage >= FEWEST_COMPARED

    @property
    def shows_overlap(self) -> bool:
        shared = self.shared
        if len(set(shared)) < FEWEST_SHARED:
            return False
        if self.is_exact:
            return self.share >= SHARE_OF_THE_SAME
        # Natural duplicates are as frequent within training as across the splits.
        repeated = sum(count for count in Counter(self.training).values() if count > 1)
        chance = repeated / len(self.training)
        if len(shared) / len(self.validation) > CHANCE_MARGIN * chance:
            return self.share >= SHARE_OF_COPIES
        detailed = [key for key in shared if key in self.detailed]
        return len(set(detailed)) >= FEWEST_SHARED and len(detailed) / len(self.validation) >= SHARE_OF_REPEATED_COPIES


def check(pair: Pair, context: Context) -> Outcome:
    if pair.training.instance == pair.validation.instance:  # the training loader itself is read for a measurement
        return None
    comparisons = _comparisons(pair, context)
    overlap = next((comparison for comparison in comparisons if comparison.shows_overlap), None)
    if not overlap:
        if any(comparison.is_thorough for comparison in comparisons):
            return CODE
        return Unchecked(CODE, TOO_FEW_SAMPLES if comparisons else "its samples could not be told apart")
    training_line = relative_place(pair.training.loader.settings.site)
    seen = (
        f"{len(overlap.shared):,} of {len(overlap.validation):,} validation samples are also in the training loader "
        f"of {training_line}, going by {overlap.means}"
    )
    if overlap.coverage < NEARLY_ALL:
        seen += f" and {overlap.coverage:.0%} of the training samples"
    site = pair.validation.loader.settings.site
    if _may_be_deliberate(pair, overlap, context):
        return remark(CODE, seen, site, f"that is fine if it is meant to read training data; otherwise {REMEDY}")
    return fault(CODE, seen, site, REMEDY)


def _may_be_deliberate(pair: Pair, overlap: Comparison, context: Context) -> bool:
    purpose = source.purpose_of(pair, context)
    training = pair.training.loader.settings
    validation = pair.validation.loader.settings
    fits_one_batch = training.batches == 1
    if purpose == Purpose.OTHER or fits_one_batch:
        return True
    is_total = overlap.share >= NEARLY_ALL
    opens_images = any(fetch.folder for fetch in pair.training.epochs[0].fetches)
    if is_total and overlap.means == BY_FILES and not opens_images:  # each split may take its own stretch of a series
        return True
    if purpose == Purpose.UNKNOWN:  # it may be a pass over all the data, as for predictions
        return is_total or (validation.dataset_length or 0) > (training.dataset_length or 0)
    return is_total and _has_a_clean_sibling(pair, context)


def _has_a_clean_sibling(pair: Pair, context: Context) -> bool:
    for other in pairs_in(context.loaders):
        if other.training.instance == pair.training.instance and other.validation.loader is not pair.validation.loader:
            comparisons = _comparisons(other, context)
            if comparisons and not any(comparison.shows_overlap for comparison in comparisons):
                return True
    return False


def _comparisons(pair: Pair, context: Context) -> list[Comparison]:
    """Returns the comparisons that can tell, the surest first."""
    training = evidence.survey_of(pair.training, context)
    validation = evidence.survey_of(pair.validation, context)
    comparisons = []
    if training and validation and not (training.size == validation.size and _may_switch_splits(pair, context)):
        comparisons = _of_surveys(training, validation)
    comparisons = [comparison for comparison in comparisons if comparison.is_telling]
    return comparisons or [comparison for comparison in _of_the_watch(pair) if comparison.is_telling]


def _may_switch_splits(pair: Pair, context: Context) -> bool:
    """Returns whether one Dataset may hold each split in turn. The surveys have then both read the same split."""
    if not evidence.shares_its_dataset(pair, context):
        return False
    return any(switch.may_run_in_each_epoch for switch in source.switches_in(source.nodes_for(pair, context)))


def _of_surveys(training: Survey, validation: Survey) -> list[Comparison]:
    comparisons = []
    size = training.size
    is_generated = validation.changed_anywhere and not validation.has_stored_samples
    if not set(training.sources).isdisjoint(validation.sources) and not is_generated:
        means = "their indices in the Dataset that both share"
        comparisons.append(Comparison(means, training.positions, validation.positions, size, is_exact=True))
    if training.contents and validation.contents:
        is_hidden = training.changed_anywhere and not training.has_stored_samples  # by its augmentation
        contents = Comparison(
            means="their content",
            training=[key for key, _ in training.contents],
            validation=[key for key, _ in validation.contents],
            training_size=None if is_hidden else size,
            detailed=frozenset(key for key, is_detailed in validation.contents if is_detailed),
        )
        comparisons.append(contents)
    elif not validation.contents:
        comparisons.append(Comparison(BY_FILES, training.files, validation.files, size, is_exact=True))
        keys = _keys_by_bytes(training.files, validation.files)
        copies = Comparison(
            means="the bytes of their files",
            training=[keys[file] for file in training.files if file in keys],
            validation=[keys[file] for file in validation.files if file in keys],
            training_size=size,
        )
        comparisons.append(copies)
    return comparisons


def _keys_by_bytes(training: list[str], validation: list[str]) -> dict[str, Hashable]:
    """Returns keys that are equal for links and copies, for as many files as the time allows.

    A file is only read if the other split has one of its size.
    """
    until = monotonic() + HASHING_S
    sizes = {}
    for file in _interleaved(training, validation):
        with suppress(OSError):
            sizes[file] = Path(file).stat().st_size
        if monotonic() > until:
            break
    common_sizes = {sizes.get(file) for file in training} & {sizes.get(file) for file in validation}
    until = monotonic() + HASHING_S
    keys: dict[str, Hashable] = {}
    for file, size in sizes.items():
        if size not in common_sizes:
            keys[file] = file
        elif monotonic() > until:
            break
        elif Path(file).is_file():
            with suppress(OSError), Path(file).open("rb") as opened:
                keys[file] = hashlib.file_digest(opened, "blake2b").digest()
    return keys


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    files = []
    for position in range(max(len(first), len(second))):
        files += first[position : position + 1] + second[position : position + 1]
    return files


def _of_the_watch(pair: Pair) -> list[Comparison]:
    """Compares the fingerprints of the batches that were read, in the first column that both splits have."""
    training = _watched_columns(pair.training)
    validation = _watched_columns(pair.validation)
    for column in (FILE, INPUT, WHOLE):
        if column not in training or column not in validation:
            continue
        if column == WHOLE and _is_one_number(validation):
            continue
        epoch = pair.training.epochs[0]
        size = epoch.start.dataset_length
        if size is None and identity.is_fully_fingerprinted(epoch):
            size = len(training[column])
        if column == WHOLE and evidence.has_drawn(pair.training):  # augmentation may hide an overlap
            size = None
        means = identity.describe_column(column)
        comparison = Comparison(means, training[column], validation[column], size, is_exact=column == FILE)
        if comparison.is_telling:
            return [comparison]
    return []


def _is_one_number(columns: dict[str, list[int]]) -> bool:
    """Returns whether a sample is only a position or a user's id, for which each split looks up data of its own."""
    fields = [name for name in columns if name.startswith((FIELD, NUMBER))]
    return len(fields) == 1 and fields[0].startswith(NUMBER)


def _watched_columns(split: Split) -> dict[str, list[int]]:
    """Returns the fingerprints of a stream's first epoch, or those of each index in any epoch."""
    if split.loader.settings.iterable:
        return identity.columns_of(split.epochs[0].fetches)
    columns: dict[str, dict[int, int]] = {}
    for epoch in split.epochs:
        for name, column in identity.by_index(epoch).items():
            columns.setdefault(name, {}).update(column)
    return {name: list(column.values()) for name, column in columns.items()}
