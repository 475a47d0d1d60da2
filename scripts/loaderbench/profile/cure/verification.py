"""`--verify`: running the script again with the change, in a copy, and comparing the two runs."""

import os
from dataclasses import replace
from pathlib import Path

from loaderbench.envs.bootstrap import outer_environment
from loaderbench.errors import UserError
from loaderbench.profile.agent.tuning.trial_messages import WANTS_LOSSES
from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.cure.controls import LOADERKITS_CLASS
from loaderbench.profile.cure.loss_comparison import compare_losses, read_first_steps
from loaderbench.profile.cure.plan import LoaderPlan, Plan
from loaderbench.profile.cure.working_copy import WorkingCopy
from loaderbench.profile.output.rows import format_ms
from loaderbench.profile.output.text import say
from loaderbench.profile.session import Options, Session
from loaderbench.profile.supervision.script import Launch
from loaderbench.profile.tuning.loaderkit_trials import lend_loaderkit
from loaderbench.profile.tuning.results import Verification
from loaderbench.profile.types import Ending, LoaderProfile, Profile

RANDOM_SETTINGS = ("workers", "persistent", "in_order")  # these change which random numbers a batch gets, or its place
RECORDED_SETTINGS = ("workers", "persistent", "prefetch", "pinned")  # which the second run's events show
LAUNCHERS = ("python", "torchrun", "accelerate", "deepspeed", "uv", "srun", "env", "taskset")  # they pass flags on
STEP_CHANGE = 1.5  # the factor by which the two runs' steps may differ without a caveat
SMALLEST_STEP_CHANGE_MS = 1


class NotVerified(Exception):
    """The second run can't be made, or says nothing of the change."""


