"""The check that an epoch mixes the data well."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from math import comb
from typing import NamedTuple

from loaderbench.audits.order import LOWEST_SHUFFLE_SCORE, shuffle_score
from loaderbench.profile.agent.events.loader_events import NUMBER
from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.delivery.repeated_order import have_same_order, shuffle_remedy
from loaderbench.profile.checks.identity import Columns
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, fault
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.POORLY_SHUFFLED
PASSED = CODE
# Fields with such names are neither labels nor ids, and may well come in runs.
OTHER_FIELD = re.compile(r"len|size|count|num|width|height|rate|shard|worker|rank|epoch|step")
ID_FIELD = re.compile(r"'(\w*_)?(id|idx|index)'")
FEWEST_SAMPLES_PER_LABEL = 4
MOST_ROWS_PER_ID = 1.1  # an "id" that occurs with more different labels than this, on average, is only a counter
MOST_CLUMPING = 1 / 3  # a higher `Clumping.score` is evidence of a poor shuffle
SMALLEST_REACH = 0.25  # the share of a rank's part of the Dataset that a shuffle's samples must span
FEWEST_JUMPS = 8  # from batch to batch, to tell that the batches are shuffled


class Clumping(NamedTuple):
    """How much more often two samples of a batch share a label than two of the epoch."""

    score: float  # 0 in a full shuffle, and 1 if each batch has one label
    evidence: str


@dataclass(frozen=True)
class Observed:
    """What the loader's best recorded epoch shows."""

    epoch: Epoch
    columns: Columns
    has_varied_labels: bool
    clumped_labels: str | None  # the evidence, if the batches have too few labels


def check(loader: Loader) -> Outcome:
    epoch = max(identity.closely_watched(loader) or loader.epochs, key=lambda epoch: epoch.samples)
    if epoch.samples < 2 * FEWEST_SAMPLES:
        return Unchecked(CODE, TOO_FEW_SAMPLES)
    columns = identity.columns_of(epoch.fetches)
    clumpings = [_clumping(epoch, labels) for labels in _label_columns(columns)]
    worst = max(filter(None, clumpings), default=None)
    observed = Observed(
        epoch=epoch,
        columns=columns,
        has_varied_labels=worst is not None,
        clumped_labels=worst.evidence if worst and worst.score > MOST_CLUMPING else None,
    )
    if identity.indices_of(epoch):
        return _check_indices(loader, observed)
    return _check_stream(loader, observed)


def _check_indices(loader: Loader, observed: Observed) -> Outcome:
    indices = identity.indices_of(observed.epoch)
    evidence = _evidence_of_poor_order(observed.epoch, indices, "the Dataset's order")
    if not evidence:
        return PASSED
    if observed.clumped_labels:
        evidence += f", and {observed.clumped_labels}"
    elif outcome := _explain_unshuffled_indices(loader, observed):
        return outcome
    if identity.is_ascending(indices):
        remedy = shuffle_remedy(loader)
    else:
        remedy = "let the sampler draw each batch from the whole Dataset"
    return fault(CODE, evidence, loader.settings.site, remedy)


def _explain_unshuffled_indices(loader: Loader, observed: Observed) -> Outcome:
    """Returns the outcome if the samples may be mixed though their indices are not, and otherwise None."""
    epochs = identity.closely_watched(loader)
    if len(epochs) > 1 and _dataset_reorders_itself(epochs[0], epochs[1]):
        if observed.has_varied_labels:
            return PASSED
        return Unchecked(CODE, "the Dataset changes its own order, and has no labels")

    columns = observed.columns
    has_constant_label = any(len(set(labels)) == 1 for labels in _label_columns(columns))
    has_only_one_label = has_constant_label and not observed.has_varied_labels
    has_identity = identity.reliable_column([columns], is_augmented=True) or _id_column(loader, columns)
    if identity.is_random([observed.epoch]) and not has_identity and not has_only_one_label:
        return Unchecked(CODE, "the samples are made at random, so their indices don't tell")

    first_indices = [fetch.indices[0] for fetch in observed.epoch.fetches if fetch.indices]
    if _are_scattered(first_indices):
        return Unchecked(CODE, "each batch has neighbours and the batches are shuffled, as in bucketing by length")
    if observed.has_varied_labels and len(loader.epochs) == 1:
        return Unchecked(CODE, "it doesn't shuffle, but the labels are mixed, so the data may be stored shuffled")
    return None


