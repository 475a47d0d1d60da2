"""What the audit of resuming asks of a loader, and what it finds."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from loaderbench.schema.records import Result

Batches = list[list[int]]  # the ids of one rank in one epoch


class Verdict(StrEnum):
    """The best first."""

    EXACT = auto()
    REORDERED = auto()
    LOSSY = auto()
    UNSUPPORTED = auto()


@dataclass(frozen=True)
class Stop:
    """Where a state is taken."""

    name: str
    epoch: int
    step: int  # after so many batches
    last: bool = False  # or after the epoch's last, if it has more


@dataclass(frozen=True)
class Leg:
    """One life of a loader: from an epoch's start, from a state, or from skipping."""

    epochs: list[int]
    stops: list[Stop] = field(default_factory=list)
    states: list[str] = field(default_factory=list)  # each rank's, as text
    skip: int = 0  # batches, for a loader that has no state


@dataclass
class Saved:
    step: int
    state: str  # empty if the loader has none
    reached_s: float  # from its epoch's first batch


@dataclass
class Delivered:
    """By one rank in one leg."""

    epochs: list[Batches]
    saved: dict[str, Saved] = field(default_factory=dict)  # by the stop's name
    first_batch_s: float | None = None  # from when it began to build the loader
    error: str = ""


@dataclass(kw_only=True)
class LegResult(Result):
    ranks: list[Delivered]


@dataclass(kw_only=True)
class Case:
    name: str
    verdict: Verdict
    lost: int
    repeated: int
    first_batch_s: float | None = None
    epoch: int = 0  # where it was stopped, counted from 0
    step: int = 0
    remark: str = ""
    raised: bool = False  # the library did, and `remark` says what


@dataclass(kw_only=True)
class ResumeResult(Result):
    verdict: str = ""  # empty if it wasn't checked, and `reason` says why
    worst: Case | None = None
    cases: list[Case] = field(default_factory=list)
    seconds: float | None = None  # the longest wait for a first batch
    growth: str = ""  # of that wait with the position: "grows", "flat" or "not known"
