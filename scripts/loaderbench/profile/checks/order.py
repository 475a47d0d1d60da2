"""Each epoch has a new order, and mixes the data."""

import re
from collections import Counter
from itertools import chain, pairwise
from math import comb

from loaderbench.audits.order import LOWEST_SHUFFLE_SCORE, repeats_order, shuffle_score
from loaderbench.profile.agent.events import NUMBER, WHOLE
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.base import FEWEST, Outcome, fault, order_line
from loaderbench.profile.checks.identity import NEARLY_ALL, Columns
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

NO_LABEL = re.compile(r"len|size|count|num|width|height|rate|shard|worker|rank|epoch|step")  # which may come in runs
AN_ID = re.compile(r"'(\w*_)?(id|idx|index)'")
MOST_CLUMPING = 1 / 3  # 0 in a full shuffle, and 1 if each batch has one label
SMALLEST_REACH = 0.25  # of a rank's part of the Dataset, that a shuffle's samples come from
POOR = Code.POORLY_SHUFFLED


def repetition(loader: Loader) -> Outcome:
    code = Code.SAME_ORDER_EVERY_EPOCH
    pairs = [pair for pair in pairwise(_watched(loader)) if min(map(_samples, pair)) >= FEWEST]
    if not pairs and (lap := _lap_of_an_endless_one(loader.epochs[0])):
        evidence = f"After {lap:,} samples it starts over, in the same order"
        return fault(code, evidence, order_line(loader.settings), "shuffle anew each time round")
    if not pairs:
        return Unchecked(code, "it takes two epochs" if len(loader.epochs) < 2 else "too few samples were seen")
    verdicts = [_repeats(*pair) for pair in pairs]
    if not verdicts[-1]:  # the last pair, as a script may set the epoch only after the first
        return (
            code if verdicts[-1] is False else Unchecked(code, "the samples have no index, file or id to be known by")
        )
    start, count = loader.settings, min(map(_samples, pairs[-1]))
    if start.iterable:
        place, remedy = order_line(start), "shuffle with a seed that changes with the epoch"
        remedy += ", by calling `dataset.set_epoch(epoch)`" * (start.dataset == "IterableDataset")  # Hugging Face's
        remedy += "; persistent workers don't see what the loop sets on the Dataset" * start.persistent
    elif "Distributed" in start.sampler and not _is_ascending(identity.indices_of(pairs[-1][0])):
        place, remedy = start.loop, "call `sampler.set_epoch(epoch)` before the loop over the loader"
    elif _is_ascending(identity.indices_of(pairs[-1][0])):
        place, remedy = start.site, _shuffle(loader)
    else:
        place, remedy = start.site, "give the sampler a new order in each epoch: no fixed list, and no seed set again"
    return fault(code, f"Two epochs in a row began with the same {count:,} samples in the same order", place, remedy)


def _lap_of_an_endless_one(epoch: Epoch) -> int:
    """After how many samples it repeats itself. 0 if it isn't seen to."""
    if epoch.is_whole or not epoch.shares:
        return 0
    columns = identity.columns_of(epoch.shares[0].fetches)
    stream = identity.indices_of(epoch) or columns.get(identity.surest([columns], is_augmented=False) or "", [])
    lap = stream.index(stream[0], 1) if stream and stream[0] in stream[1:] else 0
    return lap if FEWEST <= lap <= len(stream) - FEWEST and identity.agreement(stream, stream[lap:]) == 1 else 0


