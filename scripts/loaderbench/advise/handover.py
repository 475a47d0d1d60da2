"""What the user is handed with the advice: where its files are, and the lines that put the export to use."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Script:
    """An exported script, with the lines to paste."""

    path: Path
    shell: list[str]
    python: list[str]


@dataclass
class StudyFile:
    """The study that would confirm the estimate for loading nodes, with the lines that run it."""

    path: Path
    shell: list[str]
    differences: list[str]  # from the race, in sentences


@dataclass
class Handover:
    page: Path
    took_s: float  # how much of the budget was spent
    command: str  # that asks for the same advice again
    revision: str  # of loaderbench
    script: Script | None = None  # None if there is no pick, or if the pick is the user's own loader
    shrunk_script: Script | None = None
    study: StudyFile | None = None
    picture: Path | None = None  # of crops from the originals and from the shrunk copy
    notes: list[str] = field(default_factory=list)  # what to know about the files, in sentences