class Verifier:
    def __init__(self, command: list[str], first_folder: Path, folder: Path) -> None:
        """Prepares before the first run, whose temporary folder is `first_folder`. `folder` is a further one."""
        self.command = command
        self.first_folder = first_folder
        self.second_folder = folder / "profile"
        self.second_folder.mkdir()
        for profile_folder in (first_folder, self.second_folder):
            (profile_folder / WANTS_LOSSES).touch()
        say("copying the project, for the second run")
        self.copy = WorkingCopy(folder / "copy", command)

    def verify(self, profile: Profile, plan: Plan, options: Options) -> Verification:
        """Runs the changed script if that can be done, and returns what it showed."""
        try:
            if profile.ending not in (Ending.STOPPED, Ending.FINISHED):
                raise NotVerified("the first run did not end well")
            if not plan.loaders:
                raise NotVerified("no change was found, so the script was not run again")
            return self._run_again(plan, options)
        except NotVerified as reason:
            return Verification(message=f"Not verified: {reason}.")
        except KeyboardInterrupt:
            return Verification(message="Not verified: it was interrupted.")
        except (OSError, UserError) as error:  # the first run's profile must not be lost
            return Verification(message=f"Not verified: the second run could not be started ({error}).")

    def _run_again(self, plan: Plan, options: Options) -> Verification:
        main = plan.loaders[0]  # training loaders come first
        if main.by_hand:
            raise NotVerified(f"this must be changed by hand: {main.describe(main.by_hand)}")
        self.copy.unlink_outputs()
        command = [self.copy.redirect(word) for word in self.command] + self._flags(main)
        self._apply(plan)
        launch = Launch(self.copy.copy_of(Path.cwd()), self._variables(plan))
        say("running the script again with the change, in a copy")
        session = Session(command, self.second_folder, replace(options, tries_changes=False, launch=launch))
        second = session.run()
        if second.ending == Ending.INTERRUPTED:
            raise NotVerified("the second run was interrupted")
        if second.ending == Ending.FAILED:
            raise NotVerified(f"with the change, and in a copy, the script failed with status {second.exit_status}")
        for loader, loader_profile in zip(session.conclusions.loaders, session.conclusions.profiles, strict=True):
            if _is_counterpart(loader, main.loader) and self._has_the_change(loader, main):
                return self._conclude(plan, loader, loader_profile)
        raise NotVerified("the second run's loader did not show the change; the script may not run the copy's code")

    def _flags(self, plan: LoaderPlan) -> list[str]:
        """Returns the words to add to the command. For argparse and click, the last value of a flag counts."""
        words = []
        for name, value in plan.by_flag.items():
            words += [str(plan.controls.by_field[name].flag), str(value)]
        program = Path(self.command[0]).name
        if words and not (program.startswith(LAUNCHERS) or program.endswith(".py")):
            raise NotVerified(f"it isn't sure that {program} would pass `{' '.join(words)}` on to the script")
        return words

    def _apply(self, plan: Plan) -> None:
        for file in plan.files:
            if not self.copy.is_real_file(file.path):
                raise NotVerified(f"{file.path} is outside the project that was copied")
            copy = self.copy.copy_of(file.path)
            copy.unlink()  # it may be read-only
            copy.write_bytes(file.after)
            copy.chmod(file.path.stat().st_mode)

    def _variables(self, plan: Plan) -> dict[str, str]:
        """Returns the user's environment, with imports leading into the copy."""
        variables = outer_environment()
        entries = [self.copy.redirect(entry) for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry]
        for file in plan.files:  # its package may be installed as editable
            outside = next(parent for parent in file.path.parents if not (parent / "__init__.py").exists())
            if outside != file.path.parent:
                entries.append(str(self.copy.copy_of(outside)))
        if any(loader.profile.fixes[0].install_with for loader in plan.loaders):
            entries.append(str(lend_loaderkit(self.second_folder)))
        return variables | {"PYTHONPATH": os.pathsep.join(entries), "PWD": str(self.copy.copy_of(Path.cwd()))}

    def _has_the_change(self, loader: Loader, plan: LoaderPlan) -> bool:
        start = loader.settings
        settings = plan.profile.fixes[0].settings
        for name in RECORDED_SETTINGS:
            if settings.get(name) is not None and getattr(start, name) != settings[name]:
                return False
        is_rebuilt_as_torchs = "accelerate" in start.libraries
        if settings.get("loaderkit") and start.loader_class != LOADERKITS_CLASS and not is_rebuilt_as_torchs:
            return False
        if plan.patched and plan.controls.call:
            patched_file = self.copy.copy_of(plan.controls.call.source.path)
            working_folder = self.copy.copy_of(Path.cwd())
            return any((working_folder / place.rpartition(":")[0]).resolve() == patched_file for place in start.stack)
        return True

    def _conclude(self, plan: Plan, loader: Loader, profile: LoaderProfile) -> Verification:
        main = plan.loaders[0]
        fix = main.profile.fixes[0]
        changed = [other.profile.fixes[0].settings for other in plan.loaders]
        verdict = compare_losses(
            before=read_first_steps(self.first_folder),
            after=read_first_steps(self.second_folder),
            changes_random_numbers=any(name in settings for settings in changed for name in RANDOM_SETTINGS),
        )
        gain = None
        if not profile.samples_per_s or not main.profile.samples_per_s:
            speed = "The speed was not verified, as too few steps were seen; raise --budget."
        elif fix.settings.get("cache") and sum(epoch.is_over for epoch in loader.epochs) < 2:
            speed = "The speed was not verified, as no whole epoch came after the one that fills the cache."
        else:
            gain = profile.samples_per_s / main.profile.samples_per_s
            loop = "loop" if loader.role == TRAINING else "validation loop"
            speed = f"With the change, your script's {loop} ran {gain:.2f}× as fast; {fix.gain:.2f}× was promised."
            speed += _caveat_on_the_steps(main.profile.step_ms, profile.step_ms)
        message = f"{speed} {verdict.sentence}"
        return Verification(gain=gain, promised_gain=fix.gain, losses=verdict.losses, message=message)


def _caveat_on_the_steps(before_ms: float | None, after_ms: float | None) -> str:
    """Returns a further sentence if the loop's own work took another time, as the gain then isn't only the loader's."""
    if not before_ms or not after_ms:
        return ""
    if abs(after_ms - before_ms) < SMALLEST_STEP_CHANGE_MS or 1 / STEP_CHANGE < after_ms / before_ms < STEP_CHANGE:
        return ""
    return (
        f" Your own code went from {format_ms(before_ms)} to {format_ms(after_ms)} ms a step, so the workers' load on "
        "the machine has changed, or some other load has."
    )


def _is_counterpart(loader: Loader, original: Loader) -> bool:
    def identity(candidate: Loader) -> tuple[object, ...]:
        start = candidate.settings
        return candidate.role, start.dataset, start.dataset_length, start.batch_size

    return identity(loader) == identity(original)