def _repeats(first: Epoch, second: Epoch) -> bool | None:
    count, is_random = min(_samples(first), _samples(second)), identity.is_random([first, second])
    streams = [identity.columns_of(epoch.fetches) for epoch in (first, second)]
    indices = [identity.indices_of(epoch)[:count] for epoch in (first, second)]
    if all(indices) and not repeats_order(*indices):
        return False

    def is_same(name: str) -> bool:
        ours, theirs = (stream[name][: min(len(each[name]) for each in streams)] for stream in streams)
        if identity.tells_apart(ours) and repeats_order(ours, theirs):
            return True
        return identity.agreement(ours, theirs) >= NEARLY_ALL

    # The same indices may be other samples: the Dataset may shuffle itself, or be another part of the data.
    if sure := identity.surest(streams, is_random):
        if is_same(sure) or sure != WHOLE:
            return is_same(sure) and (all(indices) or len(set(streams[0][sure])) > 1)
        # It may be random in a way that wasn't seen, but then a field stays.
        return any(is_same(name) and identity.tells_apart(streams[0][name]) for name in identity.fields(streams))
    varied = [name for name in identity.fields(streams) if len(set(streams[0][name])) > 1]
    numbers = [name for name in varied if name.startswith(NUMBER)]
    if any(not is_same(name) for name in numbers):
        return None if any(map(is_same, numbers)) else False
    return True if any(map(is_same, varied)) or (all(indices) and not _is_ascending(indices[0])) else None


def mixing(loader: Loader) -> Outcome:
    epoch = max(_watched(loader) or loader.epochs, key=_samples)
    if _samples(epoch) < 2 * FEWEST:
        return Unchecked(POOR, "too few samples were seen")
    columns = identity.columns_of(epoch.fetches)
    found = [each for marks in _labels(columns).values() if (each := _clumping(epoch, marks))]
    clumping, words = max(found, default=(None, ""))
    clumps = words * ((clumping or 0) > MOST_CLUMPING)
    mixing_of = _mixing_of_indices if identity.indices_of(epoch) else _mixing_of_a_stream
    return mixing_of(loader, epoch, columns, bool(found), clumps)


def _mixing_of_indices(loader: Loader, epoch: Epoch, columns: Columns, has_labels: bool, clumps: str) -> Outcome:
    indices, watched = identity.indices_of(epoch), _watched(loader)
    if not (evidence := _poor_order(epoch, indices, "the Dataset's order")):
        return POOR
    has_one_label = any(len(set(marks)) == 1 for marks in _labels(columns).values()) and not has_labels
    if not clumps:
        if len(watched) > 1 and _is_reordered(*watched[:2]):
            return POOR if has_labels else Unchecked(POOR, "the Dataset changes its own order, and has no labels")
        is_drawn = identity.is_random([epoch]) and not identity.surest([columns], True) and not _ids(loader, columns)
        if is_drawn and not has_one_label:
            return Unchecked(POOR, "the samples are made at random, so their indices don't tell")
        firsts = [fetch.indices[0] for fetch in epoch.fetches if fetch.indices]
        if _are_scattered(firsts):
            return Unchecked(POOR, "each batch has neighbours and the batches are shuffled, as in bucketing by length")
        if has_labels and len(loader.epochs) == 1:
            return Unchecked(POOR, "it doesn't shuffle, but the labels are mixed, so the data may be stored shuffled")
    remedy = _shuffle(loader) if _is_ascending(indices) else "let the sampler draw each batch from the whole Dataset"
    return fault(POOR, evidence + (f", and {clumps}" if clumps else ""), loader.settings.site, remedy)


def _mixing_of_a_stream(loader: Loader, epoch: Epoch, columns: Columns, has_labels: bool, clumps: str) -> Outcome:
    place = loader.settings.places.get("__iter__") or loader.settings.site
    remedy = "shuffle the data once when you store it, shuffle the files in each epoch, and use a larger buffer"
    if clumps:
        return fault(POOR, clumps[0].upper() + clumps[1:], place, remedy)
    if ids := _ids(loader, columns):
        evidence = _poor_order(epoch, columns[ids], f"the order of {identity.known_by(ids)}")
        return fault(POOR, evidence, place, remedy) if evidence else POOR
    return POOR if has_labels else Unchecked(POOR, "a stream's order shows only in its labels or ids, and none varied")


