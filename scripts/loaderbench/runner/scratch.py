"""A job's temporary folders on a node. Run as a program, it removes those that a killed job has left on this node."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Holds a temporary folder on the shared disk, in a job with loading nodes. Its name is unique to the job.
SHARED_FOLDER_VARIABLE = "LOADERBENCH_SHARED_FOLDER"
PREFIX = "lb-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes a folder on this node that only this user can enter, for the length of the block."""
    prefix = _prefix_of_job() if SHARED_FOLDER_VARIABLE in os.environ else PREFIX
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _prefix_of_job() -> str:
    """Returns a start for folders' names that no other job has."""
    return f"{PREFIX}{Path(os.environ[SHARED_FOLDER_VARIABLE]).name}-"


def _remove_left_over() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix_of_job()}*"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _remove_left_over()
