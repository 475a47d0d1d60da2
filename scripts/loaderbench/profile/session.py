"""One profile, from the script's start to its stop: watch it, pause it, draw the conclusions, and end it.

The *watch* is the time in which the script runs unchanged and is recorded, and the *budget* limits it. A *reader* is
one of the command's processes that has taken a batch.
"""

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
from loaderbench.profile.agent.events.loader_events import (
    AgentError,
    Batch,
    BatchFunctionFound,
    LoaderBuilt,
    TorchImported,
)
from loaderbench.profile.agent.protocol import BATCH_FUNCTION, GO_ON, PYTHON_STARTED, WATCH_OVER
from loaderbench.profile.agent.stopping.file_writers import FileWriters, shown_path
from loaderbench.profile.agent.stopping.open_files import OpenFile
from loaderbench.profile.analysis.crash_notes import crash_notes
from loaderbench.profile.analysis.loaders import batches_of
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.conclusions import SCRIPT_HAD_ENDED, Conclusions
from loaderbench.profile.failures import notes_on_failed_checks, noting_failure
from loaderbench.profile.output.text import say
from loaderbench.profile.supervision.script import GRACE_S, Launch, Script, wait_until
from loaderbench.profile.supervision.stopping import Stop
from loaderbench.profile.types import Ending, Profile
from loaderbench.report.phrases import format_duration

POLL_S = 0.5
# For this many polls after a reader appears, other processes' open files are noted as likely to stay open for the whole
# training.
EARLY_POLLS = 4
FEWEST_BATCHES = 8  # with fewer, the script is still getting going
SHORTEST_STEP_WAIT_S = 0.3  # for the other ranks to pause too
EXIT_STATUSES = {Ending.STOPPED: 0, Ending.INTERRUPTED: 130, Ending.GAVE_UP: 1}  # otherwise it is the script's own
WHY_NOT_TUNED = {Ending.INTERRUPTED: "it was interrupted", Ending.STOPPED: "the script asked for no further batch"}
WHAT_IS_WATCHED = (
    "It looks for batches taken from a `torch.utils.data.DataLoader`, or a subclass of it, in the command's Python "
    "processes and their children on this machine."
)


@dataclass(frozen=True)
class Options:
    budget_s: float
    wait_s: float  # for the first batches
    tries_changes: bool
    batch_function: str | None = None  # makes the batches of a script that has no DataLoader
    launch: Launch | None = None


