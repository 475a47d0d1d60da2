"""The request for one turn of a trial, and its result. Both sides use these, and they travel as JSON.

A *trial* runs the user's Dataset under one `Setting`, and a *turn* is one short run of it. `tuning/emulation.py` sends
the requests, and `trials` carries them out.
"""

from __future__ import annotations

from typing import NamedTuple

WANTS_LOSSES = "losses wanted"  # a file in the profile's temporary folder, which exists under --verify
LOSSES = ".losses"  # a suffix after a process id; the file holds its FirstSteps as JSON


class Setting(NamedTuple):
    """The settings of a loader that trials change."""

    workers: int
    persistent: bool
    prefetch: int
    pinned: bool
    one_thread: bool = False  # in each worker


class TrialRequest(NamedTuple):
    number: int  # identifies the setting; its loader lives on between turns
    keep: list[int]  # the numbers of the settings whose loaders are still needed
    instances: list[int]  # of the script's loader, which may have been built several times
    setting: Setting
    start_method: str
    restarts_workers: bool  # the script's loader was seen to start new workers for an epoch
    whole_epochs: bool
    most_batches: int | None  # in an epoch
    batches_seen: int  # by the script, in its last epoch
    steps: list[list[float]]  # this and the next two are the arguments of EmulatedSteps
    is_parallel: bool
    cpu_scale: float
    seconds: float  # how long the turn should take
    timeout_s: float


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
