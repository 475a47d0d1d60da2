"""Messages from the workflow to the user.

When a loaderbench command has started Snakemake, each message is written to stderr as MARK followed by JSON, so that
the command can tell it from Snakemake's own output. Otherwise it is written as text.
"""

import json
import os
import sys
from dataclasses import dataclass, field

from loaderbench.schema.serial import from_json, to_json

LISTENER_VARIABLE = "LOADERBENCH_LISTENER"
MARK = "\x1e"  # ASCII's record separator


@dataclass(frozen=True)
class Progress:
    """How far a study has got."""

    stage: str
    cells_done: int
    cells: int
    share_done: float
    seconds_left: float

    def __str__(self) -> str:
        cells = f"{self.cells_done:,} of {self.cells:,} cells, " if self.cells else ""
        return f"{self.stage}, {cells}{roughly(self.seconds_left)} left"


@dataclass(frozen=True)
class EnvFacts:
    """What one start of Snakemake did about the conda envs."""

    making_s: float = 0
    missing: list[str] = field(default_factory=list)  # the plan's env files that are yet to be made


@dataclass(frozen=True)
class Message:
    """One line from the workflow to the command that started it."""

    text: str = ""
    routine: bool = False  # the line may be left out where a progress bar is shown
    progress: Progress | None = None
    envs: EnvFacts | None = None  # such a message is not shown

    def plain(self) -> str:
        """Returns the line as it is shown where there is no progress bar."""
        return f"[{self.progress}] {self.text}" if self.progress and self.text else self.text


def say(text: str = "", routine: bool = False, progress: Progress | None = None) -> None:
    """Shows this text to the user. The progress goes with its first line."""
    for line in text.splitlines() or [""]:  # one short write for each line, so that processes' outputs don't mix
        message = Message(line, routine, progress)
        if os.environ.get(LISTENER_VARIABLE):
            _send(message)
        elif line or not progress:
            sys.stderr.write(f"{message.plain()}\n")
        progress = None
    sys.stderr.flush()


def tell_of_envs(envs: EnvFacts) -> None:
    """Passes these facts to the command that started Snakemake, if one did."""
    if os.environ.get(LISTENER_VARIABLE):
        _send(Message(envs=envs))
        sys.stderr.flush()


def _send(message: Message) -> None:
    sys.stderr.write(f"{MARK}{json.dumps(message, default=to_json)}\n")


def heard(line: str) -> Message | None:
    """Returns the message in a line of Snakemake's output, or None if the line is Snakemake's own."""
    try:
        return from_json(Message, json.loads(line.partition(MARK)[2]))
    except (ValueError, AttributeError):
        return None


def roughly(seconds: float) -> str:
    """Returns a duration as a round number, such as "35 s" or "12 min"."""
    if seconds < 90:
        return f"{max(round(seconds / 5), 1) * 5} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"
