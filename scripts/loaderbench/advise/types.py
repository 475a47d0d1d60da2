"""What a race is about, and what it finds. docs/advise.md explains the keys of the advice."""

import math
from dataclasses import dataclass, field

from loaderbench.advise.advice import Entrant as Entrant
from loaderbench.advise.advice import WholeFacts as WholeFacts
from loaderbench.schema.records import Result

ADVICE, ADVICE_TEXT = "advice.json", "advice.txt"
PICTURE, NEXT_PICTURE = "shrunk.png", ".next.png"
NEXT_ADVICE, NEXT_ADVICE_TEXT = ".next.json", ".next.txt"  # until its report and export are there too
LONGEST_RUN_S = 60
REPORTING_S = 15  # of the budget, kept for the tables and the report


@dataclass(frozen=True)
class Race:
    started: float
    deadline: float
    command: str
    workers: list[int]  # the usual number, then its alternatives
    epochs: int | None
    whole: WholeFacts
    own: list[str] = field(default_factory=list)  # the user's own loaders
    first_seconds: float = 2  # of a candidate's first run
    has_consumer: bool = False
    first_answer: bool = True  # it pauses to give one before it makes another env
    shrinks: list[str] = field(default_factory=list)  # to try, apart from the originals
    not_shrunk: list[str] = field(default_factory=list)  # why others aren't
    free_bytes: float = math.inf  # of the disk, before the race wrote to it
    resumable: bool = False  # the pick must resume exactly
    node: list[int] = field(default_factory=list)  # the cores and the bytes of memory of what it runs on

    @property
    def budget_s(self) -> float:
        return self.deadline - self.started + REPORTING_S

    @property
    def is_at_its_longest(self) -> bool:
        return self.later_seconds >= LONGEST_RUN_S

    @property
    def later_seconds(self) -> float:
        """Of the further runs. It grows with the budget, so that more time gives a sharper answer."""
        return min(max(self.budget_s / 75, 2 * self.first_seconds), LONGEST_RUN_S)


@dataclass(kw_only=True)
class RoundResult(Result):
    next: list[str]  # the jobs to run; none ends the race


@dataclass(frozen=True)
class Ending:
    """Where a race stood when it stopped."""

    not_raced: list[str] = field(default_factory=list)  # loaders that could have been picked
    seconds_to_settle: float = 0
    unfinished: bool = False  # some candidate was still to enter, if only another setting of a loader
    envs_s: float = 0  # that making envs took
    pausing: bool = False  # for a first answer
    resuming_unchecked: bool = False  # the race had to end before the audit of how its pick resumes
