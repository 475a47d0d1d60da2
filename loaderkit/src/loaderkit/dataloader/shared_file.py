"""Shared memory that has no name, so that the kernel frees it when the last process that has it ends or is killed."""

import ctypes
import os
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

CLOSE_ON_EXEC = 1  # a flag of memfd_create


class SharedFile:
    """A file in memory, outside /dev/shm and its size limit. It can be pickled for another process."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls, name: str, size: int) -> "SharedFile":
        """Returns a file of zeros. A page takes memory only once it is used."""
        libc = ctypes.CDLL(None, use_errno=True)  # conda's Pythons have no os.memfd_create
        descriptor = libc.memfd_create(name.encode(), CLOSE_ON_EXEC)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        file = cls(descriptor)
        os.ftruncate(descriptor, size)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (DupFd(self.descriptor),)


def _receive(duplicate: Any) -> SharedFile:
    return SharedFile(duplicate.detach())
