"""What the trials of loaderkit need: a copy that the script can import, and the size for its cache."""

import math
import shlex
import shutil
from pathlib import Path

from loaderbench.host.hardware import available_memory
from loaderbench.locations import KIT
from loaderbench.profile.agent.tuning.trial_messages import Survey
from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.analysis.loop_timing import LoopTiming
from loaderbench.profile.tuning.suggestions import is_rebuilt

CACHE_MARGIN = 1.1  # for the cache's table, and each image's header
SMALLEST_CACHE_MB = 10
TRAINING_MEMORY_SHARE = 0.5  # of the free memory
VALIDATION_MEMORY_SHARE = 0.1
SHARING_LOADERS = 2  # a line that builds several loaders gives each a cache of that size
SMALLEST_COVERAGE = 0.8  # the share of the Dataset that an epoch must read, to fill the cache


class NoCache(Exception):
    """A cache would not give the gain that a trial of it shows."""


def lend_loaderkit(folder: Path) -> Path:
    """Copies loaderkit into this folder of ours, and returns the entry for `sys.path`.

    Python writes compiled files beside a module, so the original is not used. The entry's name tells the agent that
    the code is a library's.
    """
    entry = folder / "site-packages"
    if not entry.exists():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(KIT, entry / KIT.name, ignore=ignored, copy_function=shutil.copyfile)
    return entry


def installer(survey: Survey) -> str | None:
    """Returns the command that installs a wheel into the script's env, or None if that has loaderkit already.

    The trial has shown that the env has what loaderkit needs, so nothing else in it is to change.
    """
    if survey.has_own_loaderkit:
        return None
    if survey.has_pip:
        return shlex.join([survey.python, "-m", "pip", "install", "--no-deps"])
    return shlex.join(["uv", "pip", "install", "--python", survey.python, "--no-deps"])


def cache_size(loader: Loader, timing: LoopTiming, decoded_bytes: int, is_shared: bool) -> str:
    """Returns a size such as "2.5GB" that holds the whole Dataset, or raises NoCache with the reason."""
    settings = loader.settings
    if is_rebuilt(loader):
        raise NoCache("the loader is built again for each epoch, and would lose its cache")
    epoch_samples = timing.batches * timing.samples_per_batch * settings.world / len(loader.ranks)
    reads_everything = timing.knows_length and epoch_samples >= SMALLEST_COVERAGE * (settings.dataset_length or 0)
    if settings.replacement or not reads_everything:
        raise NoCache("an epoch reads only a part of the Dataset, and so wouldn't fill it")
    if settings.world > len(loader.ranks):
        raise NoCache("each machine reads other samples in each epoch, so one epoch wouldn't fill it")
    needed = CACHE_MARGIN * decoded_bytes
    share = TRAINING_MEMORY_SHARE if loader.role == TRAINING else VALIDATION_MEMORY_SHARE
    room = share * available_memory() / (SHARING_LOADERS if is_shared else 1)
    if needed > room:
        raise NoCache(f"the decoded images need {_size_text(needed)}, and there is room for {_size_text(room)}")
    return _size_text(needed)


def _size_text(size: float) -> str:
    """Returns the size as `cache` takes it, rounded up."""
    if size >= 1e9:
        return f"{math.ceil(size / 1e8) / 10:g}GB"
    return f"{max(math.ceil(size / 1e7) * 10, SMALLEST_CACHE_MB)}MB"
