"""What the page draws: a loader's waiting over the whole watch, and a stretch of it batch by batch."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from loaderbench.profile.pace import steps_of
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.roles import TRAINING

COLUMNS = 100
BATCHES_SHOWN, RANKS_SHOWN, WORKERS_SHOWN = 40, 4, 8
START, WAIT, STEP, MAKE = "start", "wait", "step", "make"


class Span(NamedTuple):
    kind: str
    began: float
    seconds: float


class Box(NamedTuple):
    """In percent of its lane."""

    kind: str
    left: float
    width: float
    height: float
    title: str


class Drawing(NamedTuple):
    lanes: dict[str, list[Box]]
    ticks: list[tuple[float, str]]
    left_out: int  # lanes


def _spans(epoch: Epoch) -> Iterator[Span]:
    """The loop's. A wait that a GPU has filled with work is drawn as a step."""
    start, end = epoch.start, epoch.end
    yield Span(START, start.began, start.ready - start.began)
    for place, (batch, step) in enumerate(zip(epoch.batches, steps_of(epoch, []), strict=True)):
        idle = min(step.wait, batch.got - batch.asked)
        yield Span(WAIT if place else START, batch.got - idle, idle)
        if after := next(iter(epoch.batches[place + 1 : place + 2]), end):
            yield Span(STEP, batch.asked, batch.got - batch.asked - idle)
            yield Span(STEP, batch.got, after.asked - batch.got)
    if end:
        yield Span(START, end.asked, end.got - end.asked)


def overview(loader: Loader, zero: float) -> Drawing:
    """The first rank's share of waiting, in equal slices of time."""
    spans = [span for epoch in loader.epochs for span in _spans(epoch)]
    end = max(span.began + span.seconds for span in spans)
    width, seconds = (end - zero) / COLUMNS, defaultdict[tuple[int, str], float](float)
    for kind, began, length in spans:
        first, last = (began - zero) / width, (began + length - zero) / width
        for column in range(int(first), min(math.ceil(last), COLUMNS)):
            seconds[column, kind] += min(last, column + 1) - max(first, column)
    boxes = []
    for column in sorted({column for column, _ in seconds}):
        starting, waiting, busy = (seconds[column, kind] for kind in (START, WAIT, STEP))
        title = f"at {column * width:.1f} s: waiting {starting + waiting:.0%}"
        heights = {STEP: starting + waiting + busy, WAIT: starting + waiting, START: starting}
        boxes += [Box(kind, 100 * column / COLUMNS, 100 / COLUMNS, 100 * top, title) for kind, top in heights.items()]
    return Drawing({"loop": boxes}, _ticks(0, end - zero), 0)


def close_up(loader: Loader, zero: float) -> Drawing:
    """From the start of the second epoch, as the first is not like the others."""
    epochs = loader.epochs[1:] if len(loader.epochs) > 2 else loader.epochs
    batches = [batch for epoch in epochs for batch in epoch.batches]
    batches = batches[:BATCHES_SHOWN] if loader.role == TRAINING else epochs[0].batches[:BATCHES_SHOWN]
    began, end = epochs[0].start.began, batches[-1].got + (batches[-1].got - epochs[0].start.began) / len(batches) / 2
    lanes, count = defaultdict[str, list[Span]](list), 0
    for place, (rank, own) in enumerate(loader.ranks.items()):
        prefix = f"rank {rank}: " * (len(loader.ranks) > 1)
        count += 1 + loader.settings.workers
        for epoch in (epoch for epoch in own if place < RANKS_SHOWN and epoch.start.began < end):
            lanes[f"{prefix}loop"] += _spans(epoch)
            for share in epoch.shares[: WORKERS_SHOWN if epoch.start.workers else 0]:
                lanes[f"{prefix}worker {share.worker}"] += (
                    Span(MAKE, each.began, each.seconds) for each in share.fetches
                )

    def box(span: Span) -> Box:
        left, right = (min(max((at - began) / (end - began), 0), 1) for at in (span.began, span.began + span.seconds))
        return Box(span.kind, 100 * left, 100 * (right - left), 100, f"{1000 * span.seconds:,.1f} ms")

    boxes = {name: [each for each in map(box, spans) if each.width > 0.01] for name, spans in lanes.items()}
    return Drawing(boxes, _ticks(began - zero, end - zero), max(count - len(lanes), 0))


def _ticks(first: float, last: float) -> list[tuple[float, str]]:
    power = 10 ** math.floor(math.log10((last - first) / 3))
    step = next(power * factor for factor in (1, 2, 5, 10) if (last - first) / (power * factor) <= 7)
    values = (number * step for number in range(math.ceil(first / step), math.floor(last / step) + 1))
    return [(100 * (value - first) / (last - first), f"{round(value, 6):g} s") for value in values]
