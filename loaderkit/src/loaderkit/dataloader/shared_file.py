"""Shared memory that has no name, so that the kernel frees it when the last process that has it ends or is killed."""

import ctypes
import mmap
import os
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

CLOSE_ON_EXEC = 1  # a flag of memfd_create
MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)  # conda's Pythons have no os.memfd_create
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class SharedFile:
    """A file in memory, outside /dev/shm and its size limit. It can be pickled for another process."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls, name: str, size: int) -> "SharedFile":
        """Returns a file of zeros. A page takes memory only once it is used."""
        descriptor = _libc.memfd_create(name.encode(), CLOSE_ON_EXEC)
        if descriptor < 0:
            raise _last_error()
        file = cls(descriptor)
        os.ftruncate(descriptor, size)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (DupFd(self.descriptor),)


def _receive(duplicate: Any) -> SharedFile:
    descriptor = duplicate.detach()
    os.set_inheritable(descriptor, False)  # or a program that the script starts would keep the memory
    return SharedFile(descriptor)


class MappedFile:
    """A whole file's memory, for `np.asarray`. Python's mmap would hold a descriptor for each batch that is kept."""

    def __init__(self, file: SharedFile) -> None:
        self.size = os.fstat(file.descriptor).st_size
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address = _libc.mmap(None, self.size, access, mmap.MAP_SHARED, file.descriptor, 0)
        if self.address == MAP_FAILED:
            raise _last_error()
        weakref.finalize(self, _libc.munmap, self.address, self.size).atexit = False
        is_read_only = False
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.size,),
            "data": (self.address, is_read_only),
        }

    def advise(self, advice: int, start: int = 0) -> None:
        """Calls madvise for the bytes from `start` on. Advice that the kernel doesn't know is ignored."""
        _libc.madvise(self.address + start, self.size - start, advice)


def _last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))
