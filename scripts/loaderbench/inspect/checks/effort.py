"""How much work the checks may do, and the progress bar of a long check."""

import math
import sys
import time
from dataclasses import dataclass

from tqdm import tqdm

BAR_INTERVAL_S = 0.2
BAR_INTERVAL_IN_A_LOG_S = 30


@dataclass(frozen=True)
class Effort:
    indexing_s: float  # for finding the splits' samples, which can't be interrupted once it has begun
    listing_s: float  # for going through those samples
    reading_s: float  # for each of the three steps that read files
    most_samples: int | None  # of one split
    most_bucket_reads: int | None  # in each of those three steps

    @property
    def is_unlimited(self) -> bool:
        return self == EVERYTHING

    def progress_bar(self, title: str, total: int) -> tqdm:
        """Returns a bar on stderr, which shows only if everything is checked."""
        return tqdm(
            desc=title,
            total=total,
            unit="",
            unit_scale=True,
            leave=False,
            dynamic_ncols=True,
            mininterval=BAR_INTERVAL_S if sys.stderr.isatty() else BAR_INTERVAL_IN_A_LOG_S,
            disable=not (self.is_unlimited and total),
        )


QUICK = Effort(indexing_s=3, listing_s=1.5, reading_s=0.6, most_samples=100_000, most_bucket_reads=32)
EVERYTHING = Effort(
    indexing_s=math.inf, listing_s=math.inf, reading_s=math.inf, most_samples=None, most_bucket_reads=None
)


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    @property
    def has_passed(self) -> bool:
        return self.seconds_left <= 0
