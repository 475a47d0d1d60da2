"""The sample of a user's dataset that a race runs on."""

import time

from loaderbench.advice.types import WholeFacts
from loaderbench.inspection.survey import Survey
from loaderbench.model.serial import Json

FEWEST_SAMPLES = 2048
BATCHES_PER_WORKER = 16  # so that starting an epoch is a small part of it
MOST_BYTES = 1e9  # every loader gets a copy


def facts(whole: Survey) -> WholeFacts:
    return WholeFacts(whole.entry["path"], whole.samples, whole.bytes, whole.source.encoding, whole.counted)


def usual_size(whole: Survey, samples_per_turn: int) -> int:
    """`samples_per_turn` is a batch for each worker."""
    affordable = int(MOST_BYTES * whole.samples / max(whole.bytes, 1))
    return max(min(max(FEWEST_SAMPLES, BATCHES_PER_WORKER * samples_per_turn), affordable), 2 * samples_per_turn)


def entry(whole: Survey, size: int) -> Json:
    """For a study."""
    count = min(size, whole.samples)
    keys: Json = {"max_samples": size, "surveyed": [count, whole.bytes * count / whole.samples, time.time()]}
    # A buffer mixes a small sample of sorted shards well, and so the audit would pass what fails on the whole.
    keys |= {"as_is": False} if whole.sorted_by_class and size < whole.samples else {}
    return whole.entry | keys | {"skip_unreadable": True}