def _check_stream(loader: Loader, observed: Observed) -> Outcome:
    """Checks a loader that has no indices, such as an IterableDataset's, by its samples' labels or ids."""
    place = loader.settings.places.get("__iter__") or loader.settings.site
    remedy = "shuffle the data once when you store it, shuffle the files in each epoch, and use a larger buffer"
    if clumped := observed.clumped_labels:
        return fault(CODE, clumped[0].upper() + clumped[1:], place, remedy)
    if id_column := _id_column(loader, observed.columns):
        order_name = f"the order of {identity.describe_column(id_column)}"
        evidence = _evidence_of_poor_order(observed.epoch, observed.columns[id_column], order_name)
        return fault(CODE, evidence, place, remedy) if evidence else PASSED
    if observed.has_varied_labels:
        return PASSED
    return Unchecked(CODE, "a stream's order shows only in its labels or ids, and none varied")


def _are_scattered(indices: list[int]) -> bool:
    """Returns whether the indices jump about. Two at random are a third of the range apart; a fifth is enough."""
    jumps = [abs(later - earlier) for earlier, later in pairwise(indices)]
    return len(jumps) >= FEWEST_JUMPS and sum(jumps) / len(jumps) > (max(indices) - min(indices)) / 5


def _dataset_reorders_itself(first: Epoch, second: Epoch) -> bool:
    """Returns whether the same indices gave other samples in the second epoch."""
    second_indices = identity.indices_of(second)
    if len(second_indices) < FEWEST_SAMPLES or identity.agreement(identity.indices_of(first), second_indices) != 1:
        return False
    return have_same_order(first, second) is False


def _may_be_label_or_id(column: str) -> bool:
    return column.startswith(NUMBER) and not OTHER_FIELD.search(column.removeprefix(NUMBER))


def _label_columns(columns: Columns) -> list[list[int]]:
    """Returns the columns of whole numbers that have few values."""
    labels = []
    for name, values in columns.items():
        if _may_be_label_or_id(name) and len(set(values)) <= len(values) / FEWEST_SAMPLES_PER_LABEL:
            labels.append(values)
    return labels


def _id_column(loader: Loader, columns: Columns) -> str | None:
    """Returns a column of whole numbers that identify the samples, and that is not named as something else."""
    first_epochs = [identity.columns_of(epoch.fetches) for epoch in identity.closely_watched(loader)[:2]]
    for name, values in columns.items():
        if not _may_be_label_or_id(name) or not identity.is_nearly_unique(values):
            continue
        has_no_key = "'" not in name  # it is an item of a tuple
        if (ID_FIELD.search(name) or has_no_key) and not _is_a_counter(name, first_epochs):
            return name
    return None


def _is_a_counter(column: str, epochs: list[Columns]) -> bool:
    """Returns whether a column only counts the samples, so that a number has different labels in different epochs."""
    if len(epochs) < 2:
        return False
    rows: set[tuple[int, ...]] = set()
    for columns in epochs:
        rows.update(zip(columns.get(column, ()), *_label_columns(columns), strict=False))
    numbers = {row[0] for row in rows}
    return len(rows) > MOST_ROWS_PER_ID * len(numbers)


def _evidence_of_poor_order(epoch: Epoch, positions: list[int], order_name: str) -> str | None:
    """Returns the evidence that these indices or ids are poorly mixed, or None if they are well mixed."""
    batch_sizes = [fetch.samples for fetch in epoch.fetches]
    score = shuffle_score(set(positions), positions, batch_sizes)
    if score is not None and score < LOWEST_SHUFFLE_SCORE:
        closeness = "in" if identity.is_ascending(positions) else "nearly in"
        return f"{len(positions):,} samples came {closeness} {order_name} (shuffle score {max(score, 0):.2f})"
    dataset_length = epoch.start.dataset_length
    if dataset_length and epoch.length and not epoch.is_whole:
        samples_of_this_rank = min(dataset_length, epoch.length * len(positions) / len(epoch.fetches))
        reach = max(positions) - min(positions) + 1
        if reach < SMALLEST_REACH * samples_of_this_rank:
            return f"All {len(positions):,} samples came from {reach / dataset_length:.0%} of the Dataset"
    return None


def _clumping(epoch: Epoch, labels: list[int]) -> Clumping | None:
    """Returns how much the labels clump within batches, or None if there is only one label or too few batches."""
    if len(set(labels)) < 2:
        return None
    size = max(epoch.fetches[0].samples, FEWEST_SAMPLES)
    batches = [labels[first : first + size] for first in range(0, len(labels) - size + 1, size)]
    if len(batches) < 2:
        return None
    within = sum(map(_chance_of_a_match, batches)) / len(batches)
    overall = _chance_of_a_match(labels)
    evidence = (
        f"two samples of a batch share a label {within:.0%} of the time, "
        f"against {overall:.0%} for any two of the first {len(labels):,}"
    )
    return Clumping(score=(within - overall) / (1 - overall), evidence=evidence)


def _chance_of_a_match(labels: list[int]) -> float:
    """Returns the chance that two of these samples have the same label."""
    return sum(comb(count, 2) for count in Counter(labels).values()) / comb(len(labels), 2)
