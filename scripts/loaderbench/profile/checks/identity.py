"""Telling one sample from another, by the fingerprints that the agent took.

A *column* is one kind of fingerprint, such as that of the file, for a sequence of samples. A *stream* is the samples
that one worker or one rank delivered, in their order. `events` names the columns.

A sample's *origins* are the file that was opened for it and the input of its Compose. A *reliable* column identifies a
sample even when it comes again: an origin, or the whole content if that is not augmented.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, takewhile
from operator import eq

from loaderbench.profile.agent.events.loader_events import FIELD, FILE, INPUT, NUMBER, WHOLE, Fetch
from loaderbench.profile.analysis.loaders import Epoch, Loader

ORIGINS = (FILE, INPUT)  # the columns that augmentation doesn't change
NEARLY_ALL = 0.9
MOST_ORIGINS_PER_SAMPLE = 1.3
FEWEST_SHARED = 8  # samples that two streams must have in common, for that to count
MOST_COMPARED = 8  # streams, that are compared position by position
CHANCE_MARGIN = 4  # how many times more repeats across streams there must be than chance explains

Columns = dict[str, list[int]]


def columns_of(fetches: Iterable[Fetch]) -> Columns:
    """Joins the batches' columns, as far as fingerprints were taken. The most reliable columns come first."""
    joined: Columns = defaultdict(list)
    samples = 0
    for fetch in takewhile(lambda fetch: fetch.fingerprints, fetches):
        samples += fetch.samples
        for name, fingerprints in (fetch.fingerprints or {}).items():
            joined[name] += fingerprints

    def has_one_per_sample(name: str) -> bool:
        # A stream that opens shards, or makes samples only to skip them, has far fewer or far more origins.
        if name in ORIGINS:
            return NEARLY_ALL <= len(joined[name]) / samples <= MOST_ORIGINS_PER_SAMPLE
        return len(joined[name]) == samples

    names = dict.fromkeys([*ORIGINS, WHOLE, *joined])
    return {name: joined[name] for name in names if name in joined and has_one_per_sample(name)}


def by_index(epoch: Epoch) -> dict[str, dict[int, int]]:
    """Returns, for each column, the fingerprint of each index."""
    columns: dict[str, dict[int, int]] = defaultdict(dict)
    for fetch in epoch.fetches:
        for name, fingerprints in (fetch.fingerprints or {}).items():
            if fetch.indices and len(fingerprints) == len(fetch.indices):
                columns[name].update(zip(fetch.indices, fingerprints, strict=True))
    return columns


def indices_in(fetches: Iterable[Fetch]) -> list[int]:
    return list(chain.from_iterable(fetch.indices or () for fetch in fetches))


def indices_of(epoch: Epoch) -> list[int]:
    """Returns the indices of the delivered samples. An IterableDataset has none."""
    return indices_in(epoch.fetches)


def closely_watched(loader: Loader) -> list[Epoch]:
    """Returns the first rank's epochs that have fingerprints or indices."""
    epochs = []
    for epoch in loader.epochs:
        if epoch.fetches and (epoch.fetches[0].fingerprints or epoch.fetches[0].indices):
            epochs.append(epoch)
    return epochs


def is_random(epochs: Iterable[Epoch]) -> bool:
    """Returns whether the samples' content is changed at random.

    If `note_randomness` could tell by comparing two epochs, its answer counts. Otherwise any use of a random generator
    counts, which is less certain, as the generator may only be shuffling.
    """
    for epoch in epochs:
        has_drawn = any(worker.draws for worker in epoch.workers)
        if epoch.is_random or (epoch.is_random is None and has_drawn):
            return True
    return False


def note_randomness(epochs: list[Epoch]) -> None:
    """Sets `is_random` on one rank's epochs of an IterableDataset, if the first two show it."""
    if len(epochs) < 2 or not epochs[0].start.iterable:
        return
    first = columns_of(epochs[0].fetches).get(WHOLE, [])
    second = columns_of(epochs[1].fetches).get(WHOLE, [])
    if min(len(first), len(second)) < 2 * FEWEST_SHARED:
        return
    in_both = len(set(first) & set(second))
    distinct = min(len(set(first)), len(set(second)))
    has_many_in_both = in_both >= max(distinct / 4, FEWEST_SHARED)
    has_hardly_any_in_both = in_both < distinct / 20
    content_is_random = None
    if has_many_in_both and agreement(first, second) < 0.5:  # the same samples came in another order
        content_is_random = False
    elif has_hardly_any_in_both and is_fully_fingerprinted(epochs[0]):
        content_is_random = True
    for epoch in epochs:
        epoch.is_random = content_is_random


