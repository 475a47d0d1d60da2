"""What the audit of resuming asks of a loader, and what it finds.

The audit runs a loader, saves its state at some *stops*, and resumes from each state in a fresh process. A *leg* is
what one such process does. A *case* is the outcome of resuming from one stop.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from loaderbench.schema.records import Result

Batches = list[list[int]]  # the ids of one rank in one epoch


class Verdict(StrEnum):
    """How well a loader resumes, from the best to the worst."""

    EXACT = auto()
    REORDERED = auto()
    LOSSY = auto()
    UNSUPPORTED = auto()


@dataclass(frozen=True)
class Stop:
    """A place at which a loader's state is saved."""

    name: str
    epoch: int
    step: int  # after so many batches
    last: bool = False  # stop after the epoch's last batch instead, if the epoch has more than `step`


@dataclass(frozen=True)
class Leg:
    """What one process does with a loader. It starts at an epoch's start, from a state, or by skipping batches."""

    epochs: list[int]
    stops: list[Stop] = field(default_factory=list)
    states: list[str] = field(default_factory=list)  # each rank's, as text
    skip: int = 0  # batches, for a loader that has no state


@dataclass
class Saved:
    """The state that was saved at one stop."""

    step: int
    state: str  # empty if the loader has none
    reached_s: float  # the seconds from the epoch's first batch to this stop


@dataclass
class Delivered:
    """What one rank got in one leg."""

    epochs: list[Batches]
    saved: dict[str, Saved] = field(default_factory=dict)  # by the stop's name
    first_batch_s: float | None = None  # from when it began to build the loader
    error: str = ""


@dataclass(kw_only=True)
class LegResult(Result):
    ranks: list[Delivered]


@dataclass(kw_only=True)
class Case:
    """How a loader went on from one stop."""

    name: str
    verdict: Verdict
    lost: int
    repeated: int
    first_batch_s: float | None = None
    epoch: int = 0  # where it was stopped, counted from 0
    step: int = 0
    remark: str = ""
    raised: bool = False  # the library raised an error, which is in `remark`


@dataclass(kw_only=True)
class ResumeResult(Result):
    verdict: str = ""  # empty if it wasn't checked, and `reason` says why
    worst: Case | None = None
    cases: list[Case] = field(default_factory=list)
    seconds: float | None = None  # the longest wait for a first batch
    growth: str = ""  # how that wait changes with the position in the epoch: "grows", "flat" or "not known"
