"""What a race is about, and where it stood when it ended."""

import math
from dataclasses import dataclass, field

from loaderbench.advise.advice import WholeFacts

LONGEST_RUN_S = 60
LATER_RUNS_PER_BUDGET = 75  # a later run's length, as a part of the budget


@dataclass(frozen=True)
class Race:
    budget_s: float
    workers: list[int]  # the usual number, then its alternatives
    epochs: int | None
    whole: WholeFacts
    own: list[str] = field(default_factory=list)  # the user's own loaders
    first_seconds: float = 2  # of a candidate's first run
    has_consumer: bool = False
    first_answer: bool = True  # it is yet to pause for a provisional result, before it makes another env
    shrinks: list[str] = field(default_factory=list)  # to try, separately from the originals
    not_shrunk: list[str] = field(default_factory=list)  # why others aren't
    free_bytes: float = math.inf  # of the disk, before the race wrote to it
    resumable: bool = False  # the pick must resume exactly

    @property
    def usual_workers(self) -> int:
        return self.workers[0]

    @property
    def is_at_its_longest(self) -> bool:
        return self.later_seconds >= LONGEST_RUN_S

    @property
    def later_seconds(self) -> float:
        """The length of a candidate's further runs. It grows with the budget, so more time gives a sharper answer."""
        seconds = max(self.budget_s / LATER_RUNS_PER_BUDGET, 2 * self.first_seconds)
        return min(seconds, LONGEST_RUN_S)


@dataclass(frozen=True)
class Ending:
    """Where a race stood when it stopped."""

    not_raced: list[str] = field(default_factory=list)  # loaders that could have been picked
    seconds_to_settle: float = 0
    unfinished: bool = False  # some candidate was still to enter, if only another setting of a loader
    envs_s: float = 0  # that making envs took
    pausing: bool = False  # for a provisional result
