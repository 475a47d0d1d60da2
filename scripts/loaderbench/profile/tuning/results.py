"""What the trials found. These types are part of a profile, and their fields are keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fix:
    """A change that was measured to make the loop faster."""

    change: str
    gain: float  # the loop's speed with the change, divided by its speed without
    gain_low: float  # this and `gain_high` bound the gain's 95% interval
    gain_high: float
    line: str
    waiting_fraction: float


@dataclass(frozen=True)
class Avoid:
    """A change that would harm the data."""

    change: str
    reason: str
