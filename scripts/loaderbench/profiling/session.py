"""One profile, from the script's start to its stop: watch, hold it still, try changes, and let it go."""

import math
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from loaderbench.hardware import usable_cores
from loaderbench.profiling.agent.events import Batch, Built, Torch, Trouble
from loaderbench.profiling.agent.mail import GO_ON, OVER, PYTHON, STOP, TELL_LENGTHS
from loaderbench.profiling.checks import duplicates
from loaderbench.profiling.checks.base import shown
from loaderbench.profiling.emulation import Emulation, Failed, Lost, Setting
from loaderbench.profiling.fixes import Search
from loaderbench.profiling.judging import judge
from loaderbench.profiling.pace import Pace, pace_of
from loaderbench.profiling.recording import TRAINING, Epoch, Loader, Recording
from loaderbench.profiling.script import GRACE_S, Script, wait_until
from loaderbench.profiling.types import BOTTLENECK, Ending, LoaderProfile, Profile
from loaderbench.report.phrases import format_duration

LOOK_S = 0.25
FEWEST_TRYING_S, MOST_TRIED = 30, 3
SHORTEST_HOLD_S = 10  # for every rank to reach its next batch


@dataclass(frozen=True)
class Options:
    budget_s: float
    wait_s: float  # for the first batch
    tries_changes: bool


def say(text: str) -> None:
    print(f"loaderbench: {text}", file=sys.stderr, flush=True)


