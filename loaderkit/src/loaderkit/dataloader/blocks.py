"""The shared memory that a worker fills with batches, again and again.

torch makes new shared memory for each batch, and its pages cost about half as much as decoding the images. A *block*
holds one tensor at a time. Its worker fills it again only when no tensor in either process refers to it any more.
"""

import math
import mmap
import uuid
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from loaderkit.dataloader.shared_file import SharedFile

HEADER_BYTES = mmap.PAGESIZE
# The counters in a block's header. The worker writes the first, and the training process the second.
SENT = 0  # how many tensors in this block have been sent
RETURNED = 1  # how many of those have been dropped
RETIRED = 2  # either process sets it, and the block is then never filled again

SMALLEST_BYTES = 32_768  # a smaller tensor is sent by value
MOST_BLOCKS = 32  # of one worker. If a script keeps more batches than that, the others go torch's way.
STALE_AFTER = 16  # a free block is given up if so many tensors have not needed it
MADV_POPULATE_READ = 22  # in Linux 5.14 and later


class Block:
    def __init__(self, name: str, file: SharedFile) -> None:
        self.name = name
        self.memory = mmap.mmap(file.descriptor, 0)
        self.counters = np.frombuffer(self.memory, np.int64, count=3)
        self.size = len(self.memory) - HEADER_BYTES

    def lend(self, size: int) -> np.ndarray:
        """Returns the block's first bytes. A tensor that is made of the array keeps it alive, and so do its views."""
        return np.frombuffer(self.memory, np.uint8, count=size, offset=HEADER_BYTES)

    def map_all_pages(self) -> None:
        """Maps the pages in one call, which is several times as fast as a fault for each."""
        with suppress(OSError):
            self.memory.madvise(MADV_POPULATE_READ)


def tensor_in(array: np.ndarray, dtype: torch.dtype, offset: int, shape: Any, strides: Any = ()) -> torch.Tensor:
    """Returns a tensor in these bytes, which is not a view of another tensor."""
    storage = torch.from_numpy(array).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


class PooledBlock:
    """A block as its worker sees it."""

    def __init__(self, block: Block, unsent_file: SharedFile | None) -> None:
        self.block = block
        self.unsent_file = unsent_file  # None once the training process has the block
        self.address = block.lend(1).ctypes.data
        self.lent: weakref.ref[np.ndarray] | None = None
        self.last_use = 0

    @property
    def is_free(self) -> bool:
        # In this order, as a tensor is counted as sent before the worker drops it.
        if self.lent is not None and self.lent() is not None:
            return False
        counters = self.block.counters
        return counters[SENT] == counters[RETURNED] and not counters[RETIRED]


class BlockPool:
    """One worker's blocks. `spares` are blocks that the training process has already, from earlier workers."""

    def __init__(self, spares: list[Block]) -> None:
        self._blocks = [PooledBlock(block, unsent_file=None) for block in spares]
        self._uses = 0

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
        """Returns a tensor in a block, or None if it is too small for that or too many blocks are in use."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_BYTES:
            return None
        self._uses += 1
        self._drop_unused()
        fitting = [pooled for pooled in self._blocks if size <= pooled.block.size <= 2 * size and pooled.is_free]
        if fitting:
            pooled = min(fitting, key=lambda pooled: pooled.block.size)
        elif len(self._blocks) < MOST_BLOCKS:
            pooled = self._add(size)
        else:
            return None
        if pooled.lent is None:
            pooled.block.map_all_pages()
        array = pooled.block.lend(size)
        pooled.lent = weakref.ref(array)
        pooled.last_use = self._uses
        return tensor_in(array, dtype, 0, shape)

    def block_of(self, tensor: torch.Tensor) -> PooledBlock | None:
        """Returns the block that the tensor lies in, if any."""
        address = tensor.untyped_storage().data_ptr()
        return next((pooled for pooled in self._blocks if pooled.address == address), None)

    def _add(self, size: int) -> PooledBlock:
        file = SharedFile.create("loaderkit-batch", HEADER_BYTES + size)
        pooled = PooledBlock(Block(uuid.uuid4().hex, file), unsent_file=file)
        self._blocks = [*self._blocks, pooled]  # a new list, as the thread that sends batches may be reading the old
        return pooled

    def _drop_unused(self) -> None:
        for pooled in self._blocks:
            if self._uses - pooled.last_use > STALE_AFTER and pooled.is_free:
                pooled.block.counters[RETIRED] = 1
                with suppress(OSError):  # this frees the pages now, though the training process still maps them
                    pooled.block.memory.madvise(mmap.MADV_REMOVE, HEADER_BYTES, pooled.block.size)
        self._blocks = [pooled for pooled in self._blocks if not pooled.block.counters[RETIRED]]
