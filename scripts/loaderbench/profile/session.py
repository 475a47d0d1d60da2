"""One profile, from the script's start to its stop: watch it, hold it still, and let it go."""

import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from loaderbench.host.hardware import usable_cores
from loaderbench.interrupts import Terminated, only_ctrl_c
from loaderbench.profile.agent.events import Batch, Built, Torch, Trouble
from loaderbench.profile.agent.mail import GO_ON, OVER, PYTHON
from loaderbench.profile.agent.open_files import OpenFile
from loaderbench.profile.agent.writers import Writers, shown_path
from loaderbench.profile.checks.base import shown
from loaderbench.profile.conclusions import Conclusions
from loaderbench.profile.recording import Recording
from loaderbench.profile.script import GRACE_S, Script, wait_until
from loaderbench.profile.stopping import Stop
from loaderbench.profile.types import Ending, Profile
from loaderbench.profile.wording import say
from loaderbench.report.phrases import format_duration

LOOK_S = 0.5
FIRST_LOOKS = 4  # after a process's first batch; files that are open then may stay open for the whole training
FEWEST_BATCHES = 8  # with fewer, the script is still getting going
SOUGHT = (
    "It looks for batches taken from a `torch.utils.data.DataLoader`, or a subclass of it, in the command's Python "
    "processes and their children on this machine."
)


@dataclass(frozen=True)
class Options:
    budget_s: float
    wait_s: float  # for the first batches
    tries_changes: bool


