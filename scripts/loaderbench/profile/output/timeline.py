"""What the page draws: a loader's waiting over the whole watch, and a stretch of it batch by batch."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader, batches_of
from loaderbench.profile.analysis.loop_timing import steps_of

COLUMNS = 100
BATCHES_SHOWN = 40
RANKS_SHOWN = 4
WORKERS_SHOWN = 8
MOST_TICK_INTERVALS = 7
NARROWEST_BOX = 0.01  # percent

# The kinds of span, which are also the page's CSS classes.
START = "start"  # an epoch's start or end
WAIT = "wait"
STEP = "step"
MAKE = "make"  # a worker makes a batch


class Span(NamedTuple):
    kind: str
    began: float
    seconds: float


class Box(NamedTuple):
    """A rectangle, in percent of its lane."""

    kind: str
    left: float
    width: float
    height: float
    title: str


class Drawing(NamedTuple):
    lanes: dict[str, list[Box]]  # by their labels
    ticks: list[tuple[float, str]]  # each one's position in percent, and its label
    omitted_lanes: int


def overview(loader: Loader, time_zero: float) -> Drawing:
    """Draws the first rank's share of waiting, in equal slices of time."""
    spans = list(chain.from_iterable(map(_loop_spans, loader.epochs)))
    duration_s = max(span.began + span.seconds for span in spans) - time_zero
    column_s = duration_s / COLUMNS
    shares: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by column, and then by kind
    for span in spans:
        left = (span.began - time_zero) / column_s
        right = (span.began + span.seconds - time_zero) / column_s
        for column in range(int(left), min(math.ceil(right), COLUMNS)):
            shares[column][span.kind] += min(right, column + 1) - max(left, column)
    boxes = []
    for column, share in sorted(shares.items()):
        waiting = share[START] + share[WAIT]
        title = f"at {column * column_s:.1f} s: waiting {waiting:.0%}"
        # The boxes overlap, the tallest at the back, so that they look stacked.
        for kind, height in ((STEP, waiting + share[STEP]), (WAIT, waiting), (START, share[START])):
            boxes.append(Box(kind, left=100 * column / COLUMNS, width=100 / COLUMNS, height=100 * height, title=title))
    return Drawing({"loop": boxes}, _ticks(0, duration_s), omitted_lanes=0)


def close_up(loader: Loader, time_zero: float) -> Drawing:
    """Draws the loop and each worker, batch by batch. It skips the first of three or more epochs, which is atypical."""
    epochs = loader.epochs[1:] if len(loader.epochs) > 2 else loader.epochs
    if loader.role != TRAINING:  # training comes between its epochs
        epochs = epochs[:1]
    batches = batches_of(epochs)[:BATCHES_SHOWN]
    began = epochs[0].start.began
    half_a_step_s = (batches[-1].got - began) / len(batches) / 2
    end = batches[-1].got + half_a_step_s

    lanes = {}
    for label, spans in _spans_by_lane(loader, end).items():
        boxes = [_box(span, began, end) for span in spans]
        lanes[label] = [box for box in boxes if box.width > NARROWEST_BOX]
    all_lanes = len(loader.ranks) * (1 + loader.settings.workers)
    return Drawing(lanes, _ticks(began - time_zero, end - time_zero), omitted_lanes=max(all_lanes - len(lanes), 0))


def _spans_by_lane(loader: Loader, end: float) -> dict[str, list[Span]]:
    lanes: dict[str, list[Span]] = defaultdict(list)
    for rank, epochs in list(loader.ranks.items())[:RANKS_SHOWN]:
        prefix = f"rank {rank}: " if len(loader.ranks) > 1 else ""
        for epoch in epochs:
            if epoch.start.began >= end:
                continue
            lanes[f"{prefix}loop"] += _loop_spans(epoch)
            if epoch.start.workers:
                for worker in epoch.workers[:WORKERS_SHOWN]:
                    spans = [Span(MAKE, fetch.began, fetch.seconds) for fetch in worker.fetches]
                    lanes[f"{prefix}worker {worker.worker}"] += spans
    return lanes


def _loop_spans(epoch: Epoch) -> Iterator[Span]:
    """Yields what the loop did in an epoch. The part of a wait that a GPU has filled with work counts as a step."""
    yield Span(START, epoch.start.began, epoch.start.ready - epoch.start.began)
    steps = steps_of(epoch, interruptions=[])
    for batch, following, step in zip(epoch.batches, [*epoch.batches[1:], epoch.end], steps, strict=True):
        idle_s = min(step.wait_s, batch.got - batch.asked)
        kind = START if batch is epoch.batches[0] else WAIT
        yield Span(kind, batch.got - idle_s, idle_s)
        if following:
            yield Span(STEP, batch.asked, batch.got - batch.asked - idle_s)
            yield Span(STEP, batch.got, following.asked - batch.got)
    if epoch.end:
        yield Span(START, epoch.end.asked, epoch.end.got - epoch.end.asked)


def _box(span: Span, began: float, end: float) -> Box:
    """Returns the part of a span that lies between two times."""

    def position(moment: float) -> float:
        return min(max((moment - began) / (end - began), 0), 1)

    left = position(span.began)
    right = position(span.began + span.seconds)
    return Box(
        span.kind, left=100 * left, width=100 * (right - left), height=100, title=f"{1000 * span.seconds:,.1f} ms"
    )


def _ticks(first: float, last: float) -> list[tuple[float, str]]:
    """Returns a few ticks at round numbers of seconds."""
    length = last - first
    power = 10 ** math.floor(math.log10(length / 3))
    step = next(power * factor for factor in (1, 2, 5, 10) if length / (power * factor) <= MOST_TICK_INTERVALS)
    ticks = []
    for number in range(math.ceil(first / step), math.floor(last / step) + 1):
        value = number * step
        ticks.append((100 * (value - first) / length, f"{round(value, 6):g} s"))
    return ticks
