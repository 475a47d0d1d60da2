"""Telling one sample from another, by the marks that the agent took of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, takewhile
from operator import eq

from loaderbench.profile.agent.events import FIELD, FILE, INPUT, NUMBER, WHOLE, Fetch
from loaderbench.profile.recording import Epoch

ORIGINS = (FILE, INPUT)  # which augmenting doesn't change
NEARLY_ALL = 0.9
FEWEST_SHARED = 8
MOST_COMPARED = 8  # streams, place by place

Columns = dict[str, list[int]]


def columns_of(fetches: Iterable[Fetch]) -> Columns:
    """As far as the samples were marked. The surest come first."""
    marked, columns = list(takewhile(lambda fetch: fetch.marks, fetches)), defaultdict[str, list[int]](list)
    for fetch in marked:
        for name, marks in (fetch.marks or {}).items():
            columns[name] += marks
    count = sum(fetch.samples for fetch in marked)

    def is_one_each(name: str) -> bool:
        """A stream that opens shards, or makes samples only to skip them, has far fewer or more origins."""
        return len(columns[name]) == count or (name in ORIGINS and 0.9 <= len(columns[name]) / count <= 1.3)

    order = [*ORIGINS, WHOLE, *columns]
    return {name: columns[name] for name in dict.fromkeys(order) if name in columns and is_one_each(name)}


def by_index(epoch: Epoch) -> dict[str, dict[int, int]]:
    """Each column's mark for each index."""
    found = defaultdict[str, dict[int, int]](dict)
    for fetch in epoch.fetches:
        for name, marks in (fetch.marks or {}).items():
            if fetch.indices and len(marks) == len(fetch.indices):
                found[name].update(zip(fetch.indices, marks, strict=True))
    return found


def indices_of(epoch: Epoch) -> list[int]:
    return list(chain.from_iterable(fetch.indices or () for fetch in epoch.fetches))


def is_random(epochs: Iterable[Epoch]) -> bool:
    """Whether a sample's content is. A generator that moves may only be shuffling, so two epochs tell it better."""
    return any(draws(epoch) if epoch.is_random is None else epoch.is_random for epoch in epochs)


def draws(epoch: Epoch) -> bool:
    return any(share.drew for share in epoch.shares)


def note_randomness(epochs: list[Epoch]) -> None:
    """Of a stream, on one rank."""
    marks = [columns_of(epoch.fetches).get(WHOLE, []) for epoch in epochs[:2]]
    if len(marks) < 2 or not epochs[0].start.iterable or min(map(len, marks)) < 2 * FEWEST_SHARED:
        return
    common, fewer = len(set(marks[0]) & set(marks[1])), min(len(set(each)) for each in marks)
    found = None
    if common >= max(fewer / 4, FEWEST_SHARED) and agreement(*marks) < 0.5:  # the same samples, in another order
        found = False
    elif common < fewer / 20 and is_all_marked(epochs[0]):
        found = True
    for epoch in epochs:
        epoch.is_random = found


def is_all_marked(epoch: Epoch) -> bool:
    return bool(epoch.end) and all(fetch.marks for fetch in epoch.fetches)


def asks_worker(epoch: Epoch) -> bool:
    """Without that, a stream can't know which part is its own."""
    asks = any(fetch.asks_worker for share in epoch.shares for fetch in share.fetches)
    return asks or "worker_init_fn" in epoch.start.places


def tells_apart(marks: Sequence[int]) -> bool:
    return len(set(marks)) >= NEARLY_ALL * len(marks) > 0


def agreement(first: Sequence[int], second: Sequence[int]) -> float:
    """Place by place."""
    return sum(map(eq, first, second)) / max(min(len(first), len(second)), 1)


def surest(streams: Sequence[Columns], is_augmented: bool) -> str | None:
    """The column in which a sample that comes again has the same mark, and other samples don't."""
    names = [name for name in streams[0] if all(name in stream for stream in streams)]
    sure = [name for name in names if name in ORIGINS or (name == WHOLE and not is_augmented)]
    return next(iter(sure), None)


def fields(streams: Sequence[Columns]) -> list[str]:
    return [name for name in streams[0] if name.startswith((FIELD, NUMBER)) and all(name in each for each in streams)]


def known_by(column: str) -> str:
    names = {FILE: "their files", INPUT: "what goes into the Compose", WHOLE: "their content"}
    return names.get(column) or f"sample{column.partition(' ')[2]}"


@dataclass(frozen=True)
class Overlap:
    """Of streams that should have no sample in common."""

    column: str
    streams: list[list[int]]

    @property
    def seen(self) -> int:
        return sum(map(len, self.streams))

    @property
    def within(self) -> int:
        """Repeats inside a stream, which the data or its sampling has anyway."""
        return self.seen - sum(len(set(stream)) for stream in self.streams)

    @property
    def across(self) -> int:
        return self.seen - self.within - len(set(chain(*self.streams)))

    @property
    def twins(self) -> tuple[int, int] | None:
        """Two that give the same samples in the same order."""
        for (one, first), (other, second) in combinations(enumerate(self.streams[:MOST_COMPARED]), 2):
            common = first[: len(second)]
            if len(common) >= FEWEST_SHARED and len(set(common)) > 1 and agreement(first, second) >= NEARLY_ALL:
                return one, other
        return None

    @property
    def is_total(self) -> bool:
        most = self.seen - self.within - max(len(set(stream)) for stream in self.streams)
        return self.across >= max(NEARLY_ALL * most, FEWEST_SHARED)

    @property
    def is_beyond_chance(self) -> bool:
        """Real duplicates, and draws with replacement, fall into one stream about as often as into two."""
        return self.across >= FEWEST_SHARED and self.across > 4 * len(self.streams) * self.within


def overlap(column: str, streams: Sequence[Columns]) -> Overlap:
    return Overlap(column, [stream[column] for stream in streams])
