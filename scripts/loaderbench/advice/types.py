"""What a race is about, and what it finds. docs/advise.md explains the keys of the advice."""

import math
from dataclasses import dataclass, field

from loaderbench.model.records import Result

ADVICE, ADVICE_TEXT = "advice.json", "advice.txt"
NEXT_ADVICE, NEXT_ADVICE_TEXT = ".next.json", ".next.txt"  # until its report and export are there too


@dataclass(frozen=True)
class WholeFacts:
    """The user's dataset, of which the race sees a sample."""

    path: str
    samples: int
    bytes: float
    encoding: str


@dataclass(frozen=True)
class Race:
    started: float
    deadline: float
    command: str
    workers: list[int]  # the usual number, then its alternatives
    epochs: int | None
    whole: WholeFacts
    own: list[str] = field(default_factory=list)  # the user's own loaders

    def scaled(self, amount: float, sample: int, store_format: str) -> float:
        """A conversion's seconds or bytes, for the whole dataset. Loose files are read where they lie."""
        return 0 if store_format == "files" else amount * self.whole.samples / sample

    def worth(self, rate: float, conversion_s: float) -> float:
        """Samples per second. With a number of epochs, over the whole training with its conversion."""
        return 1 / (1 / rate + conversion_s / ((self.epochs or math.inf) * self.whole.samples))


@dataclass(kw_only=True)
class RoundResult(Result):
    next: list[str]  # the jobs to run; none ends the race
    chosen: list[str]  # the runs of all rounds so far


@dataclass(kw_only=True)
class Entrant:
    loader: str
    recipe: str
    workers: int

    @property
    def is_plain(self) -> bool:
        return (self.loader, self.recipe) == ("pytorch", "default")


@dataclass(kw_only=True)
class Out(Entrant):
    status: str
    reason: str


@dataclass(kw_only=True)
class Raced(Entrant):
    samples_per_s: float
    ci_low: float
    ci_high: float
    repeats: int


@dataclass
class Gain:
    value: float
    low: float
    high: float


@dataclass(kw_only=True)
class Yours(Raced):
    gain: Gain  # the pick's speed over its own


@dataclass(kw_only=True)
class Measured(Raced):
    """The columns of a cell that the advice repeats."""

    batch_size: int
    consumer: str
    real_model: bool
    device: str
    storage: str
    bottleneck: str = ""
    share_of_ceiling: float = math.nan
    peak_memory_mb: float
    hardware: str
    synthetic: str
    transform_steps: str
    pixel_check: str
    not_checked: str


@dataclass(kw_only=True)
class Pick(Measured):
    ties: list[Raced]
    keep_plain_pytorch: bool
    why_keep: str
    plain_samples_per_s: float | None
    gain: Gain | None
    yours: list[Yours]
    accelerator_busy: float | None
    plain_accelerator_busy: float | None
    epoch_s: float
    conversion_s: float
    disk_bytes: int
    sample: int
    pays_off_after_epochs: int | None
    pays_off_against: Raced | None
    warnings: list[str]
    raced: list[Raced]


@dataclass
class Advice:
    pick: Pick | None
    whole: WholeFacts
    transform: str
    epochs: int | None
    out: list[Out]
    not_raced: list[str]
