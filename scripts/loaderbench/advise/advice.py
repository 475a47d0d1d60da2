"""The advice: what a race has found, as typed data. The terminal, the page and advice.json are all made from it.

Most fields are keys of advice.json, which docs/advise.md explains. That is why some texts are empty where there is
nothing to say, and not None.

A *candidate* is a loader with a recipe, a number of workers and a `shrink`. The *baseline*, or *plain* DataLoader, is
PyTorch's with the default recipe. The *pick* is the candidate to use on the user's original files, and the *shrunk
pick* is the best candidate on a smaller copy of them.

Each of `Entrant`, `Raced`, `Measured`, `Pick` and `ShrunkPick` adds fields to the class before it.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from loaderbench.schema.records import Result

ORIGINALS = "none"  # the `shrink` of a candidate that reads the user's files at their full size
TOKENS = "tokens"  # the `shrink` of text that is tokenised beforehand; the only shrink that loses nothing


@dataclass(frozen=True)
class WholeFacts:
    """The user's whole dataset, of which the race sees a sample."""

    path: str
    samples: int
    bytes: float
    encoding: str
    counted: str = ""  # "about" or "at least", if `samples` isn't exact
    medium: str = "image"


@dataclass(kw_only=True)
class Entrant:
    """What identifies a candidate in the race."""

    loader: str
    recipe: str
    workers: int
    shrink: str = ORIGINALS

    @property
    def is_plain(self) -> bool:
        """Whether it is PyTorch's DataLoader as the tutorials use it, with any number of workers."""
        return self.loader == "pytorch" and self.recipe == "default" and self.shrink == ORIGINALS

    def is_same_as(self, other: "Entrant") -> bool:
        same_loader = self.loader == other.loader and self.recipe == other.recipe
        return same_loader and self.workers == other.workers and self.shrink == other.shrink


@dataclass(kw_only=True)
class RuledOut(Entrant):
    """A candidate that could not run, failed its audit, or doesn't resume as the user asked."""

    status: str
    reason: str
    log: str | None = None


@dataclass(kw_only=True)
class Raced(Entrant):
    """A candidate that was timed. Its intervals are 95%, and NaN if it has too few runs for one."""

    samples_per_s: float
    ci_low: float
    ci_high: float
    repeats: int
    relative: float  # its speed over the baseline's
    relative_low: float
    relative_high: float
    verdict: str  # "best", or against the best: "tie", "slower" or "not known"
    unit: str = "images"
    units_per_s: float = math.nan
    units_per_sample: float = 1
    ours: bool = False  # it is loaderkit, this project's own loader
    eligible: bool = True  # False if the user asked for exact resuming, and this candidate lacks it
    audited: bool = True  # False if it was only timed, as it was never going to be picked

    @property
    def rate(self) -> float:
        """Its speed in the unit that people read, such as tokens a second."""
        return self.samples_per_s * self.units_per_sample

    @property
    def rate_low(self) -> float:
        return self.ci_low * self.units_per_sample

    @property
    def rate_high(self) -> float:
        return self.ci_high * self.units_per_sample


@dataclass
class Gain:
    """One speed over another, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(kw_only=True)
class UsersLoader(Raced):
    """The best candidate of an adapter that the user gave."""

    gain: Gain  # the pick's speed over this one's


@dataclass(kw_only=True)
class Measured(Raced):
    """A timed candidate, with the further columns of its result row that the advice reports for a pick."""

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
    versions: str = ""
    synthetic: str  # what was generated or emulated, joined by ", "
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
    """The candidate to use, and what it means for the whole dataset."""

    # "fastest", "tie", "fewer workers", "fed" (it keeps the accelerator busy), "resumes" or "alone" (it has no rival)
    why: str
    ties: list[Raced]
    not_known: list[Raced]  # the candidates that could still become the pick with more runs
    keep_plain_pytorch: bool
    why_keep: str  # "fed" or "tie" if `keep_plain_pytorch`, and otherwise empty
    changes: list[str]  # how it differs from a plain DataLoader, in sentences
    limits: list[str]  # which of an export's promises its library can't keep, in sentences
    plain_samples_per_s: float | None
    gain: Gain | None  # over the plain DataLoader
    yours: list[UsersLoader]
    accelerator_busy: float | None
    plain_accelerator_busy: float | None
    epoch_s: float
    conversion_s: float
    disk_bytes: int
    sample: int  # how many samples it was measured on
    pays_off_after_epochs: int | None
    pays_off_against: Raced | None  # the candidate that `pays_off_after_epochs` compares it with
    warnings: list[str]
    raced: list[Raced]  # every candidate of its ranking, itself included, the best first


@dataclass(kw_only=True)
class Loss:
    """The image quality that shrinking loses on the sample. A field is None if the transform doesn't reveal it."""

    pixels_kept: float
    enlarged: float | None  # the share of crops that have fewer pixels than the transform returns
    enlarged_before: float | None  # the same share, of crops from the originals
    crops: int  # how many were compared
    psnr_db: float | None  # of all crops together; also None if they are `unchanged`
    worst_psnr_db: float | None
    unchanged: bool
    wider_view: float | None  # if crops have a fixed size in pixels: how many times as wide a view the copy's show


