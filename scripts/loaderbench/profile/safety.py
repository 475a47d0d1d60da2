"""A faster setting is no fix if it changes the data."""

from loaderbench.profile.agent.events import WHOLE
from loaderbench.profile.checks import duplicates, identity
from loaderbench.profile.emulation import Setting
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.types import Fault
from loaderbench.schema.findings import Code


def foreseen(loader: Loader, setting: Setting) -> str:
    """What the script's own epochs show. Empty if there is no sign of harm."""
    own, first = loader.settings, loader.epochs[0]
    if setting.workers > own.workers and (files := [name for share in first.shares for name in share.open_files]):
        return f"the Dataset keeps {files[0]} open, and workers would share its position; open it in each worker first"
    if setting.persistent and not own.persistent:
        same = [epoch.start.state for epoch in loader.epochs if epoch.start.instance == own.instance]
        if changed := [name for name, mark in own.state.items() if any(each.get(name) != mark for each in same)]:
            return f"the Dataset's `{changed[0]}` changes between epochs, which persistent workers wouldn't see"
        if own.has_set_epoch:
            return "persistent workers wouldn't see the Dataset's `set_epoch`"
    return ""


def harm(loader: Loader, tried: list[Epoch]) -> str:
    """Empty if there is no sign of any. `tried` has the epochs of another setting."""
    own = duplicates.fullest(loader)
    epoch = next((each for each in tried if each.pid == own.pid), None)
    if not epoch or epoch.start.workers <= own.start.workers:
        return ""
    if epoch.start.workers > 1:
        outcome = duplicates.of_epoch(epoch)
        is_unsplit = epoch.start.iterable and not identity.asks_worker(epoch)
        if isinstance(outcome, Fault):
            return "the same samples then came from several workers"
        if is_unsplit and outcome != Code.DUPLICATES_ACROSS_WORKERS:
            return "the Dataset doesn't split itself among workers"
    if not identity.is_random([own, epoch]) and _changes_samples(loader, own, epoch):
        return "the workers would deliver other samples, as when they share an open file"
    return ""


def _changes_samples(loader: Loader, own: Epoch, tried: Epoch) -> bool:
    def differ(one: Epoch, other: Epoch) -> bool:
        ours, theirs = (identity.by_index(each)[WHOLE] for each in (one, other))
        return any(ours[index] != theirs[index] for index in ours.keys() & theirs.keys())

    # If the script's own epochs differ, so may this one.
    return differ(own, tried) and not any(differ(own, other) for other in loader.epochs if other is not own)
