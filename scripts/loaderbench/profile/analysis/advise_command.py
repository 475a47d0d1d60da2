"""The `advise` command that races other loaders on the work of a script's loader, or the reason why there is none."""

import os
import shlex
from collections import defaultdict
from pathlib import Path
from statistics import median

from loaderbench.errors import UserError
from loaderbench.profile.agent.advice.image_work_types import RGB_INPUTS, ImageWork, TransformSeen
from loaderbench.profile.agent.events.loader_events import COLLATING, NO_FILE, READING, REST, TOKENISING, Fetch
from loaderbench.profile.analysis.advise_data import Named, NotNamed, name_loose_files, name_packed_files
from loaderbench.profile.analysis.advise_transform import GIVE_YOUR_OWN, name_transform
from loaderbench.profile.analysis.batch_costs import typical_fetches
from loaderbench.profile.analysis.loaders import TRAINING, Loader, delivered_fetches_of
from loaderbench.profile.types import LoaderProfile

# Shares of the time that making batches takes.
MUCH_IMAGE_WORK = 1 / 3  # from this share for decoding and the transform, another loader may help
NOTABLE_OTHER_WORK = 0.15  # from this share for work that the race lacks, the user is told of it
MOSTLY_OTHER_WORK = 0.5  # from this share, the race would say little about the script
MUCH_COLLATING = 0.3  # only stacking the samples seldom takes this much

OTHER_STAGES = (READING, TOKENISING, REST, COLLATING)  # than decoding and the steps of a transform
SEVERAL = 1.5  # files or calls of a transform, for each sample
NEARLY_ALL = 0.9


def add_advise_commands(loaders: list[Loader], profiles: list[LoaderProfile], folder: Path) -> None:
    """Sets each profile's `advise`, if another loader may help. A transform's file may be written into the folder."""
    for loader, profile in zip(loaders, profiles, strict=True):
        if loader.role != TRAINING or not profile.is_bottleneck or not _image_work_dominates(loader):
            continue
        try:
            _add_command(loader, profile, folder)
        except (NotNamed, UserError, OSError) as reason:
            profile.notes.append(f"`loaderbench advise` can't be given this loader's work, as {reason}.")


def _add_command(loader: Loader, profile: LoaderProfile, folder: Path) -> None:
    differences = _work_left_out(loader)
    seen, given = _only_transform(loader)
    data = _name_data(loader)
    transform = name_transform(seen, given, profile.line, folder)
    words = ["loaderbench", "advise", *data.words, *transform.words]
    if profile.batch_size:
        words += ["--batch-size", str(profile.batch_size)]
    if profile.step_ms is not None and profile.step_ms >= 1:
        words += ["--step-ms", f"{profile.step_ms:.0f}"]
    if profile.ranks > 1:
        words += ["--ranks", str(profile.ranks)]
    profile.advise = shlex.join(words)
    differences += transform.differences + data.differences
    if differences:
        profile.notes.append(f"The `advise` command differs from the script: {'; '.join(differences)}.")


def _stage_shares(loader: Loader) -> dict[str, float]:
    """Returns each stage's share of the time that making batches takes."""
    seconds: dict[str, float] = defaultdict(float)
    for fetch in typical_fetches(loader):
        for stage, spent in (fetch.stages or {}).items():
            seconds[stage] += fetch.weight * spent
    total = sum(seconds.values())
    return {stage: spent / total for stage, spent in seconds.items() if total}


def _image_work_dominates(loader: Loader) -> bool:
    """Returns whether decoding images and transforming them take much of a batch's time."""
    if not any(fetch.folder or _is_given_images(fetch) for fetch in delivered_fetches_of(loader.epochs)):
        return False
    shares = _stage_shares(loader)
    image_share = sum(share for stage, share in shares.items() if stage not in OTHER_STAGES)
    return image_share >= MUCH_IMAGE_WORK


def _is_given_images(fetch: Fetch) -> bool:
    """Returns whether a Compose was called with RGB images, which need not come from a decoder."""
    return bool(fetch.image_work and set(ImageWork(**fetch.image_work).inputs) & set(RGB_INPUTS))


def _work_left_out(loader: Loader) -> list[str]:
    """Returns the notable work that the race would lack. It raises if that is most of the work."""
    shares = _stage_shares(loader)
    rest = shares.get(REST, 0) + shares.get(TOKENISING, 0)
    collating = shares.get(COLLATING, 0)
    if rest >= MOSTLY_OTHER_WORK:
        raise NotNamed(f"the Dataset's code outside the transform takes {rest:.0%} of the time. {GIVE_YOUR_OWN}")
    differences = []
    if rest >= NOTABLE_OTHER_WORK:
        differences.append(f"it lacks the Dataset's code outside the transform, which takes {rest:.0%} of the time")
    if collating >= MUCH_COLLATING:
        differences.append(f"it only stacks the samples, and the script's collating takes {collating:.0%} of the time")
    return differences


def _per_sample(loader: Loader, counted: str) -> float:
    """Returns the usual number of `files` or `calls` for a sample. A batch that fills a buffer has more."""
    fetches = delivered_fetches_of(loader.epochs)
    ratios = [fetch.image_work[counted] / fetch.samples for fetch in fetches if fetch.image_work and fetch.samples]
    return median(ratios or [0])


def _detailed_work(loader: Loader) -> list[ImageWork]:
    """Returns what the first batches showed, in the latest epoch in which they were looked at."""
    for epoch in reversed(loader.epochs):
        works = [ImageWork(**fetch.image_work) for fetch in epoch.fetches if fetch.image_work]
        detailed = [work for work in works if work.transforms]
        if detailed:
            return detailed
    return []


def _only_transform(loader: Loader) -> tuple[TransformSeen, str]:
    """Returns the transform that each sample goes through once, and the kind of its input."""
    files = _per_sample(loader, "files")
    calls = _per_sample(loader, "calls")
    if files >= SEVERAL:
        raise NotNamed(f"a sample is made of {files:.0f} files, as with masks or mosaics, and `advise` reads one")
    if calls >= SEVERAL:
        raise NotNamed(f"a sample takes {calls:.0f} calls of a Compose. {GIVE_YOUR_OWN}")
    transforms = []
    inputs = set()
    for work in _detailed_work(loader):
        transforms += work.transforms
        inputs.update(work.inputs)
    if not transforms:
        raise NotNamed(f"no Compose of torchvision or Albumentations was seen to transform its images. {GIVE_YOUR_OWN}")
    if len(inputs) > 1 or any(transform != transforms[0] for transform in transforms):
        raise NotNamed(f"its samples are not all transformed alike. {GIVE_YOUR_OWN}")
    if calls < NEARLY_ALL and not loader.settings.iterable:  # an IterableDataset may work ahead, and then rest
        raise NotNamed(f"only some of its samples go through its Compose. {GIVE_YOUR_OWN}")
    return TransformSeen(**transforms[0]), inputs.pop()


def _name_data(loader: Loader) -> Named:
    settings = loader.settings
    example_files = []
    for work in _detailed_work(loader):
        example_files += work.example_files
    folders = {fetch.folder for fetch in delivered_fetches_of(loader.epochs)} - {"", NO_FILE}
    if folders and example_files and _per_sample(loader, "files") >= NEARLY_ALL:
        return name_loose_files(os.path.commonpath(folders), settings.root, example_files, settings.dataset_length)
    if settings.packed_files:
        return name_packed_files(settings.packed_files)
    raise NotNamed(
        "its images were not seen to come from image files, tar shards or Parquet files. "
        "If they also exist in such a form, give `advise` that path and `--transform`"
    )
