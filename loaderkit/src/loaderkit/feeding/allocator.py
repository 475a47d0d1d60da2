"""Keeping freed memory in the process, so that the next image doesn't pay for new pages."""

import numpy as np

LARGEST_REUSED_BYTES = 30_000_000  # just below the most that glibc adapts to


def reuse_freed_memory() -> None:
    """Makes glibc reuse blocks as large as an image, in this process and in those that it forks.

    At first glibc hands each large block back to the kernel. Once it has freed a block of some size, it keeps blocks up
    to that size. The block that is freed here is never touched, so it takes no memory.
    """
    np.empty(LARGEST_REUSED_BYTES, np.uint8)