class Session:
    def __init__(self, command: list[str], folder: Path, options: Options) -> None:
        self.script, self.recording = Script(command, folder, options.tries_changes), Recording(folder)
        self.options, self.conclusions = options, Conclusions(self.script, self.recording, options.budget_s)
        self.name = next((Path(word).name for word in command if _is_script(word)), Path(command[0]).name)
        self.until, self.notes = math.inf, self.conclusions.notes
        self._stop: Stop | None = None
        self._awaited: list[OpenFile] = []  # when Ctrl-C came

    def run(self) -> Profile:
        ending = Ending.INTERRUPTED
        try:
            ending = self._watch()
        except KeyboardInterrupt:
            self.until = min(self.until, time.monotonic())
            with suppress(KeyboardInterrupt):  # a second one
                self._stop_script(GRACE_S)
        except BaseException:
            self._stop_script(patience_s=0)
            raise
        self._note_cut_off_files()
        why = {Ending.INTERRUPTED: "it was interrupted", Ending.STOPPED: "the script asked for no further batch"}
        self.conclusions.draw(self.until, why.get(ending, "the script had ended"))
        loaders = self.conclusions.loaders
        times = [batch.got for loader in loaders for epoch in loader.everywhere() for batch in epoch.batches]
        if troubles := sorted({each.what for each in self.recording.all(Trouble)}):
            self.notes.append(f"A part of the watch failed, so figures may be missing: {', '.join(troubles)}.")
        status = {Ending.STOPPED: 0, Ending.INTERRUPTED: 130, Ending.GAVE_UP: 1}.get(ending, self.script.status)
        return Profile(
            script=self.name,
            ending=ending,
            exit_status=status or int(not loaders),
            watched_s=max(times) - min(times) if times else 0.0,
            cores=usable_cores(),
            loaders=self.conclusions.profiles,
            notes=self.notes if loaders else [SOUGHT, *self._why_none(ending), *self.notes],
        )

    def _stop_script(self, patience_s: float) -> Stop:
        """Ends the command, unless that has been done. Only Ctrl-C cuts the wait for its files short."""
        with only_ctrl_c() as other_signals:
            if self._stop is None:
                self._stop = Stop(self.script)
                if self._awaited:
                    self._stop.at_once()
                else:
                    self._stop.run(patience_s)
        if other_signals:
            raise Terminated
        return self._stop

    def _note_cut_off_files(self) -> None:
        files = [file.path for file in self._awaited] + self.script.cut_off()
        if self._stop:
            files += self._stop.cut_off
        if names := ", ".join(sorted(set(map(shown_path, files)))):
            self.notes.append(f"These files were still being written at the stop, and may be incomplete: {names}.")

    def _watch(self) -> Ending:
        """The budget runs while some process of the command is one that takes batches."""
        script, options = self.script, self.options
        patience, left_s, has_begun = time.monotonic() + options.wait_s, options.budget_s, False
        looks_at = Counter[int]()
        while script.status is None:
            looked = time.monotonic()
            time.sleep(LOOK_S)
            looks_at.update(readers := script.readers())
            if any(looks_at[pid] <= FIRST_LOOKS for pid in readers):
                script.note_standing_files()
            if not has_begun and (has_begun := script.has_had_readers()):
                say(f"watching for {format_duration(options.budget_s)}")
                patience = looked + options.wait_s
            if not has_begun and looked > patience:
                say(f"no batch came in {format_duration(options.wait_s)}; stopping the script")
                self._stop_script(patience_s=0)
                return Ending.GAVE_UP
            left_s -= (time.monotonic() - looked) * bool(script.readers())
            if script.answers():
                self._see_off()
            elif left_s < 0 and script.readers():
                self.recording.read()
                if len(self.recording.all(Batch)) < FEWEST_BATCHES and looked < patience:
                    left_s = options.budget_s
                elif self._end_the_watch():
                    return Ending.STOPPED
        return Ending.FAILED if script.status else Ending.FINISHED

    def _conclude(self) -> None:
        self.conclusions.draw(self.until, "--watch-only was given" * (not self.options.tries_changes))

    def _see_off(self) -> None:
        """A process that is about to exit stands by, as its Dataset is needed to try changes."""
        if wait_until(self.script.all_stand_by, GRACE_S / 3):
            self._conclude()
        for pid in self.script.answers():
            self.script.tell(pid, {"do": GO_ON})

    def _end_the_watch(self) -> bool:
        """False if the script has come to its own end meanwhile."""
        script, until = self.script, time.monotonic()
        (script.folder / OVER).touch()
        is_held = self._hold()
        if script.status is not None or (is_held and all(each["is_exiting"] for each in script.answers().values())):
            (script.folder / OVER).unlink()  # or the command's next script would wait for ever before its first batch
            return False
        self.until = until
        if is_held:
            self._conclude()
        say("the budget is used up; stopping the script")
        if self._stop_script(GRACE_S if is_held else 0).needed_a_signal:
            how = f"had not stopped after {GRACE_S} s" if is_held else "asked for no further batch"
            self.notes.append(f"The script {how}, so it was ended with a signal.")
        return True

    def _hold(self) -> bool:
        """Until every rank stands at its next batch. If one is in a step already, the others take that step too."""
        times = [[batch.got for batch in own] for own in self.recording.events[Batch].values()]
        gaps = [later - earlier for own in times for earlier, later in pairwise(own)] or [0.0]
        step_s = 0.3 + 3 * fmean(gaps)
        patience_s = GRACE_S + 3 * max(gaps)
        if self._wait_for_next_batch(step_s, patience_s):
            return True
        return self._wait_for_a_save() and self._wait_for_next_batch(step_s, patience_s)

    def _wait_for_a_save(self) -> bool:
        """Waits while a process that has not come to its next batch writes a file. False if none does."""
        script = self.script
        writers = Writers(str(script.folder), say)

        def on_their_way() -> set[int]:
            return script.readers() - script.answers().keys()

        if not writers.look(on_their_way()):
            return False
        try:
            writers.wait(on_their_way)
        except Terminated:
            raise
        except KeyboardInterrupt:
            self._awaited = writers.awaited
            raise
        return True

    def _wait_for_next_batch(self, step_s: float, patience_s: float) -> bool:
        until = time.monotonic() + patience_s
        while not wait_until(self.script.all_stand_by, step_s):
            if time.monotonic() > until:
                return False
            for pid, answer in self.script.answers().items():
                if not answer["is_exiting"]:
                    self.script.tell(pid, {"do": GO_ON})
        return True

    def _why_none(self, ending: Ending) -> list[str]:
        if sites := sorted({shown(each.site) for each in self.recording.all(Built)}):
            seen = f"One was built at {' and '.join(sites)}, but gave no batch."
        elif self.recording.all(Torch):
            seen = "The script imported torch, but built none. DALI, FFCV and `tf.data` have loaders of their own."
        elif (self.script.folder / PYTHON).exists():
            seen = "Python started, but did not import torch."
        else:
            causes = "`python -I` or `-E`, a container, or a command that sets PYTHONPATH without keeping the old value"
            seen = f"No Python loaded the watcher, which comes through PYTHONPATH. That happens with {causes}."
        return [seen, *["If the script takes longer to get going, raise --wait."] * (ending == Ending.GAVE_UP)]


def _is_script(word: str) -> bool:
    """Other words of the command may be secrets, so they are never shown."""
    return word.endswith((".py", ".sh")) and "=" not in word and Path(word).is_file()