class Session:
    def __init__(self, command: list[str], folder: Path, options: Options) -> None:
        self.script, self.recording, self.options = Script(command, folder), Recording(folder), options
        self.name = next((Path(word).name for word in command if _is_script(word)), Path(command[0]).name)
        self.began, self.until = math.inf, math.inf
        self.loaders: list[Loader] = []
        self.profiles: list[LoaderProfile] = []
        self.notes: list[str] = []

    def run(self) -> Profile:
        ending = Ending.INTERRUPTED
        try:
            ending = self._watch()
        except KeyboardInterrupt:
            self.until = min(self.until, time.monotonic())
            self.script.stop(gently=bool(self.script.readers()))
        except BaseException:
            self.script.stop(gently=False)
            raise
        if not self.profiles:
            self._judge("the script had ended" if ending != Ending.INTERRUPTED else "the profile was interrupted")
        batches = [batch.got for loader in self.loaders for epoch in loader.everywhere() for batch in epoch.batches]
        troubles = sorted({each.what for each in self.recording.all(Trouble)})
        self.notes += [f"A part of the watch failed, so figures may be missing: {', '.join(troubles)}."] * bool(
            troubles
        )
        status = {Ending.STOPPED: 0, Ending.INTERRUPTED: 130, Ending.GAVE_UP: 1}.get(ending, self.script.status)
        return Profile(
            script=self.name,
            ending=ending,
            exit_status=status or int(not self.profiles),
            watched_s=max(batches) - min(batches) if batches else 0.0,
            cores=usable_cores(),
            loaders=self.profiles,
            notes=self.notes if self.profiles else [*self._looked_for(ending), *self.notes],
        )

    def _watch(self) -> Ending:
        script, started = self.script, time.monotonic()
        while script.status is None:
            if self.began == math.inf and (first := script.first_batch()):
                self.began = first
                say(f"watching for {format_duration(self.options.budget_s)}")
            if self.began == math.inf and time.monotonic() > started + self.options.wait_s:
                say(f"no batch came in {format_duration(self.options.wait_s)}; stopping the script")
                script.stop(gently=False)
                return Ending.GAVE_UP
            if time.monotonic() > self.began + self.options.budget_s:
                if ending := self._end_the_watch():
                    return ending
            elif script.answers():
                self._see_off()
            time.sleep(LOOK_S)
        return Ending.FAILED if script.status else Ending.FINISHED

    def _see_off(self) -> None:
        """A process that is about to exit stands by, as its Dataset is needed to try changes."""
        script = self.script
        if not self.profiles and wait_until(self._all_stand_by, SHORTEST_HOLD_S) and script.readers():
            self._conclude()
        for pid in script.answers():
            script.tell(pid, {"do": GO_ON})

    def _end_the_watch(self) -> Ending | None:
        """None if the script has ended by itself meanwhile."""
        script, self.until = self.script, time.monotonic()
        if self.profiles and not script.readers():  # it was judged at its exit; what follows is the command's own
            script.process.wait()
            return None
        (script.folder / OVER).touch()
        is_held = self._hold()
        if script.status is not None:
            return None
        if is_held and not self.profiles:
            self._conclude()
        if is_held and all(answer.get("is_exiting") for answer in self._standing.values()):
            for pid in script.answers():
                script.tell(pid, {"do": STOP})
            script.process.wait()
            return None
        say("the budget is used up; stopping the script")
        if not script.stop(gently=is_held):
            how = f"had not stopped after {GRACE_S} s" if is_held else "asked for no further batch"
            self.notes.append(f"The script {how}, so it was ended with a signal.")
        if not self.profiles:
            self._judge("the script asked for no further batch")
        return Ending.STOPPED

    def _all_stand_by(self) -> bool:
        self._standing = self.script.answers()
        return self.script.readers() <= self._standing.keys()

    def _hold(self) -> bool:
        """Until every rank stands at its next batch. If one is in a step already, the others take that step too."""
        self.recording.read()
        times = [[batch.got for batch in own] for own in self.recording.events[Batch].values()]
        gaps = [later - earlier for own in times for earlier, later in pairwise(own)] or [self.options.budget_s]
        usual, until = fmean(gaps), time.monotonic() + SHORTEST_HOLD_S + 3 * max(gaps)
        while not wait_until(self._all_stand_by, 0.3 + 3 * usual):
            if time.monotonic() > until:
                return False
            for pid, answer in self._standing.items():
                if not answer.get("is_exiting"):
                    self.script.tell(pid, {"do": GO_ON})
        return bool(self._standing)

    def _conclude(self) -> None:
        """While the script stands by."""
        script = self.script
        script.ask({pid: {"do": TELL_LENGTHS} for pid in script.readers()}, GRACE_S)
        try:
            paces = self._judge("" if self.options.tries_changes else "--watch-only was given", may_read=True)
            chosen = [each for each in zip(self.loaders, paces, self.profiles, strict=True) if self._is_to_try(*each)]
            for _, _, profile in chosen[MOST_TRIED:]:
                profile.not_tried = f"changes are tried on at most {MOST_TRIED} loaders"
            seconds = max(self.options.budget_s, FEWEST_TRYING_S) / max(len(chosen[:MOST_TRIED]), 1)
            for loader, pace, profile in chosen[:MOST_TRIED]:
                assert pace
                say(f"trying changes to the loader at {profile.line}, for about {format_duration(seconds)}")
                Search(Emulation(script, loader, pace), self.recording, profile, seconds).run()
        except Lost:
            self.notes.append("A process of the script hung or died while changes were tried.")

    def _is_to_try(self, loader: Loader, pace: Pace | None, profile: LoaderProfile) -> bool:
        if not (pace and profile.is_bottleneck and profile.stages) or profile.not_tried:
            return False
        waited_s = pace.waiting * profile.seconds
        if loader.role != TRAINING and waited_s < BOTTLENECK * (min(self.until, time.monotonic()) - self.began):
            profile.not_tried = f"this waiting is less than {BOTTLENECK:.0%} of the script's time"
        elif not {epochs[0].pid for epochs in loader.ranks.values()} <= self.script.readers():
            profile.not_tried = "the script had ended"
        return not profile.not_tried

    def _judge(self, why_not_tried: str, may_read: bool = False) -> list[Pace | None]:
        self.recording.read()
        self.loaders = self.recording.loaders(self.until)
        paces = [pace_of(loader, self.loaders) for loader in self.loaders]
        may_read &= self.options.tries_changes
        self.profiles = [
            judge(loader, pace, self._with_one_worker(loader, pace) if may_read and pace else None)
            for loader, pace in zip(self.loaders, paces, strict=True)
        ]
        for profile in self.profiles:
            profile.not_tried = why_not_tried * bool(profile.is_bottleneck)
        return paces

    def _with_one_worker(self, loader: Loader, pace: Pace) -> Epoch | None:
        if not duplicates.wants_one_worker(loader):
            return None
        try:
            number = Emulation(self.script, loader, pace).read_through(Setting(1, False, 2, False), FEWEST_TRYING_S)
        except Failed:
            return None
        self.recording.read()
        return next((each for each in self.recording.epochs(number) if each.pid == loader.epochs[0].pid), None)

    def _looked_for(self, ending: Ending) -> list[str]:
        sought = (
            "It looks for batches taken from a `torch.utils.data.DataLoader`, or a subclass of it, in the command's "
        )
        notes = [sought + "Python processes and their children on this machine."]
        if sites := sorted({shown(each.site) for each in self.recording.all(Built)}):
            notes.append(f"One was built at {' and '.join(sites)}, but gave no batch.")
        elif self.recording.all(Torch):
            notes.append(
                "The script imported torch, but built none. DALI, FFCV and `tf.data` have loaders of their own."
            )
        elif (self.script.folder / PYTHON).exists():
            notes.append("Python started, but did not import torch.")
        else:
            causes = "`python -I` or `-E`, a container, or a command that sets PYTHONPATH without keeping the old value"
            notes.append(f"No Python loaded the watcher, which comes through PYTHONPATH. That happens with {causes}.")
        return notes + ["If the script takes longer to get going, raise --wait."] * (ending == Ending.GAVE_UP)


def _is_script(word: str) -> bool:
    """Other words of the command may be secrets, so they are never shown."""
    return word.endswith((".py", ".sh")) and "=" not in word and Path(word).is_file()