@dataclass(kw_only=True)
class LossResult(Result):
    """The result of the job that measures what each shrunk copy loses."""

    losses: dict[str, Loss] = field(default_factory=dict)  # by shrink

    @staticmethod
    def picture(shrink: str) -> str:
        """Returns the name, in the job's data folder, of the picture of crops from that copy."""
        return f"{shrink.replace(':', '-')}.png"


@dataclass(kw_only=True)
class ShrunkPick(Pick):
    """The best candidate on a shrunk copy.

    Its `conversion_s` and `disk_bytes` include making the copy. Its `pays_off_against` is the pick on the originals.
    """

    gain_over_pick: Gain
    verdict_against_pick: str
    shrink_s: float
    loss: Loss | None
    transform: str
    conclusive: bool


class Limit(StrEnum):
    """What keeps the pick from keeping the accelerator busy, or why that can't be told."""

    CORES = "cores"
    WORKERS = "workers"  # the machine has more cores than the race had workers
    STORAGE = "storage"
    TRAINING_PROCESS = "training process"
    OTHER_PROGRAMS = "other programs"
    NOT_KNOWN = "not known"  # the workers left cores idle, for no reason that the race could see
    NO_STEP = "no step"
    MODEL_ON_CPU = "model on the CPU"


@dataclass(kw_only=True)
class CoreEstimate:
    """The cores with which one machine would keep the accelerator busy."""

    cores: int
    more_cores: int  # than the machine has


@dataclass(kw_only=True)
class LoadingNodes:
    """An estimate of the further machines that would keep the accelerator busy, if they did all of the loading."""

    basis: Raced  # the candidate whose cost it rests on
    cpu_s_per_sample: float
    cores: int  # for the workers of all nodes
    nodes: int
    workers: int  # on each node, for each rank
    cores_per_node: int
    pixels: str  # the type that batches are taken to have on the network: "uint8" or "float32"
    network_mb_s: int


@dataclass(kw_only=True)
class Shortfall:
    """Why the pick doesn't keep the accelerator busy, and what would. With no GPU's step, only `limit` is known."""

    limit: Limit
    step_samples_per_s: float = math.nan  # that all ranks would take if they never waited
    # What was measured.
    basis: Raced | None = None  # the pick, or its loader and recipe with more workers
    cpu_s_per_sample: float = math.nan
    threads: bool | None = None  # its workers are threads
    cores: int | None = None  # of the machine
    cores_used: float = math.nan
    other_cores_busy: float | None = None  # if other programs took enough of them to matter
    storage_mb_s: float | None = None  # what the link to remote storage gave
    # What is estimated.
    read_mb_s: int | None = None
    workers: int | None = None  # per rank, if the limit is `WORKERS`
    estimate: CoreEstimate | None = None  # this and the next two are only for the limit `CORES`
    loading_nodes: LoadingNodes | None = None
    no_loading_nodes: str | None = None  # why there is no estimate for them


@dataclass
class Advice:
    pick: Pick | None  # on the originals; None if no candidate is left
    whole: WholeFacts
    transform: str
    epochs: int | None
    out: list[RuledOut]
    not_raced: list[str]  # loaders that never ran
    conclusive: bool
    budget_to_settle_s: int | None
    first_answer: bool  # this is a provisional result, and the race goes on
    envs_s: float  # the time that installing envs took
    resumable: bool = False
    shrunk: ShrunkPick | None = None
    not_shrunk: list[str] = field(default_factory=list)  # why there is no shrunk pick, or why copies were left out
    shortfall: Shortfall | None = None  # None if the pick keeps the accelerator busy, and in a provisional result
    crops_png: bytes | None = None  # crops from the originals, above the same crops from the shrunk pick's copy
