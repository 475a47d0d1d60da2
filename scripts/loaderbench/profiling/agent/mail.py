"""The files by which `loaderbench profile` and the agent talk, in a folder of their own."""

SUPERVISOR = "supervisor"  # has its process id
ROOM = "room"  # has the bytes up to which a process may keep Datasets
PYTHON = "python"  # some Python has started with the agent
OVER, STOPPED = "over", "stopped"  # the watch, and the script
READER, ASKED, ANSWERED = ".reader", ".asked", ".answered"  # after a process's id
STOP, GO_ON, TELL_LENGTHS, TURN = "stop", "go on", "tell lengths", "turn"
