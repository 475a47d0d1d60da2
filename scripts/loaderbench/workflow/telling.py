"""Lines for the user. Under a command they are marked, so that it can tell them from Snakemake's log."""

import json
import os
import sys
from dataclasses import dataclass

from loaderbench.schema.serial import from_json, to_json

LISTENER_VARIABLE = "LOADERBENCH_LISTENER"
MARK = "\x1e"  # ASCII's record separator


@dataclass(frozen=True)
class Progress:
    stage: str
    cells_done: int
    cells: int
    share_done: float
    seconds_left: float

    def __str__(self) -> str:
        cells = f"{self.cells_done:,} of {self.cells:,} cells, " * bool(self.cells)
        return f"{self.stage}, {cells}{roughly(self.seconds_left)} left"


@dataclass(frozen=True)
class Message:
    text: str = ""
    routine: bool = False  # a progress bar can stand in for it
    progress: Progress | None = None

    def plain(self) -> str:
        return f"[{self.progress}] {self.text}" if self.progress and self.text else self.text


def say(text: str = "", routine: bool = False, progress: Progress | None = None) -> None:
    for line in text.splitlines() or [""]:  # a short write can't be mixed with another process's
        message = Message(line, routine, progress)
        if os.environ.get(LISTENER_VARIABLE):
            sys.stderr.write(f"{MARK}{json.dumps(message, default=to_json)}\n")
        elif line or not progress:
            sys.stderr.write(f"{message.plain()}\n")
        progress = None
    sys.stderr.flush()


def heard(line: str) -> Message | None:
    try:
        return from_json(Message, json.loads(line.partition(MARK)[2]))
    except (ValueError, AttributeError):
        return None


def roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds / 5), 1) * 5} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
