"""Writing the patch beside the page, with the wheel that it may need. The user's own files are never written."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from loaderbench.envs.wheel import build_wheel
from loaderbench.profile.cure import diffs
from loaderbench.profile.cure.plan import Plan
from loaderbench.profile.types import Profile
from loaderkit.version import exact_version, wheel_name

HEADING = b"Written by loaderbench profile.\n\n"  # git skips what comes before the first file


def patch_beside(page: Path) -> Path:
    return page.with_name(f"{page.stem}.patch")


def remove_earlier_patch(path: Path) -> None:
    """Removes the patch of an earlier profile, which would look like this one's."""
    with suppress(OSError):
        if path.read_bytes().startswith(HEADING):
            path.unlink()


def write_patch(plan: Plan, path: Path, profile: Profile) -> None:
    """Writes the patch if the plan changes a file, and tells the profile how to apply it."""
    installs = _install_commands(plan, path.parent)
    if not plan.files:
        profile.notes += [f"To install loaderkit, run `{command}`." for command in installs]
        return
    here = Path.cwd()
    folder = here
    if not all(file.path.is_relative_to(here) for file in plan.files):
        folder = Path(os.path.commonpath([file.path.parent for file in plan.files]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(HEADING + diffs.unified_diff(plan.files, folder))
    profile.patch = str(path)
    profile.patch_lines = diffs.changed_lines(plan.files, folder)
    apply = ["git", "apply", str(path)] if folder == here else ["git", "-C", str(folder), "apply", str(path.resolve())]
    profile.patch_commands = [*installs, shlex.join(apply)]


def _install_commands(plan: Plan, folder: Path) -> list[str]:
    """Writes loaderkit's wheel into the folder if a change needs it, and returns the commands that install it."""
    installers = [loader.profile.fixes[0].install_with for loader in plan.loaders]
    commands = []
    for installer in dict.fromkeys(filter(None, installers)):
        wheel = folder / wheel_name(exact_version())
        folder.mkdir(parents=True, exist_ok=True)
        wheel.write_bytes(build_wheel())
        commands.append(f"{installer} {shlex.quote(str(wheel))}")
    return commands
