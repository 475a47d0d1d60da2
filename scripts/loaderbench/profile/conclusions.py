"""The profile of each loader, with the changes that are tried on it while its processes stand by."""

from loaderbench.profile.agent.mail import TELL_LENGTHS
from loaderbench.profile.checks import duplicates
from loaderbench.profile.emulation import Emulation, Failed, Lost, Setting
from loaderbench.profile.fixes import Search
from loaderbench.profile.judging import judge
from loaderbench.profile.pace import Pace, pace_of
from loaderbench.profile.recording import Epoch, Loader, Recording
from loaderbench.profile.roles import TRAINING
from loaderbench.profile.script import GRACE_S, Script
from loaderbench.profile.types import BOTTLENECK, LoaderProfile
from loaderbench.profile.wording import say
from loaderbench.report.phrases import format_duration

FEWEST_TRYING_S, MOST_TRIED = 30, 3


class Conclusions:
    """A command may run one script after another, so they are drawn each time that one ends."""

    def __init__(self, script: Script, recording: Recording, budget_s: float) -> None:
        self.script, self.recording, self.trying_s = script, recording, max(budget_s, FEWEST_TRYING_S)
        self.loaders: list[Loader] = []
        self.profiles: list[LoaderProfile] = []
        self.notes: list[str] = []
        self._tried = 0

    def draw(self, until: float, why_not_tried: str = "") -> None:
        """For the loaders that have none yet. Changes are tried unless there is a reason not to."""
        if standing := self.script.answers():
            self.script.ask({pid: {"do": TELL_LENGTHS} for pid in standing}, GRACE_S)
        self.recording.read()
        done = {_name(loader) for loader in self.loaders}
        everything = self.recording.loaders(until)
        chosen, total_s = [], sum(loader.seconds for loader in everything)
        for loader in (loader for loader in everything if _name(loader) not in done):
            is_held = {epochs[0].pid for epochs in loader.ranks.values()} <= standing.keys()
            why_not, pace = why_not_tried or "the script had ended" * (not is_held), pace_of(loader, everything)
            profile = judge(loader, pace, self._with_one_worker(loader, pace) if pace and not why_not else None)
            self.loaders.append(loader)
            self.profiles.append(profile)
            if not (pace and profile.is_bottleneck and profile.stages):
                continue
            if loader.role != TRAINING and pace.waiting * loader.seconds < BOTTLENECK * total_s:
                profile.not_tried = f"this waiting is less than {BOTTLENECK:.0%} of the script's time"
            elif why_not or self._tried == MOST_TRIED:
                profile.not_tried = why_not or f"changes are tried on at most {MOST_TRIED} loaders"
            else:
                self._tried += 1
                profile.not_tried = "the trials were cut short"
                chosen.append((loader, pace, profile))
        try:
            for loader, pace, profile in chosen:
                seconds = self.trying_s / len(chosen)
                say(f"trying changes to the loader at {profile.line}, for about {format_duration(seconds)}")
                Search(Emulation(self.script, loader, pace), self.recording, profile, seconds).run()
        except Lost:
            self.notes.append("A process of the script hung or died while changes were tried.")

    def _with_one_worker(self, loader: Loader, pace: Pace) -> Epoch | None:
        if not duplicates.wants_one_worker(loader):
            return None
        try:
            number = Emulation(self.script, loader, pace).read_through(Setting(1, False, 2, False), FEWEST_TRYING_S)
        except (Failed, Lost):
            return None
        self.recording.read()
        return next((each for each in self.recording.epochs(number) if each.pid == loader.epochs[0].pid), None)


def _name(loader: Loader) -> tuple[int, int]:
    return loader.epochs[0].pid, loader.epochs[0].start.number
