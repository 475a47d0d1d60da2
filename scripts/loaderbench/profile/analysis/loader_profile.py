"""Building a loader's profile from its recording. `tuning` adds the changes that are tried."""

import math

from loaderbench.host import cgroups
from loaderbench.profile.agent.events.loader_events import EpochStart, Unread
from loaderbench.profile.analysis import batch_costs, slow_code
from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader
from loaderbench.profile.analysis.loop_timing import LoopTiming
from loaderbench.profile.checks.delivery import CHECKS_OF_WORKERS
from loaderbench.profile.checks.outcomes import Outcome, relative_place
from loaderbench.profile.types import BOTTLENECK, Fault, LoaderProfile, Remark, Unchecked
from loaderbench.schema.findings import Code

FEW_STEPS = 10


def build_profile(loader: Loader, timing: LoopTiming | None, time_share: float = 1.0) -> LoaderProfile:
    """Returns the loader's figures."""
    settings = loader.settings
    profile = _outline(settings, loader.role)
    profile.ranks = len(loader.ranks)
    profile.epochs = len(loader.epochs)
    profile.batches = sum(len(epoch.batches) for epoch in loader.epochs)
    profile.seconds = loader.seconds
    profile.time_share = time_share
    profile.epoch_start_s = loader.first_wait_s
    profile.timed_on_gpu = any(map(_is_timed_on_gpu, loader.epochs))
    profile.workers = batch_costs.worker_usage(loader, timing, cgroups.cpu_quota())
    profile.notes = _notes(loader, timing)
    _add_batch_figures(profile, loader)
    if timing:
        _add_timing(profile, timing)
        profile.is_bottleneck = _is_bottleneck(loader, timing, time_share)
    return profile


def build_unread_profile(unread: Unread, rehearsed: Loader) -> LoaderProfile:
    """Returns the profile of a loader that the script hasn't read, from the batches that the rehearsal took."""
    profile = _outline(unread, rehearsed.role)
    _add_batch_figures(profile, rehearsed)
    profile.notes.append(f"This is from {rehearsed.epochs[0].samples:,} samples that `profile` read itself.")
    return profile


def profile_without_batches(settings: EpochStart | Unread, role: str, reason: str) -> LoaderProfile:
    """Returns the profile of a loader of which no batch was seen, for this reason."""
    profile = _outline(settings, role)
    add_outcomes(profile, [Unchecked(code, reason) for code in CHECKS_OF_WORKERS])
    return profile


def add_outcomes(profile: LoaderProfile, outcomes: list[Outcome]) -> None:
    profile.findings += [outcome for outcome in outcomes if isinstance(outcome, Fault)]
    profile.notes += [outcome.message for outcome in outcomes if isinstance(outcome, Remark)]
    profile.passed += [outcome for outcome in outcomes if isinstance(outcome, Code)]
    profile.not_checked += [outcome for outcome in outcomes if isinstance(outcome, Unchecked)]


def _outline(settings: EpochStart | Unread, role: str) -> LoaderProfile:
    return LoaderProfile(
        role=role,
        line=relative_place(settings.site),
        dataset=settings.dataset,
        batch_size=settings.batch_size,
        num_workers=settings.workers,
        persistent_workers=settings.persistent,
        ranks=1,
        epochs=0,
        batches=0,
        seconds=0.0,
    )


def _add_batch_figures(profile: LoaderProfile, loader: Loader) -> None:
    profile.stages = batch_costs.stage_costs(loader)
    profile.hot_lines = slow_code.hot_lines(loader)
    profile.sample_times, profile.slowest_samples = slow_code.slowest_samples(loader)


def _is_bottleneck(loader: Loader, timing: LoopTiming, time_share: float) -> bool | None:
    """Returns whether the loop waits much, in a loader that takes much of the script's time, or None if unknown."""
    if timing.waiting_fraction < BOTTLENECK or time_share < BOTTLENECK:
        return False
    if not loader.epochs[-1].has_the_loops_waits:  # the loop may wait less than the thread that reads for it
        return None
    return loader.role == TRAINING or timing.waiting_fraction * time_share >= BOTTLENECK


def _is_timed_on_gpu(epoch: Epoch) -> bool:
    return any(batch.asked in epoch.gpu_idle for batch in epoch.batches)


def _add_timing(profile: LoaderProfile, timing: LoopTiming) -> None:
    rate = timing.samples_per_batch * timing.batches / timing.epoch_s
    if not math.isnan(rate):
        profile.samples_per_s = rate
    profile.waiting_fraction = timing.waiting_fraction
    profile.steady_waiting_fraction = timing.wait_s / timing.period_s
    profile.step_ms = 1000 * timing.work_s
    profile.wait_ms = 1000 * timing.wait_s
    profile.epoch_start_s = timing.start_s
    if timing.knows_length:
        profile.epoch_s = timing.epoch_s


def _notes(loader: Loader, timing: LoopTiming | None) -> list[str]:
    settings = loader.settings
    epochs = loader.epochs
    notes = []
    if not epochs[-1].has_the_loops_waits:
        notes.append("A background thread reads this loader. The waiting is that thread's; the loop may wait less.")
    elif epochs[-1].is_read_on_thread:
        notes.append("A background thread reads this loader. Only the time in which the loop waits for it counts.")
    if timing and len(timing.steps) < FEW_STEPS and not epochs[0].is_over:
        notes.append(f"These figures rest on {len(timing.steps)} steps; a longer --budget makes them surer.")
    if settings.has_cache and sum(epoch.is_over for epoch in epochs) < 2:
        notes.append("These figures include the first epoch, which fills the cache. Later epochs may wait less.")
    if len(epochs) > 2 and all(len(epoch.batches) == 1 and not epoch.is_whole for epoch in epochs):
        notes.append("The loader is started anew for each batch. Call `iter(loader)` once, and keep what it returns.")
    if loader.role == TRAINING and not any(epoch.backwards_within or epoch.backwards_after for epoch in epochs):
        notes.append("No backward pass was seen. If this loader is not for training, its order doesn't matter.")
    if len(loader.ranks) < settings.world:
        notes.append(f"The figures are those of the {len(loader.ranks)} of {settings.world} ranks that read it here.")
    if (
        settings.batch_size is None
        and not loader.is_function
        and all(fetch.samples == 1 for fetch in epochs[0].fetches)
    ):
        notes.append("The loader makes no batches, so each item of the Dataset counts as one sample.")
    return notes
