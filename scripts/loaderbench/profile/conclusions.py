"""Working out each loader's profile, and trying changes to it while the script's processes are paused."""

from dataclasses import replace
from typing import NamedTuple

from loaderbench.profile.agent.protocol import TELL_LENGTHS
from loaderbench.profile.agent.tuning.trial_messages import Setting
from loaderbench.profile.analysis import field_summaries
from loaderbench.profile.analysis.loader_profile import add_outcomes, build_profile, profile_without_batches
from loaderbench.profile.analysis.loaders import UNKNOWN, Epoch, Loader
from loaderbench.profile.analysis.loop_timing import LoopTiming, time_loop
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.analysis.time_shares import time_share
from loaderbench.profile.checks.all_checks import run_checks
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.delivery import worker_duplicates
from loaderbench.profile.checks.machine import shared_memory
from loaderbench.profile.failures import noting_failure
from loaderbench.profile.looking_ahead import LookAhead, UnreadLoader
from loaderbench.profile.output.text import say
from loaderbench.profile.supervision.script import GRACE_S, Script
from loaderbench.profile.tuning.emulation import Emulation, ProcessLost, TrialFailed
from loaderbench.profile.tuning.search import Search
from loaderbench.profile.types import LoaderProfile
from loaderbench.report.phrases import format_duration

SHORTEST_TUNING_S = 30
MOST_TUNED_LOADERS = 3
SCRIPT_HAD_ENDED = "the script had ended"
SINGLE_WORKER = Setting(workers=1, persistent=False, prefetch=2, pinned=False)


class ToTune(NamedTuple):
    loader: Loader
    timing: LoopTiming
    profile: LoaderProfile


class Conclusions:
    """The loaders' profiles so far. A command may run several scripts, and each adds its loaders as it ends."""

    def __init__(self, script: Script, recording: Recording, budget_s: float) -> None:
        self.script = script
        self.recording = recording
        self.tuning_s = max(budget_s, SHORTEST_TUNING_S)
        self.loaders: list[Loader] = []
        self.profiles: list[LoaderProfile] = []  # in the same order
        self.unread: list[UnreadLoader] = []  # the loaders from which the script got no batch
        self.notes: list[str] = []
        self._tuned_count = 0

    def add_new_loaders(self, until: float, why_not_tuned: str | None = None) -> None:
        """Profiles the loaders that have no profile yet, and tries changes unless there is a reason not to."""
        answers = self.script.answers()
        paused = answers.keys()
        is_exiting = any(answer.get("is_exiting") for answer in answers.values())
        if paused:
            self.script.ask({pid: {"do": TELL_LENGTHS} for pid in paused}, GRACE_S)
        self.recording.read()
        known = {_identity(loader) for loader in self.loaders}
        all_loaders = self.recording.loaders(until)
        new_loaders = [loader for loader in all_loaders if _identity(loader) not in known]
        unread: list[UnreadLoader] = []
        can_look = bool(new_loaders) and new_loaders[0].epochs[0].pid in paused
        reads_data = can_look and why_not_tuned is None
        if can_look:
            with noting_failure(self.notes, "Reading what the script has not reached"):
                unread = LookAhead(self.script, self.recording, new_loaders).run(reads_data, is_exiting)
        rehearsed = [loader.rehearsed for loader in unread if loader.rehearsed]
        context = Context(self.recording, new_loaders + rehearsed, reads_data)
        for unread_loader in unread:
            if unread_loader.rehearsed:
                self._look_at_data(unread_loader.profile, unread_loader.rehearsed, context)
        self.unread += unread
        to_tune = []
        for loader in new_loaders:
            obstacle = why_not_tuned
            if not obstacle and not all(epochs[0].pid in paused for epochs in loader.ranks.values()):
                obstacle = SCRIPT_HAD_ENDED
            if loader.is_function:
                obstacle = "the script has no DataLoader"
            timing = time_loop(loader, all_loaders)
            single_worker_epoch = self._read_with_single_worker(loader, timing) if timing and not obstacle else None
            profile = build_profile(loader, timing, time_share(loader, all_loaders))
            self._look_at_data(profile, loader, replace(context, single_worker_epoch=single_worker_epoch))
            self.loaders.append(loader)
            self.profiles.append(profile)

            if not (timing and profile.is_bottleneck and profile.stages):
                continue
            if obstacle:
                profile.not_tried = obstacle
            elif self._tuned_count == MOST_TUNED_LOADERS:
                profile.not_tried = f"changes are tried on at most {MOST_TUNED_LOADERS} loaders"
            else:
                self._tuned_count += 1
                profile.not_tried = "the trials were cut short"  # the search clears this when it has finished
                to_tune.append(ToTune(loader, timing, profile))
        with noting_failure(self.notes, "Trying changes"):
            self._tune(to_tune)

    def add_failed_starts(self) -> None:
        """Adds the loaders whose first batch the script was waiting for when it failed."""
        failed = self.recording.failed_starts()
        known = {loader.settings.site for loader in self.loaders}
        for start, workers in failed:
            if start.site not in known:
                known.add(start.site)
                profile = profile_without_batches(start, UNKNOWN, "the script failed before its first batch")
                ranks = sum(other.site == start.site for other, _ in failed)
                add_outcomes(profile, [shared_memory.check_start(start, workers, ranks)])
                self.unread.append(UnreadLoader(profile))

    def _look_at_data(self, profile: LoaderProfile, loader: Loader, context: Context) -> None:
        """Adds the batches' fields and the checks' outcomes to the loader's profile."""
        with noting_failure(self.notes, f"Describing the batches of the loader at {profile.line}"):
            profile.fields = field_summaries.summarise(loader.fields)
        with noting_failure(self.notes, f"Checking the loader at {profile.line}"):
            add_outcomes(profile, run_checks(loader, context))

    def _tune(self, to_tune: list[ToTune]) -> None:
        try:
            for loader, timing, profile in to_tune:
                seconds = self.tuning_s / len(to_tune)
                say(f"trying changes to the loader at {profile.line}, for about {format_duration(seconds)}")
                Search(Emulation(self.script, loader, timing), self.recording, profile, seconds).run()
        except ProcessLost:
            self.notes.append("A process of the script hung or died while changes were tried.")

    def _read_with_single_worker(self, loader: Loader, timing: LoopTiming) -> Epoch | None:
        """Reads an extra epoch with one worker, if that is needed to tell whether the workers repeat samples."""
        if not worker_duplicates.needs_single_worker_epoch(loader):
            return None
        try:
            trial = Emulation(self.script, loader, timing).read_one_epoch(SINGLE_WORKER, SHORTEST_TUNING_S)
        except (TrialFailed, ProcessLost):
            return None
        self.recording.read()
        return next((epoch for epoch in self.recording.epochs(trial) if epoch.pid == loader.epochs[0].pid), None)


def _identity(loader: Loader) -> tuple[int, int]:
    """Returns what identifies a loader across readings of the recording: its first epoch."""
    first = loader.epochs[0]
    return first.pid, first.start.number
