"""Keeping freed memory in the process, so that the next image doesn't pay for new pages."""

import ctypes

import numpy as np

LARGEST_REUSED_BYTES = 30_000_000  # just below the most that glibc adapts to
LARGEST_KEPT_BYTES = 1_000_000_000
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def reuse_freed_memory() -> None:
    """Makes glibc reuse blocks as large as an image, in this process and in those that it forks.

    At first glibc hands each large block back to the kernel. Once it has freed a block of some size, it keeps blocks up
    to that size. The block that is freed here is never touched, so it takes no memory.
    """
    np.empty(LARGEST_REUSED_BYTES, np.uint8)


def keep_all_freed_memory() -> None:
    """Also keeps a whole batch's samples when they are freed together. A worker soon needs that memory again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # only glibc has it
    if mallopt is not None:
        mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        mallopt(M_TRIM_THRESHOLD, LARGEST_KEPT_BYTES)
