"""The sample of a user's dataset that a race runs on, and for how long at first."""

import time

from loaderbench.advise.types import WholeFacts
from loaderbench.inspect.survey import Survey
from loaderbench.schema.serial import Json

FEWEST_SAMPLES = 2048
BATCHES_PER_WORKER = 16  # so that starting an epoch is a small part of it
MOST_BYTES = 1e9  # every loader gets a copy
TEXT_BYTES_PER_WORKER, MOST_DOCUMENTS = 3e6, 20_000  # about a second of tokenising
FEWEST_VIDEOS, AUDIO_BYTES = 96, 300e6
VIDEO_RUN_S = 4.5  # its batches come about a second apart, and an interval needs several


def facts(whole: Survey) -> WholeFacts:
    source = whole.source
    has_pngs = source.encoding == "jpeg" and (whole.converted or whole.formats["PNG"])
    encoding = "mixed" if has_pngs else source.encoding
    return WholeFacts(whole.entry["path"], whole.samples, whole.bytes, encoding, whole.counted, source.medium)


def usual_size(whole: Survey, samples_per_turn: int, workers: int = 1) -> int:
    """`samples_per_turn` is a batch for each of the workers."""
    medium = whole.source.medium
    if medium == "text":
        return max(min(round(TEXT_BYTES_PER_WORKER * workers / whole.sample_bytes), MOST_DOCUMENTS), 32 * workers)
    affordable = int((AUDIO_BYTES if medium == "audio" else MOST_BYTES) * whole.samples / max(whole.bytes, 1))
    wanted = max(FEWEST_SAMPLES, BATCHES_PER_WORKER * samples_per_turn)
    if medium == "video":  # of which each takes as long as dozens of photos
        wanted = max(FEWEST_VIDEOS, 4 * samples_per_turn)
    return max(min(wanted, affordable), 2 * samples_per_turn)


def first_seconds(whole: Survey, budget_s: float) -> float:
    """Of each candidate's first run."""
    return VIDEO_RUN_S if whole.source.medium == "video" else min(max(budget_s / 300, 1), 3)


def entry(whole: Survey, size: int) -> Json:
    """For a study."""
    count = min(size, whole.samples)
    keys: Json = {"max_samples": size, "surveyed": [count, whole.bytes * count / whole.samples, time.time()]}
    # A buffer mixes a small sample of sorted shards well, and so the audit would pass what fails on the whole.
    keys |= {"as_is": False} if whole.sorted_by_class and size < whole.samples else {}
    return whole.entry | keys | {"skip_unreadable": True}