class Session:
    def __init__(self, command: list[str], folder: Path, options: Options) -> None:
        """Starts the command. `folder` is a temporary one, for the agent and its files."""
        self.options = options
        if options.batch_function:
            (folder / BATCH_FUNCTION).write_text(options.batch_function, "utf-8")
        self.script = Script(command, folder, keeps_datasets=options.tries_changes, launch=options.launch)
        self.recording = Recording(folder)
        self.conclusions = Conclusions(self.script, self.recording, options.budget_s)
        self.name = _script_name(command)
        self.notes = self.conclusions.notes
        self.watched_until = math.inf
        self._stop: Stop | None = None
        self._interrupted_files: list[OpenFile] = []  # that were being waited for when Ctrl-C came

    def run(self) -> Profile:
        """Watches the command until it has ended or been stopped, and returns its profile."""
        ending = Ending.INTERRUPTED
        try:
            ending = self._watch()
        except KeyboardInterrupt:
            self.watched_until = min(self.watched_until, time.monotonic())
            with suppress(KeyboardInterrupt):  # a second Ctrl-C
                self._stop_script(GRACE_S)
        except BaseException:
            self._stop_script(patience_s=0)
            raise
        self._note_cut_off_files()
        self.conclusions.add_new_loaders(self.watched_until, WHY_NOT_TUNED.get(ending, SCRIPT_HAD_ENDED))
        if ending == Ending.FAILED:
            with noting_failure(self.notes, "Explaining the script's failure"):
                self._explain_failure()
        return self._profile(ending)

    def _explain_failure(self) -> None:
        self.conclusions.add_failed_starts()
        self.notes[:0] = crash_notes(self.recording, self.conclusions.loaders)
        for profile in self.conclusions.profiles:  # with a longer budget, the script would fail all the same
            profile.notes = [note for note in profile.notes if "--budget" not in note]

    def _profile(self, ending: Ending) -> Profile:
        errors = sorted({error.description for error in self.recording.all(AgentError)})
        if errors:
            self.notes.append(f"A part of the watch failed, so figures may be missing: {', '.join(errors)}.")
        loaders = self.conclusions.profiles + [loader.profile for loader in self.conclusions.unread]
        notes = self.notes + notes_on_failed_checks(loaders)
        status = EXIT_STATUSES.get(ending, self.script.status) or 0
        if self.options.batch_function and self.conclusions.loaders and not self.recording.all(BatchFunctionFound):
            notes.append(f"No function `{self.options.batch_function}` was found.")
        if not self.conclusions.loaders and not self.conclusions.unread:
            notes = [*self._explain_no_loader(ending), *notes]
            status = status or 1
        times = []
        for loader in self.conclusions.loaders:
            times += [batch.got for batch in batches_of(loader.epochs_of_all_ranks())]
        return Profile(
            script=self.name,
            ending=ending,
            exit_status=status,
            watched_s=max(times) - min(times) if times else 0.0,
            cores=usable_cores(),
            loaders=loaders,
            notes=notes,
        )

    def _watch(self) -> Ending:
        """Polls the command. The budget runs only while one of its processes is a reader."""
        script = self.script
        options = self.options
        deadline = time.monotonic() + options.wait_s  # for the first batch, and then for the first few
        budget_left_s = options.budget_s
        has_begun = False
        polls_by_reader: Counter[int] = Counter()
        while script.status is None:
            poll_began = time.monotonic()
            time.sleep(POLL_S)
            readers = script.readers()
            polls_by_reader.update(readers)
            if any(polls_by_reader[pid] <= EARLY_POLLS for pid in readers):
                script.note_standing_files()
            if not has_begun and script.has_had_readers():
                has_begun = True
                say(f"watching for {format_duration(options.budget_s)}")
                deadline = poll_began + options.wait_s
            if not has_begun and poll_began > deadline:
                say(f"no batch came in {format_duration(options.wait_s)}; stopping the script")
                self._stop_script(patience_s=0)
                return Ending.GAVE_UP
            if script.readers():
                budget_left_s -= time.monotonic() - poll_began
            if script.answers():
                self._serve_exiting_readers()
            elif budget_left_s < 0 and script.readers():
                self.recording.read()
                if len(self.recording.all(Batch)) < FEWEST_BATCHES and poll_began < deadline:
                    budget_left_s = options.budget_s
                elif self._end_the_watch():
                    return Ending.STOPPED
        return Ending.FAILED if script.status else Ending.FINISHED

    def _conclude(self) -> None:
        why_not_tuned = None if self.options.tries_changes else "--watch-only was given"
        self.conclusions.add_new_loaders(self.watched_until, why_not_tuned)

    def _serve_exiting_readers(self) -> None:
        """Tries changes in the readers that have paused on their way out, and then lets them exit."""
        if wait_until(self.script.are_all_paused, GRACE_S / 3):
            self._conclude()
        for pid in self.script.answers():
            self.script.tell(pid, {"do": GO_ON})

    def _end_the_watch(self) -> bool:
        """Pauses the script, tries changes, and stops it. Returns False if it has come to its own end meanwhile."""
        script = self.script
        ended_at = time.monotonic()
        (script.folder / WATCH_OVER).touch()
        is_paused = self._wait_for_pause()
        is_exiting = is_paused and all(answer["is_exiting"] for answer in script.answers().values())
        if is_exiting or script.status is not None:
            (script.folder / WATCH_OVER).unlink()  # or the command's next script would pause for ever
            return False
        self.watched_until = ended_at
        if is_paused:
            self._conclude()
        say("the budget is used up; stopping the script")
        stop = self._stop_script(patience_s=GRACE_S if is_paused else 0)
        if stop.needed_a_signal:
            reason = f"had not stopped after {GRACE_S} s" if is_paused else "asked for no further batch"
            self.notes.append(f"The script {reason}, so it was ended with a signal.")
        return True

    def _wait_for_pause(self) -> bool:
        """Waits until every rank has paused at its next batch, and returns whether that happened in time."""
        gaps = []
        for batches in self.recording.events[Batch].values():
            gaps += [later.got - earlier.got for earlier, later in pairwise(batches)]
        gaps = gaps or [0.0]
        step_s = SHORTEST_STEP_WAIT_S + 3 * fmean(gaps)
        patience_s = GRACE_S + 3 * max(gaps)
        if self._wait_for_next_batch(step_s, patience_s):
            return True
        return self._wait_for_a_save() and self._wait_for_next_batch(step_s, patience_s)

    def _wait_for_next_batch(self, step_s: float, patience_s: float) -> bool:
        """Waits for all ranks to pause, and returns whether they did within `patience_s`.

        A rank may be stuck in a step that needs the others. So every `step_s`, the paused ranks are told to go on.
        """
        until = time.monotonic() + patience_s
        while not wait_until(self.script.are_all_paused, step_s):
            if time.monotonic() > until:
                return False
            for pid, answer in self.script.answers().items():
                if not answer["is_exiting"]:
                    self.script.tell(pid, {"do": GO_ON})
        return True

    def _wait_for_a_save(self) -> bool:
        """Waits while a reader that has not paused writes a file. Returns False if none does."""
        writers = FileWriters(str(self.script.folder), say)

        def running_readers() -> set[int]:
            return self.script.readers() - self.script.answers().keys()

        if not writers.look(running_readers()):
            return False
        try:
            writers.wait(running_readers)
        except Terminated:  # a kind of KeyboardInterrupt, which must not cut the wait for files short
            raise
        except KeyboardInterrupt:
            self._interrupted_files = writers.awaited
            raise
        return True

    def _stop_script(self, patience_s: float) -> Stop:
        """Ends the command, unless that has been done. Only Ctrl-C cuts the wait for its files short."""
        with only_ctrl_c() as other_signals:
            if self._stop is None:
                self._stop = Stop(self.script)
                if self._interrupted_files:
                    self._stop.kill_everything()
                else:
                    self._stop.run(patience_s)
        if other_signals:
            raise Terminated
        return self._stop

    def _note_cut_off_files(self) -> None:
        files = [file.path for file in self._interrupted_files] + self.script.cut_off_files()
        if self._stop:
            files += self._stop.cut_off
        names = ", ".join(sorted({shown_path(file) for file in files}))
        if names:
            self.notes.append(f"These files were still being written at the stop, and may be incomplete: {names}.")

    def _explain_no_loader(self, ending: Ending) -> list[str]:
        """Returns notes on how far the command got towards a batch."""
        sites = sorted({relative_place(event.site) for event in self.recording.all(LoaderBuilt)})
        function = self.options.batch_function
        if function and self.recording.all(BatchFunctionFound):
            seen = f"The script defines `{function}`, but got no batch from it."
        elif function and self.recording.all(TorchImported):
            seen = f"Your code defines no function `{function}`. If an installed package does, give it as MODULE:NAME."
        elif sites:
            seen = f"One was built at {' and '.join(sites)}, but gave no batch."
        elif self.recording.all(TorchImported):
            seen = "The script imported torch, but built none. DALI, FFCV and `tf.data` have loaders of their own. "
            seen += "If a function makes the batches, name it: `--batch-function get_batch`."
        elif (self.script.folder / PYTHON_STARTED).exists():
            seen = "Python started, but did not import torch."
        else:
            causes = "`python -I` or `-E`, a container, or a command that sets PYTHONPATH without keeping the old value"
            seen = f"No Python loaded the watcher, which comes through PYTHONPATH. That happens with {causes}."
        notes = [WHAT_IS_WATCHED, seen]
        if ending == Ending.GAVE_UP:
            notes.append("If the script takes longer to get going, raise --wait.")
        return notes


def _script_name(command: list[str]) -> str:
    """Returns the name of the command's script, or else of its program. Its other words may be secrets."""
    for word in command:
        if word.endswith((".py", ".sh")) and "=" not in word and Path(word).is_file():
            return Path(word).name
    return Path(command[0]).name
