"""The `advise` command that races other loaders on the work of a script's loader."""

import os
import shlex
from pathlib import Path

from loaderbench.profile.agent.events import DECODING, NO_FILE
from loaderbench.profile.analysis.loaders import TRAINING, Loader, delivered_fetches_of
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.types import LoaderProfile, Stage

MUCH_DECODING = 1 / 3  # decoding dominates if it takes this share of a sample's time, or is the slowest stage


def add_advise_command(loader: Loader, profile: LoaderProfile) -> None:
    """Sets the profile's `advise`, if another loader may help."""
    if loader.role == TRAINING and _waits_for_decoding(loader, profile):
        profile.advise = _advise_command(loader, profile)


def _waits_for_decoding(loader: Loader, profile: LoaderProfile) -> bool:
    """Returns whether the loop waits for images to be decoded, which another loader may do faster."""
    return bool(profile.is_bottleneck and _image_folders(loader)) and _decoding_dominates(profile.stages)


def _decoding_dominates(stages: list[Stage]) -> bool:
    stage_ms = {stage.name: stage.ms_per_sample for stage in stages}
    decoding_ms = stage_ms.get(DECODING)
    if not decoding_ms:
        return False
    return decoding_ms >= MUCH_DECODING * sum(stage_ms.values()) or decoding_ms == max(stage_ms.values())


def _image_folders(loader: Loader) -> set[str]:
    return {fetch.folder for fetch in delivered_fetches_of(loader.epochs) if fetch.folder}


def _advise_command(loader: Loader, profile: LoaderProfile) -> str:
    """Returns the `advise` command that races other loaders on this loader's data and settings."""
    words = ["loaderbench", "advise", _dataset_path(loader) or "PATH"]
    if profile.batch_size:
        words += ["--batch-size", str(profile.batch_size)]
    if profile.step_ms is not None and profile.step_ms >= 1:
        words += ["--step-ms", f"{profile.step_ms:.0f}"]
    if profile.ranks > 1:
        words += ["--ranks", str(profile.ranks)]
    return shlex.join(words)


def _dataset_path(loader: Loader) -> str | None:
    """Returns the Dataset's `root`, or else the folder that holds all its images, unless that is `/`."""
    path = loader.settings.root
    image_folders = _image_folders(loader)
    if not path and NO_FILE not in image_folders:
        path = os.path.commonpath(image_folders)
    if not path or Path(path).parent == Path(path):
        return None
    return relative_place(path)
