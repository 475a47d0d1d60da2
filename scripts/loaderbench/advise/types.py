"""What a race is about, and what it finds. docs/advise.md explains the keys of the advice."""

import math
from dataclasses import dataclass, field

from loaderbench.schema.records import Result

ADVICE, ADVICE_TEXT = "advice.json", "advice.txt"
PICTURE, NEXT_PICTURE = "shrunk.png", ".next.png"
NEXT_ADVICE, NEXT_ADVICE_TEXT = ".next.json", ".next.txt"  # until its report and export are there too
LONGEST_RUN_S = 60
REPORTING_S = 15  # of the budget, kept for the tables and the report


@dataclass(frozen=True)
class WholeFacts:
    """The user's dataset, of which the race sees a sample."""

    path: str
    samples: int
    bytes: float
    encoding: str
    counted: str = ""  # "about" or "at least", if `samples` isn't exact
    medium: str = "image"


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


@dataclass(kw_only=True)
class Entrant:
    loader: str
    recipe: str
    workers: int
    shrink: str = "none"

    @property
    def is_plain(self) -> bool:
        return (self.loader, self.recipe, self.shrink) == ("pytorch", "default", "none")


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
    relative: float
    relative_low: float
    relative_high: float
    verdict: str
    unit: str = "images"
    units_per_s: float = math.nan
    units_per_sample: float = 1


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
    ranks: int
    cache: str
    api: str
    timing: str
    steady_samples_per_s: float
    epoch_start_s: float
    consumer: str
    real_model: bool
    device: str
    storage: str
    reads: str = ""
    bottleneck: str = ""
    share_of_ceiling: float = math.nan
    peak_memory_mb: float
    hardware: str
    synthetic: str
    transform_steps: str
    pixel_check: str
    not_checked: str
    resume: str = ""
    resume_s: float | None = None
    resume_growth: str = ""
    padding_share: float | None = None
    dropped_tokens: int | None = None


@dataclass(kw_only=True)
class Pick(Measured):
    why: str
    ties: list[Raced]
    not_known: list[Raced]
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


@dataclass(kw_only=True)
class Loss:
    """What shrinking does to the sample. What can't be told of a transform is None."""

    pixels_kept: float
    enlarged: float | None  # the share of crops that have fewer pixels than the transform returns
    enlarged_before: float | None
    crops: int  # that were compared
    psnr_db: float | None  # of them all together; also None if they are `unchanged`
    worst_psnr_db: float | None
    unchanged: bool
    wider_view: float | None  # how many times, if the transform cuts at the image's own scale


@dataclass(kw_only=True)
class LossResult(Result):
    losses: dict[str, Loss] = field(default_factory=dict)  # by shrink

    @staticmethod
    def picture(shrink: str) -> str:
        """Its name among the job's data."""
        return f"{shrink.replace(':', '-')}.png"


@dataclass(kw_only=True)
class Shrunk(Pick):
    """The best lossy choice. Its conversion and disk include the shrunk copy, and it pays off against the pick."""

    gain_over_pick: Gain
    verdict_against_pick: str
    shrink_s: float
    loss: Loss | None
    transform: str
    conclusive: bool


@dataclass
class Advice:
    pick: Pick | None
    whole: WholeFacts
    transform: str
    epochs: int | None
    out: list[Out]
    not_raced: list[str]
    conclusive: bool
    budget_to_settle_s: int | None
    first_answer: bool
    envs_s: float
    resumable: bool = False
    shrunk: Shrunk | None = None
    not_shrunk: list[str] = field(default_factory=list)  # why there is none, or why some were left out
