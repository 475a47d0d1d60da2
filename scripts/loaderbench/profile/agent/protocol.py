"""The names of the files through which `loaderbench profile` and the agent talk, in the profile's temporary folder.

The supervisor is the `loaderbench profile` process. A reader is a process of the script that takes batches.

The *watch* is the time in which the script runs unchanged and is recorded.
"""

from __future__ import annotations

SUPERVISOR = "supervisor"  # holds the supervisor's process id
MEMORY_LIMIT = "room"  # holds the size in bytes up to which a process may keep Datasets that the script has dropped
BATCH_FUNCTION = "function"  # holds the value of --batch-function, if that was given
SLOW_OPERATORS = "operators"  # exists once `line_ends` has found that tracing is worth its cost
PYTHON_STARTED = "python"  # exists once some Python has started with the agent
WATCH_OVER = "over"  # exists once the watch has ended
STOPPED = "stopped"  # exists once the script is to end; holds the ids of the processes that launch the readers

# These are suffixes, after a process id.
READER = ".reader"  # the process is a reader; holds the ids of all processes at the time when its training began
# Holds the files that the reader had open for writing when its training began. Under the supervisor's id, it holds
# those of the command's other processes.
STANDING = ".standing"
CUT_OFF = ".cutoff"  # holds the files that the process left unfinished at the stop, one to a line
INHERITED = ".inherited"  # holds the files that were open for writing when it was forked
CLOSE_WATCH = ".close"  # exists while its workers are to record indices and fingerprints
REQUEST = ".asked"  # holds the supervisor's request to a paused reader, as JSON
ANSWER = ".answered"  # holds the reader's answer, as JSON

# Environment variables that a reader sets to its own id, for the processes that it starts.
TRAINING_VARIABLE = "LOADERBENCH_TRAINING"  # from its first batch on
LEARNER_VARIABLE = "LOADERBENCH_LEARNER"  # from its first backward pass on

# The values of "do" in a request.
STOP = "stop"
GO_ON = "go on"
TELL_LENGTHS = "tell lengths"
TELL_UNREAD = "tell unread"
TELL_CELLS = "tell cells"
REHEARSE = "rehearse"
RUN_TRIAL = "turn"

READING_S = 3  # how long a rehearsal reads each loader, from its first batch
SURVEY_S = 1.0  # it reads single samples of a Dataset for at most about twice this long


def read_words(file: str) -> list[str]:
    """Returns the words in a file, or an empty list if the file isn't there."""
    try:
        with open(file) as opened:
            return opened.read().split()
    except OSError:
        return []
