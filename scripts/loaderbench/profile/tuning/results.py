"""What the trials and `--verify` found. These types are part of a profile, and their fields are keys of its JSON."""

from dataclasses import dataclass, field
from enum import StrEnum


class Batches(StrEnum):
    """How a change's batches compare with those of the script's own loader."""

    SAME = "same"
    CLOSE = "close"  # the pixels are within loaderkit's tolerance, and all else is the same
    NOT_COMPARED = "not compared"


class Losses(StrEnum):
    """How the first losses of the changed script compare with those of the original."""

    AGREE = "agree"  # step by step
    ALIKE = "alike"  # they need not be equal, and their means are within the noise
    DIFFER = "differ"  # they should be equal, and are not
    NOT_COMPARED = "not compared"


@dataclass(frozen=True)
class Fix:
    """A change that was measured to make the loop faster."""

    change: str
    gain: float  # the loop's speed with the change, divided by its speed without
    gain_low: float  # this and `gain_high` bound the gain's 95% interval
    gain_high: float
    line: str
    waiting_fraction: float
    batches: Batches = Batches.NOT_COMPARED
    settings: dict[str, bool | int | str | None] = field(default_factory=dict)  # the changed fields of the Setting
    install_with: str | None = None  # the command that would install loaderkit's wheel, if the change needs that


@dataclass(frozen=True)
class Avoid:
    """A change that would harm the data."""

    change: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What the second run of `--verify` showed."""

    gain: float | None = None  # None if the change was not verified
    promised_gain: float | None = None
    losses: Losses = Losses.NOT_COMPARED
    message: str
