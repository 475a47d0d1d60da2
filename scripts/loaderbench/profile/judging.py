"""From a loader's recording to its profile, but for the changes that are tried."""

import math
import os
import shlex
from pathlib import Path

from loaderbench.host import cgroups
from loaderbench.profile import costs
from loaderbench.profile.agent.events import DECODING
from loaderbench.profile.checks import check
from loaderbench.profile.checks.base import shown
from loaderbench.profile.pace import Pace
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.roles import TRAINING
from loaderbench.profile.types import BOTTLENECK, Fault, LoaderProfile, Unchecked
from loaderbench.schema.findings import Code

MUCH_DECODING = 1 / 3  # of a sample's time
FEW_STEPS = 10
REPLAYED = 2  # epochs' worth of steps with no new batch


def judge(loader: Loader, pace: Pace | None, alone: Epoch | None) -> LoaderProfile:
    own, outcomes = loader.settings, check(loader, alone)
    first = loader.epochs[0]
    rate = pace.samples_per_batch * pace.batches / pace.epoch_s if pace else math.nan
    profile = LoaderProfile(
        role=loader.role,
        line=shown(own.site),
        dataset=own.dataset,
        batch_size=own.batch_size,
        num_workers=own.workers,
        persistent_workers=own.persistent,
        ranks=len(loader.ranks),
        epochs=len(loader.epochs),
        batches=sum(len(epoch.batches) for epoch in loader.epochs),
        seconds=loader.seconds,
        samples_per_s=None if math.isnan(rate) else rate,
        waiting_fraction=pace.waiting if pace else None,
        steady_waiting_fraction=pace.wait_s / (pace.wait_s + pace.work_s) if pace else None,
        step_ms=1000 * pace.work_s if pace else None,
        wait_ms=1000 * pace.wait_s if pace else None,
        epoch_start_s=pace.start_s if pace else first.batches[0].got - first.start.began,
        epoch_s=pace.epoch_s if pace and pace.knows_length else None,
        is_bottleneck=pace.waiting >= BOTTLENECK if pace and own.in_main_thread else None,
        timed_on_gpu=any(batch.asked in epoch.idle for epoch in loader.epochs for batch in epoch.batches),
        workers=costs.workers_of(loader, pace, cgroups.cpu_quota()),
        stages=costs.stages_of(loader),
        findings=[each for each in outcomes if isinstance(each, Fault)],
        passed=[each for each in outcomes if isinstance(each, Code)],
        not_checked=[each for each in outcomes if isinstance(each, Unchecked)],
        notes=_notes(loader, pace),
    )
    profile.advise = _advise(loader, profile) if loader.role == TRAINING else ""
    return profile


def _notes(loader: Loader, pace: Pace | None) -> list[str]:
    own, notes = loader.settings, []
    if not own.in_main_thread:
        notes.append("A background thread reads this loader. The waiting is that thread's; the loop may wait less.")
    if pace and len(pace.steps) < FEW_STEPS and not loader.epochs[0].is_over:
        notes.append(f"These figures rest on {len(pace.steps)} steps; a longer --budget makes them surer.")
    if len(loader.epochs) > 2 and all(len(epoch.batches) == 1 and not epoch.is_whole for epoch in loader.epochs):
        notes.append("The loader is started anew for each batch. Call `iter(loader)` once, and keep what it returns.")
    within, after = loader.epochs[-1].backwards
    if loader.role == TRAINING and after > within + REPLAYED * len(loader.epochs[-1].batches):
        cause = "If the script keeps the batches, as `itertools.cycle` does, they are never shuffled or augmented again"
        notes.append(f"{after:,} backward passes came after its last batch. {cause}.")
    if loader.role == TRAINING and not any(sum(epoch.backwards) for epoch in loader.epochs):
        notes.append("No backward pass was seen. If this loader is not for training, its order doesn't matter.")
    if len(loader.ranks) < own.world:
        notes.append(f"The figures are those of the {len(loader.ranks)} of {own.world} ranks that read it here.")
    if own.batch_size is None and all(fetch.samples == 1 for fetch in loader.epochs[0].fetches):
        notes.append("The loader makes no batches, so each item of the Dataset counts as one sample.")
    return notes


def _advise(loader: Loader, profile: LoaderProfile) -> str:
    """The command to run next, if the loop waits for images to be decoded."""
    times = {stage.name: stage.ms_per_sample for stage in profile.stages}
    folders = {fetch.folder for epoch in loader.epochs for fetch in epoch.fetches} - {""}
    decoding = times.get(DECODING, 0)
    if not (profile.is_bottleneck and folders) or decoding < min(
        MUCH_DECODING * sum(times.values()), max(times.values())
    ):
        return ""
    path = loader.settings.root or (os.path.commonpath(folders) if "?" not in folders else "")
    words = ["loaderbench", "advise", shown(path) if path and Path(path).parent != Path(path) else "PATH"]
    words += ["--batch-size", str(profile.batch_size)] * bool(profile.batch_size)
    words += ["--step-ms", f"{profile.step_ms:.0f}"] * ((profile.step_ms or 0) >= 1)
    return shlex.join(words + ["--ranks", str(profile.ranks)] * (profile.ranks > 1))
