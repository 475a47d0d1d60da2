"""Copying the output of a job's processes to its log, without credentials, and spotting fatal errors in it."""

import re
import subprocess
import threading
from typing import IO

from loaderbench.workflow.telling import say

SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
FULL_SHARED_MEMORY = (
    r"(insufficient|out of|unable to allocate) shared memory",  # PyTorch
    r"</torch_.*No space left",
    r"/dev/shm\b.*No space left|No space left.*/dev/shm\b",
    r"failed to extend /dev/shm/nccl-\w+ to \d+ bytes$",  # an NCCL that gives no cause
    r"NCCL WARN Call to posix_fallocate failed.*No space left",  # an NCCL that gives no path
)
# A library's worker may only print these, and leave its parent waiting for ever. The first that matches counts.
FATAL_OUTPUT = {
    re.compile("|".join(FULL_SHARED_MEMORY)): (
        "out of shared memory: enlarge /dev/shm, or use fewer workers, fewer ranks or smaller batches"
    ),
    re.compile("No space left on device|Disk quota exceeded"): "the disk is full",
}


class JobOutput:
    """Follows a process in the background. With `echo`, its lines are also shown to the user."""

    def __init__(
        self,
        process: subprocess.Popen[str],
        log: IO[str],
        variables: dict[str, str],
        later_secrets: list[str],
        echo: bool,
    ) -> None:
        self.fault: str | None = None  # why the job can't go on, if its output shows that
        self.ended = threading.Event()  # is set when the process ends
        self._secrets = [variables[name] for name in SECRET_VARIABLES if variables.get(name)]
        self._later_secrets = later_secrets  # the list grows as credentials are renewed
        self.reader = threading.Thread(target=self._copy, args=(process.stdout, log, echo), daemon=True)
        self.reader.start()
        threading.Thread(target=self._await_end, args=(process,), daemon=True).start()

    def redact(self, text: str) -> str:
        """Returns the text without the job's credentials."""
        for secret in (*self._secrets, *self._later_secrets):
            text = text.replace(secret, "***")
        return text

    def _await_end(self, process: subprocess.Popen[str]) -> None:
        process.wait()
        self.ended.set()

    def _copy(self, pipe: IO[str], log: IO[str], echo: bool) -> None:
        for raw_line in pipe:
            line = self.redact(raw_line)
            if self.fault is None:
                self.fault = _fatal_error_in(line)
            try:
                log.write(line)
            except (OSError, ValueError) as error:
                self.fault = f"cannot write the log ({error})"
            if echo and line.strip():
                say(line)


def _fatal_error_in(line: str) -> str | None:
    for pattern, explanation in FATAL_OUTPUT.items():
        if pattern.search(line):
            return explanation
    return None
