"""Building a loader's profile from its recording. `tuning` adds the changes that are tried."""

import math

from loaderbench.host import cgroups
from loaderbench.profile.analysis import batch_costs
from loaderbench.profile.analysis.advise_command import add_advise_command
from loaderbench.profile.analysis.loaders import TRAINING, Epoch, Loader
from loaderbench.profile.analysis.loop_timing import LoopTiming
from loaderbench.profile.checks import run_checks
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.types import BOTTLENECK, Fault, LoaderProfile, Unchecked
from loaderbench.schema.findings import Code

FEW_STEPS = 10
REPLAYED_EPOCHS = 2  # if steps go on for this many epochs with no new batch, the script may be reusing old batches


def build_profile(loader: Loader, timing: LoopTiming | None, single_worker_epoch: Epoch | None) -> LoaderProfile:
    """Returns the loader's figures and findings.

    `single_worker_epoch` is an extra epoch of the same Dataset, read by one worker, if one was recorded. It shows which
    samples an epoch should hold, so that the checks can tell whether several workers repeat some.
    """
    settings = loader.settings
    outcomes = run_checks(loader, single_worker_epoch)
    first_epoch = loader.epochs[0]
    profile = LoaderProfile(
        role=loader.role,
        line=relative_place(settings.site),
        dataset=settings.dataset,
        batch_size=settings.batch_size,
        num_workers=settings.workers,
        persistent_workers=settings.persistent,
        ranks=len(loader.ranks),
        epochs=len(loader.epochs),
        batches=sum(len(epoch.batches) for epoch in loader.epochs),
        seconds=loader.seconds,
        epoch_start_s=first_epoch.batches[0].got - first_epoch.start.began,
        timed_on_gpu=any(map(_is_timed_on_gpu, loader.epochs)),
        workers=batch_costs.worker_usage(loader, timing, cgroups.cpu_quota()),
        stages=batch_costs.stage_costs(loader),
        findings=[outcome for outcome in outcomes if isinstance(outcome, Fault)],
        passed=[outcome for outcome in outcomes if isinstance(outcome, Code)],
        not_checked=[outcome for outcome in outcomes if isinstance(outcome, Unchecked)],
        notes=_notes(loader, timing),
    )
    if timing:
        _add_timing(profile, timing, settings.in_main_thread)
    add_advise_command(loader, profile)
    return profile


def _is_timed_on_gpu(epoch: Epoch) -> bool:
    return any(batch.asked in epoch.gpu_idle for batch in epoch.batches)


def _add_timing(profile: LoaderProfile, timing: LoopTiming, in_main_thread: bool) -> None:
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
    if in_main_thread:  # another thread's waiting says nothing of the loop's
        profile.is_bottleneck = timing.waiting_fraction >= BOTTLENECK


def _notes(loader: Loader, timing: LoopTiming | None) -> list[str]:
    settings = loader.settings
    epochs = loader.epochs
    notes = []
    if not settings.in_main_thread:
        notes.append("A background thread reads this loader. The waiting is that thread's; the loop may wait less.")
    if timing and len(timing.steps) < FEW_STEPS and not epochs[0].is_over:
        notes.append(f"These figures rest on {len(timing.steps)} steps; a longer --budget makes them surer.")
    if settings.has_cache and sum(epoch.is_over for epoch in epochs) < 2:
        notes.append("These figures include the first epoch, which fills the cache. Later epochs may wait less.")
    if len(epochs) > 2 and all(len(epoch.batches) == 1 and not epoch.is_whole for epoch in epochs):
        notes.append("The loader is started anew for each batch. Call `iter(loader)` once, and keep what it returns.")
    if loader.role == TRAINING:
        last = epochs[-1]
        if last.backwards_after > last.backwards_within + REPLAYED_EPOCHS * len(last.batches):
            notes.append(
                f"{last.backwards_after:,} backward passes came after its last batch. If the script keeps the batches, "
                "as `itertools.cycle` does, they are never shuffled or augmented again."
            )
        if not any(epoch.backwards_within or epoch.backwards_after for epoch in epochs):
            notes.append("No backward pass was seen. If this loader is not for training, its order doesn't matter.")
    if len(loader.ranks) < settings.world:
        notes.append(f"The figures are those of the {len(loader.ranks)} of {settings.world} ranks that read it here.")
    if settings.batch_size is None and all(fetch.samples == 1 for fetch in epochs[0].fetches):
        notes.append("The loader makes no batches, so each item of the Dataset counts as one sample.")
    return notes
