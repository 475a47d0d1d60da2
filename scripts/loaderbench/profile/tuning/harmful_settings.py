"""Recognising a setting that would change the data. Such a setting is never suggested, however fast it is."""

from loaderbench.profile.agent.events.loader_events import WHOLE
from loaderbench.profile.agent.tuning.trial_messages import Setting
from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.delivery import worker_duplicates
from loaderbench.profile.types import Fault


def predicted_harm(loader: Loader, setting: Setting) -> str | None:
    """Returns the harm that the script's own epochs show the setting would do, if any."""
    current = loader.settings
    if setting.workers > current.workers:
        for worker in loader.epochs[0].workers:
            if worker.shared_files:
                return (
                    f"the Dataset keeps {worker.shared_files[0]} open, and workers would share its position; "
                    "open it in each worker first"
                )
    if setting.persistent and not current.persistent:
        states = [epoch.start.state for epoch in loader.epochs if epoch.start.instance == current.instance]
        for attribute, value_hash in current.state.items():
            if any(state.get(attribute) != value_hash for state in states):
                return f"the Dataset's `{attribute}` changes between epochs, which persistent workers wouldn't see"
        if current.has_set_epoch:
            return "persistent workers wouldn't see the Dataset's `set_epoch`"
    return None


def observed_harm(loader: Loader, trial_epochs: list[Epoch]) -> str | None:
    """Returns the harm that shows in the epochs of a setting that was tried, if any."""
    original = worker_duplicates.best_recorded_epoch(loader)
    trial = next((epoch for epoch in trial_epochs if epoch.pid == original.pid), None)
    if not trial or trial.start.workers <= original.start.workers:
        return None
    if trial.start.workers > 1:
        outcome = worker_duplicates.check_epoch(trial)
        if isinstance(outcome, Fault):
            return "the same samples then came from several workers"
        is_unsplit = trial.start.iterable and not identity.knows_its_worker(trial)
        if is_unsplit and outcome != worker_duplicates.PASSED:
            return "the Dataset doesn't split itself among workers"
    if identity.is_random([original, trial]) or not _samples_differ(original, trial):
        return None
    # If the script's own epochs differ, so may the trial's.
    if any(_samples_differ(original, epoch) for epoch in loader.epochs if epoch is not original):
        return None
    return "the workers would deliver other samples, as when they share an open file"


def _samples_differ(one: Epoch, other: Epoch) -> bool:
    """Returns whether some index gave different samples in the two epochs."""
    first = identity.by_index(one)[WHOLE]
    second = identity.by_index(other)[WHOLE]
    return any(first[index] != second[index] for index in first.keys() & second.keys())
