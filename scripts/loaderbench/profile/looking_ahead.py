"""Having the paused script read what the watch didn't reach. `agent/rehearsing/rehearsal.py` is the other side."""

from typing import NamedTuple

from loaderbench.profile.agent.events.loader_events import (
    NOTEBOOK_CELL,
    REHEARSAL,
    NextEpochPlan,
    RehearsalFailed,
    SampleRead,
    Unread,
)
from loaderbench.profile.agent.protocol import READING_S, REHEARSE, SURVEY_S, TELL_CELLS, TELL_UNREAD
from loaderbench.profile.analysis import slow_code
from loaderbench.profile.analysis.loader_profile import build_unread_profile, profile_without_batches
from loaderbench.profile.analysis.loaders import TRAINING, UNKNOWN, VALIDATION, Epoch, Loader
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.analysis.split_pairs import pairs_in
from loaderbench.profile.checks.delivery import repeated_order
from loaderbench.profile.output.text import say
from loaderbench.profile.supervision.script import GRACE_S, Script
from loaderbench.profile.types import LoaderProfile

MOST_UNREAD_LOADERS = 4
TRAINERS = {"transformers", "lightning", "pytorch_lightning"}  # which build their validation loader late
FILE_WAIT_S = 600  # beyond a rehearsal's time limit, as its files are waited for


class UnreadLoader(NamedTuple):
    profile: LoaderProfile
    rehearsed: Loader | None = None  # if any batch was read


class LookAhead:
    """One look, in the paused process of the first rank."""

    def __init__(self, script: Script, recording: Recording, loaders: list[Loader]) -> None:
        self.script = script
        self.recording = recording
        self.pid = loaders[0].epochs[0].pid
        self.loaders = [loader for loader in loaders if loader.epochs[0].pid == self.pid]

    def run(self, reads_data: bool, is_exiting: bool) -> list[UnreadLoader]:
        """Adds what it sees to the script's loaders, and returns those that the script hasn't read.

        A script that has come to its end has no next epoch, and will read no further loader.
        """
        unread = [] if is_exiting else self._unread_loaders()
        if any(loader.settings.site.startswith(NOTEBOOK_CELL) for loader in self.loaders):
            self.script.ask({self.pid: {"do": TELL_CELLS}}, GRACE_S)
            self.recording.read()
        if not reads_data:
            return [_not_read(loader, "--watch-only was given") for loader in unread]
        to_continue = [] if is_exiting else list(filter(_needs_a_next_epoch, self.loaders))
        known = set(self.recording.all(Unread))
        lacks_validation = not is_exiting and self._awaits_a_trainers_validation(unread)
        epochs = self._rehearse(to_continue, unread[:MOST_UNREAD_LOADERS], lacks_validation)
        unread += [loader for loader in self.recording.all(Unread) if loader not in known]
        plans = {plan.instance: plan for plan in self.recording.all(NextEpochPlan)}
        for loader in self.loaders:
            instance = loader.settings.instance
            loader.rereads = [read for read in self.recording.all(SampleRead) if read.instance == instance]
            if instance in plans and instance in epochs and loader.role == TRAINING:
                loader.next_epoch = epochs[instance]
                loader.next_epoch_plan = plans[instance]
        return [self._result_of(loader, epochs.get(loader.instance)) for loader in unread]

    def _unread_loaders(self) -> list[Unread]:
        instances = {epoch.start.instance for loader in self.loaders for epoch in loader.epochs}
        known = len(self.recording.all(Unread))
        self.script.ask({self.pid: {"do": TELL_UNREAD, "read": list(instances)}}, GRACE_S)
        self.recording.read()
        return sorted(self.recording.all(Unread)[known:])

    def _awaits_a_trainers_validation(self, unread: list[Unread]) -> bool:
        has_validation = any(loader.role == VALIDATION for loader in self.loaders)
        has_trainer = any(TRAINERS.intersection(loader.settings.libraries) for loader in self.loaders)
        return has_trainer and not has_validation and not any(loader.is_for_validation for loader in unread)

    def _training_instances(self) -> list[int]:
        return [loader.settings.instance for loader in self.loaders if loader.role == TRAINING]

    def _to_survey(self, unread: list[Unread]) -> list[int]:
        """Returns the instances of the validation loaders, and of the training loaders to hold them against."""
        instances = [loader.instance for loader in unread if loader.is_for_validation]
        if instances:
            instances += self._training_instances()
        for pair in pairs_in(self.loaders):
            instances += [pair.training.instance, pair.validation.instance]
        return list(dict.fromkeys(instances))

    def _rehearse(self, to_continue: list[Loader], unread: list[Unread], lacks_validation: bool) -> dict[int, Epoch]:
        """Returns the epochs that were read, by their loader's instance."""
        slow_samples = [(loader.settings.instance, slow_code.indices_to_reread(loader)) for loader in self.loaders]
        slow_samples = [(instance, indices) for instance, indices in slow_samples if indices]
        task_count = len(slow_samples) + len(to_continue) + len(unread) + int(lacks_validation)
        with_nan = [loader.settings.instance for loader in self.loaders if _has_values_that_are_not_finite(loader)]
        task_count += len(with_nan)
        surveyed = self._to_survey(unread)
        if not task_count and not surveyed:
            return {}
        if to_continue or unread:
            say("reading a few batches of the loaders and epochs that the script has not reached")
        slowest_start_s = max(loader.first_wait_s for loader in self.loaders)
        timeout_s = GRACE_S + 3 * SURVEY_S * len(surveyed) + task_count * (READING_S + 5 * slowest_start_s)
        request = {
            "do": REHEARSE,
            "slow_samples": slow_samples,
            "next_epochs": [loader.settings.instance for loader in to_continue],
            "unread": [loader.instance for loader in unread],
            "with_nan": with_nan,
            "surveyed": surveyed,
            "lacks_validation": lacks_validation,
            "training": self._training_instances(),
            "timeout_s": timeout_s,
        }
        self.script.ask({self.pid: request}, timeout_s + FILE_WAIT_S)
        self.recording.read()
        return {epoch.start.instance: epoch for epoch in self.recording.epochs(trial=REHEARSAL)}

    def _result_of(self, unread: Unread, epoch: Epoch | None) -> UnreadLoader:
        errors = [event.error for event in self.recording.all(RehearsalFailed) if event.instance == unread.instance]
        if errors:
            return _not_read(unread, f"reading it failed with {errors[-1]}")
        if not epoch:
            return _not_read(unread, "it gave no batch in the time")
        epoch.role = _role_of(unread)
        rehearsed = Loader(epoch.role, {epoch.start.rank: [epoch]}, is_rehearsed=True)
        return UnreadLoader(build_unread_profile(unread, rehearsed), rehearsed)


def _not_read(unread: Unread, reason: str) -> UnreadLoader:
    return UnreadLoader(profile_without_batches(unread, _role_of(unread), reason))


def _role_of(loader: Unread) -> str:
    return VALIDATION if loader.is_for_validation else UNKNOWN


def _has_values_that_are_not_finite(loader: Loader) -> bool:
    return any(field.not_finite for field in loader.fields)


def _needs_a_next_epoch(loader: Loader) -> bool:
    return loader.role == TRAINING and not loader.is_function and not repeated_order.pairs_of_epochs(loader)