def is_fully_fingerprinted(epoch: Epoch) -> bool:
    return bool(epoch.end) and all(fetch.fingerprints for fetch in epoch.fetches)


def knows_its_worker(epoch: Epoch) -> bool:
    """Returns whether the Dataset can know which worker it is in. Without that, it can't split itself."""
    if "worker_init_fn" in epoch.start.places:
        return True
    fetches = chain.from_iterable(worker.fetches for worker in epoch.workers)
    return any(fetch.asks_worker for fetch in fetches)


def is_nearly_unique(column: Sequence[int]) -> bool:
    """Returns whether the column tells the samples apart."""
    return len(column) > 0 and len(set(column)) >= NEARLY_ALL * len(column)


def is_ascending(numbers: Sequence[int]) -> bool:
    return list(numbers) == sorted(numbers)


def agreement(first: Sequence[int], second: Sequence[int]) -> float:
    """Returns the share of positions at which two columns are equal."""
    return sum(map(eq, first, second)) / max(min(len(first), len(second)), 1)


def common_columns(streams: Sequence[Mapping[str, object]]) -> list[str]:
    """Returns the names of the columns that all streams have."""
    names = list(streams[0])
    for stream in streams[1:]:
        names = [name for name in names if name in stream]
    return names


def reliable_column(streams: Sequence[Mapping[str, object]], is_augmented: bool) -> str | None:
    """Returns a column in which a sample that comes again has the same fingerprint, and other samples don't."""
    for name in common_columns(streams):
        if name in ORIGINS or (name == WHOLE and not is_augmented):
            return name
    return None


def field_columns(streams: Sequence[Columns]) -> list[str]:
    return [name for name in common_columns(streams) if name.startswith((FIELD, NUMBER))]


def content_columns(streams: Sequence[Columns]) -> list[str]:
    """Returns the columns of the whole sample and of its fields. The checks use them if no column is reliable."""
    whole = [WHOLE] if WHOLE in common_columns(streams) else []
    return whole + field_columns(streams)


def describe_column(column: str) -> str:
    """Returns the words for a column in a finding, such as "their files" or "sample['id']"."""
    names = {FILE: "their files", INPUT: "what goes into the Compose", WHOLE: "their content"}
    return names.get(column) or f"sample{column.partition(' ')[2]}"


@dataclass(frozen=True)
class Overlap:
    """One column of several streams that should have no sample in common."""

    column: str
    streams: list[list[int]]

    @property
    def seen(self) -> int:
        return sum(map(len, self.streams))

    @property
    def repeats_within(self) -> int:
        """The repeats inside single streams, which the data or its sampling has anyway."""
        return self.seen - sum(len(set(stream)) for stream in self.streams)

    @property
    def repeats_across(self) -> int:
        """The samples that another stream has too."""
        return self.seen - self.repeats_within - len(set(chain(*self.streams)))

    @property
    def identical_pair(self) -> tuple[int, int] | None:
        """The positions of two streams that give the same samples in the same order."""
        for (one, first), (other, second) in combinations(enumerate(self.streams[:MOST_COMPARED]), 2):
            compared = first[: len(second)]
            if len(compared) >= FEWEST_SHARED and len(set(compared)) > 1 and agreement(first, second) >= NEARLY_ALL:
                return one, other
        return None

    @property
    def is_total(self) -> bool:
        """Whether the other streams add hardly anything to the largest."""
        most_possible = self.seen - self.repeats_within - max(len(set(stream)) for stream in self.streams)
        return self.repeats_across >= max(NEARLY_ALL * most_possible, FEWEST_SHARED)

    @property
    def is_beyond_chance(self) -> bool:
        """Whether far more repeats are across streams than within them.

        Real duplicates, and draws with replacement, fall into one stream about as often as into two.
        """
        by_chance = len(self.streams) * self.repeats_within
        return self.repeats_across >= FEWEST_SHARED and self.repeats_across > CHANCE_MARGIN * by_chance


def overlap_in(column: str, streams: Sequence[Columns]) -> Overlap:
    return Overlap(column, [stream[column] for stream in streams])


def overlap_of_indices(streams: list[list[int]]) -> Overlap:
    return Overlap("index", streams)
