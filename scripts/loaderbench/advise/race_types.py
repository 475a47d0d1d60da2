"""What a race is about, and where it stood when it ended."""

import math
from dataclasses import dataclass, field

from loaderbench.advise.advice import WholeFacts

LONGEST_RUN_S = 60
LATER_RUNS_PER_BUDGET = 75  # a later run takes the budget divided by this
USUAL_LOADING_NODE_CORES = 16  # is assumed if the race runs on no cluster


@dataclass(frozen=True)
class Race:
    budget_s: float
    workers: list[int]  # the usual number, then its alternatives
    epochs: int | None
    whole: WholeFacts
    own: list[str] = field(default_factory=list)  # the user's own loaders
    first_seconds: float = 2  # the length of a candidate's first run
    has_consumer: bool = False
    # Before it first installs another env, a race pauses once to give a provisional result. This is False after that.
    may_pause: bool = True
    shrinks: list[str] = field(default_factory=list)  # the shrunk copies to try, beside the originals
    not_shrunk: list[str] = field(default_factory=list)  # the reasons why other copies are not tried
    free_bytes: float = math.inf  # on the disk, before the race wrote to it
    resumable: bool = False  # the pick must resume exactly
    is_over_memory: bool = False  # no candidate ran within --max-memory, so one was timed without that limit
    samples: int | None = None  # the size of the sample, if a slow transform has made it smaller than usual
    cores: int = 1  # of the machine, or of a cluster's node
    loading_node_cores: int = USUAL_LOADING_NODE_CORES
    nodes_refusal: str | None = None  # why a study of this work with loading nodes would not run
    image_shape: tuple[int, ...] = ()  # of what the transform returns; it is known once the transform has been tried

    @property
    def usual_workers(self) -> int:
        return self.workers[0]

    @property
    def is_at_its_longest(self) -> bool:
        """Whether the runs have their greatest length, so that a larger budget would not lengthen them."""
        return self.later_seconds >= LONGEST_RUN_S

    @property
    def later_seconds(self) -> float:
        """The length of a candidate's further runs. It grows with the budget, so more time gives a sharper answer."""
        seconds = max(self.budget_s / LATER_RUNS_PER_BUDGET, 2 * self.first_seconds)
        return min(seconds, LONGEST_RUN_S)


@dataclass(frozen=True)
class Ending:
    """Where a race stood when it stopped."""

    not_raced: list[str] = field(default_factory=list)  # loaders that had no run, and could have been picked
    seconds_to_settle: float = 0
    unfinished: bool = False  # some candidate was waiting for its first run, though its loader may have had others
    envs_s: float = 0  # the time that installing envs took
    pausing: bool = False  # it has only paused, to give a provisional result
