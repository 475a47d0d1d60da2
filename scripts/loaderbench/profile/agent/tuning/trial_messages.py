"""The requests for trials, and their results. Both sides use these, and they travel as JSON.

A *trial* runs the user's Dataset under one `Setting`, and a *turn* is one short run of it. `tuning/emulation.py` sends
the requests, and `trials` carries them out.
"""

from __future__ import annotations

from typing import NamedTuple

WANTS_LOSSES = "losses wanted"  # a file in the profile's temporary folder, which exists under --verify
LOSSES = ".losses"  # a suffix after a process id; the file holds its FirstSteps as JSON

# Further values of "do" in a request; `protocol` has the others.
COMPARE = "compare"  # the batches of two settings
SURVEY = "survey"  # what the env and the Dataset allow


class Setting(NamedTuple):
    """The settings of a loader that trials change."""

    workers: int
    persistent: bool
    prefetch: int
    pinned: bool
    one_thread: bool = False  # in each worker
    loaderkit: bool = False  # loaderkit's DataLoader takes the place of torch's
    cache: str | None = None  # the size of a cache that the script doesn't have
    in_order: bool = True


class TrialRequest(NamedTuple):
    number: int  # identifies the setting; its loader lives on between turns
    keep: list[int]  # the numbers of the settings whose loaders are still needed
    instances: list[int]  # of the script's loader, which may have been built several times
    setting: Setting
    start_method: str
    restarts_workers: bool  # the script's loader was seen to start new workers for an epoch
    reads_on_thread: bool  # a background thread takes the batches, and hands them to the loop
    whole_epochs: bool
    cached_batches: int  # how many batches of an epoch a new cache is filled with, and then timed on
    most_batches: int | None  # in an epoch
    batches_seen: int  # by the script, in its last epoch
    steps: list[list[float]]  # this and the next two are the arguments of EmulatedSteps
    is_parallel: bool
    cpu_scale: float
    seconds: float  # how long the turn should take
    timeout_s: float


class Survey(NamedTuple):
    """What one process's env and Dataset allow."""

    python: str
    has_pip: bool
    has_in_order: bool  # torch has that argument, and the script's loader is in order
    has_own_loaderkit: bool
    why_no_loaderkit: str | None
    decoded_bytes: int | None  # of all images, if loaderkit's cache would hold them


class Comparison(NamedTuple):
    """How a setting's batches compare with the original's. With neither of its texts, they are alike."""

    is_exact: bool = False
    difference: str | None = None
    why_not_compared: str | None = None


class TrialStep(NamedTuple):
    wait_s: float
    work_s: float  # what the emulated step took
    nominal_s: float  # what that step took in the script


class TrialEpoch(NamedTuple):
    steps: list[TrialStep]
    end_s: float  # from the last step until the workers had ended
    is_cut_short: bool


class FirstSteps(NamedTuple):
    """How one process's training began."""

    rank: int
    seed: int  # torch's
    weights: list[int | None]  # fingerprints of some parameters, before the first update
    other_generators: dict[str, int]  # the first states of Python's and NumPy's, if the loop draws from them
    losses: list[float]
