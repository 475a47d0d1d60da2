"""The shared memory that a worker fills with batches, again and again.

torch makes new shared memory for each batch, and its pages cost about half as much as decoding the images. A *block*
holds one tensor at a time. Its worker fills it again only when no tensor in either process refers to it any more.
"""

import math
import mmap
import os
import threading
import uuid
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch

from loaderkit.dataloader.shared_file import MappedFile, SharedFile

HEADER_BYTES = mmap.PAGESIZE
# The counters in a block's header. Each is written by only one of the two processes.
SENT = 0  # how many tensors in this block the worker has sent
RETURNED = 1  # how many of those the training process has dropped
INHERITED = 2  # 1 if a fork of the training process may hold one of them, so that the block must not be filled again
ABANDONED = 3  # 1 if the worker has given the block up, and will send nothing more in it

SMALLEST_BYTES = 32_768  # a smaller tensor is sent by value
MOST_BLOCKS = 32  # of one worker. If a script keeps more batches than that, the others go torch's way.
MOST_OVERSIZE = 2  # a block takes no tensor that is smaller than it by more than this factor
STALE_AFTER = 16  # a free block is given up if so many batches have not needed it
MADV_POPULATE_READ = 22  # in Linux 5.14 and later


class Block:
    def __init__(self, name: str, file: SharedFile) -> None:
        self.name = name
        self._mapped = MappedFile(file)
        self._bytes = np.asarray(self._mapped)
        self.counters = self._bytes[:HEADER_BYTES].view(np.int64)
        self.address = self._mapped.address + HEADER_BYTES
        self.size = self._mapped.size - HEADER_BYTES

    @property
    def is_returned(self) -> bool:
        """Whether the training process has dropped all that was sent, and no fork of it can have any."""
        return self.counters[SENT] == self.counters[RETURNED] and not self.counters[INHERITED]

    def lend(self, size: int) -> np.ndarray:
        """Returns the block's first bytes. A tensor that is made of the array keeps it alive, and so do its views."""
        return self._bytes[HEADER_BYTES : HEADER_BYTES + size]

    def map_all_pages(self) -> None:
        """Maps the pages in one call, which is several times as fast as a fault for each."""
        self._mapped.advise(MADV_POPULATE_READ)

    def free_pages(self) -> None:
        """Frees the pages now, though another process still maps them."""
        self._mapped.advise(mmap.MADV_REMOVE, start=HEADER_BYTES)


class Layout(NamedTuple):
    """How a tensor lies in a block."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()  # none for a contiguous tensor
    offset: int = 0


def tensor_in(array: np.ndarray, layout: Layout) -> torch.Tensor:
    """Returns a tensor in these bytes, which is not a view of another tensor."""
    storage: Any = torch.from_numpy(array).untyped_storage()
    # Sending the tensor to another process moves its storage elsewhere, but NumPy's views of it still point here.
    storage.first_memory = array
    tensor = torch.empty(0, dtype=layout.dtype, device="cpu")
    return tensor.set_(storage, layout.offset, layout.shape, layout.strides)


class PooledBlock:
    """A block as its worker sees it."""

    def __init__(self, block: Block, unsent_file: SharedFile | None) -> None:
        self.block = block
        self.unsent_file = unsent_file  # None once the training process has the block
        self.lent: weakref.ref[np.ndarray] | None = None
        self.idle_batches = 0  # how many batches the worker has begun since the block was last in use

    @property
    def is_held_by_worker(self) -> bool:
        return self.lent is not None and self.lent() is not None

    @property
    def is_free(self) -> bool:
        # In this order, as a tensor is counted as sent before the worker drops it.
        return not self.is_held_by_worker and self.block.is_returned


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


class BlockPool:
    """One worker's blocks. `spares` are blocks that the training process has already, from earlier workers.

    The list of blocks is replaced and never changed, as the thread that sends batches may be reading it.
    """

    def __init__(self, spares: list[Block]) -> None:
        self._blocks = [PooledBlock(block, unsent_file=None) for block in spares]
        self._owner = _this_thread()

    def begin_batch(self) -> None:
        """Gives up the blocks that are no longer needed, and those that can't be filled again."""
        for pooled in self._blocks:
            pooled.idle_batches = pooled.idle_batches + 1 if pooled.is_free else 0
            is_lost = pooled.block.counters[INHERITED] and not pooled.is_held_by_worker
            if is_lost or pooled.idle_batches > STALE_AFTER:
                self._abandon(pooled)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
        """Returns a tensor in a block, or None if it is too small for that or no block can be had."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_BYTES:
            return None
        if _this_thread() != self._owner:  # a Dataset's own threads or forks could each pick the same block
            return None
        pooled = self._smallest_free(size, MOST_OVERSIZE * size) or self._add(size)
        if pooled is None:
            return None
        if pooled.lent is None:
            pooled.block.map_all_pages()
        array = pooled.block.lend(size)
        pooled.lent = weakref.ref(array)
        pooled.idle_batches = 0
        return tensor_in(array, Layout(dtype, shape))

    def block_of(self, tensor: torch.Tensor) -> PooledBlock | None:
        """Returns the block that the tensor lies in, if any."""
        address = tensor.untyped_storage().data_ptr()
        for pooled in self._blocks:
            if pooled.block.address == address:
                return pooled
        return None

    def _smallest_free(self, least_bytes: int, most_bytes: int) -> PooledBlock | None:
        fitting = [pooled for pooled in self._blocks if least_bytes <= pooled.block.size <= most_bytes]
        free = [pooled for pooled in fitting if pooled.is_free]
        return min(free, key=lambda pooled: pooled.block.size, default=None)

    def _add(self, size: int) -> PooledBlock | None:
        """Returns a new block. It replaces a slightly smaller one, so that batches of many sizes don't pile them up."""
        outgrown = self._smallest_free(size // MOST_OVERSIZE, size - 1)
        if outgrown is not None:
            self._abandon(outgrown)
        if len(self._blocks) >= MOST_BLOCKS:
            return None
        try:
            file = SharedFile.create("loaderkit-batch", HEADER_BYTES + size)
            pooled = PooledBlock(Block(uuid.uuid4().hex, file), unsent_file=file)
        except OSError:  # torch's way may still work, and otherwise gives its usual error
            return None
        self._blocks = [*self._blocks, pooled]
        return pooled

    def _abandon(self, pooled: PooledBlock) -> None:
        if pooled.is_free:
            pooled.block.free_pages()
        pooled.block.counters[ABANDONED] = 1
        self._blocks = [other for other in self._blocks if other is not pooled]