def _are_scattered(places: list[int]) -> bool:
    """Two at random are a third of the range apart."""
    steps = [abs(later - earlier) for earlier, later in pairwise(places)]
    return len(steps) > 7 and sum(steps) / len(steps) > (max(places) - min(places)) / 5


def _is_reordered(first: Epoch, second: Epoch) -> bool:
    ours, theirs = identity.indices_of(first), identity.indices_of(second)
    return len(theirs) >= FEWEST and identity.agreement(ours, theirs) == 1 and _repeats(first, second) is False


def _ids(loader: Loader, columns: Columns) -> str | None:
    """A number that is each sample's own, and is not named as something else."""
    epochs = [identity.columns_of(epoch.fetches) for epoch in _watched(loader)[:2]]
    for name, marks in columns.items():
        if not name.startswith(NUMBER) or not identity.tells_apart(marks) or NO_LABEL.search(name[len(NUMBER) :]):
            continue
        # A mere counter goes with another label in each epoch.
        labels = [list(zip(each.get(name, ()), *_labels(each).values(), strict=False)) for each in epochs]
        is_a_counter = len(labels) > 1 and len(set(chain(*labels))) > 1.1 * len({row[0] for row in chain(*labels)})
        if not is_a_counter and (AN_ID.search(name) or "'" not in name):
            return name
    return None


def _poor_order(epoch: Epoch, places: list[int], what: str) -> str:
    """The evidence. Empty if they are well mixed."""
    score = shuffle_score(set(places), places, [fetch.samples for fetch in epoch.fetches])
    if score is not None and score < LOWEST_SHUFFLE_SCORE:
        how = "in" if _is_ascending(places) else "nearly in"
        return f"{len(places):,} samples came {how} {what} (shuffle score {max(score, 0):.2f})"
    length, reach = epoch.start.dataset_length, max(places) - min(places) + 1
    if length and epoch.length and not epoch.is_whole:
        own_part = min(length, epoch.length * len(places) / len(epoch.fetches))
        if reach < SMALLEST_REACH * own_part:
            return f"All {len(places):,} samples came from {reach / length:.0%} of the Dataset"
    return ""


def _labels(columns: Columns) -> Columns:
    """The whole numbers that have few values."""
    names = [name for name in columns if name.startswith(NUMBER) and not NO_LABEL.search(name[len(NUMBER) :])]
    return {name: columns[name] for name in names if len(set(columns[name])) <= len(columns[name]) / 4}


def _clumping(epoch: Epoch, labels: list[int]) -> tuple[float, str] | None:
    """How much more often two samples of a batch share a label than two of the epoch."""
    if len(set(labels)) < 2:
        return None
    size = max(epoch.fetches[0].samples, FEWEST)
    batches = [labels[first : first + size] for first in range(0, len(labels) - size + 1, size)]
    if len(batches) < 2:
        return None
    within, overall = sum(map(_chance_of_a_match, batches)) / len(batches), _chance_of_a_match(labels)
    words = f"two samples of a batch share a label {within:.0%} of the time, "
    words += f"against {overall:.0%} for any two of the first {len(labels):,}"
    return (within - overall) / (1 - overall), words


def _chance_of_a_match(labels: list[int]) -> float:
    return sum(comb(count, 2) for count in Counter(labels).values()) / comb(len(labels), 2)


def _shuffle(loader: Loader) -> str:
    return f"pass `shuffle=True`{' to the sampler' * ('Distributed' in loader.settings.sampler)}"


def _is_ascending(places: list[int]) -> bool:
    return all(one <= other for one, other in pairwise(places))


def _watched(loader: Loader) -> list[Epoch]:
    return [epoch for epoch in loader.epochs if any(fetch.marks or fetch.indices for fetch in epoch.fetches[:1])]


def _samples(epoch: Epoch) -> int:
    return sum(fetch.samples for fetch in epoch.fetches)
