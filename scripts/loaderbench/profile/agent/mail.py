"""The files by which `loaderbench profile` and the agent talk, in a folder of their own."""

from __future__ import annotations

SUPERVISOR = "supervisor"  # has its process id
ROOM = "room"  # has the bytes up to which a process may keep Datasets
PYTHON = "python"  # some Python has started with the agent
OVER = "over"  # the watch has ended
STOPPED = "stopped"  # the script is to end; has the ids of the processes that launch the readers

# These follow a process's id.
READER = ".reader"  # it takes batches; has the ids of all processes at the time when its training began
STANDING = ".standing"  # has the files that were open for writing then; the supervisor's has those of other processes
CUT_OFF = ".cutoff"  # has what it left unfinished at the stop, a line for each
INHERITED = ".inherited"  # has the files that were open for writing when it was forked
ASKED, ANSWERED = ".asked", ".answered"

TRAINING_VARIABLE = "LOADERBENCH_TRAINING"  # has a reader's id, for the processes that it starts
LEARNER_VARIABLE = "LOADERBENCH_LEARNER"  # likewise, once that reader has done a backward pass

STOP, GO_ON, TELL_LENGTHS, TURN = "stop", "go on", "tell lengths", "turn"


def read_words(file: str) -> list[str]:
    """The words in one of these files, or none if the file isn't there."""
    try:
        with open(file) as opened:
            return opened.read().split()
    except OSError:
        return []
