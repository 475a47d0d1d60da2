"""How a worker's batch is stacked and pickled.

torch passes a file descriptor for each tensor of each batch, which takes a connection between the processes. Here a
tensor in a block of shared memory (see blocks.py) needs only the block's name, and a small tensor goes by value.
"""

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data._utils.collate import collate_tensor_fn

from loaderkit.dataloader import receiving
from loaderkit.dataloader.blocks import SENT, SMALLEST_BYTES, BlockPool, Layout, PooledBlock
from loaderkit.dataloader.tensor_bytes import bytes_of, is_dense, tensor_from


class Sender:
    """A worker's way to the training process. `worker` is the name under which that process knows the worker."""

    def __init__(self, worker: str, pool: BlockPool) -> None:
        self.worker = worker
        self.pool = pool

    def stack(self, tensors: Any, **options: Any) -> Any:
        """Stacks a batch's tensors for default_collate: into a block, unless they are unusual."""
        first = tensors[0]
        if not _is_usual(first) or not _are_like(first, tensors):
            return collate_tensor_fn(tensors, **options)
        shape = (len(tensors), *first.shape)
        batch = self.pool.empty(shape, first.dtype)
        if batch is None:  # without `out`, the batch would take the samples' strides, which torch's workers' never do
            batch = torch.empty(shape, dtype=first.dtype, device="cpu")
        return torch.stack(tensors, out=batch)

    def pickled(self, batch: Any) -> bytes:
        file = io.BytesIO()
        pickler = ForkingPickler(file)
        pickler.dispatch_table[torch.Tensor] = self._reduce  # type: ignore[index]
        pickler.dump(batch)
        return file.getvalue()

    def _reduce(self, tensor: torch.Tensor) -> Any:
        if not _is_usual(tensor):
            return reduce_tensor(tensor)
        pooled = self.pool.block_of(tensor)
        if pooled is not None:
            return self._reduce_in_block(tensor, pooled)
        if 0 < tensor.nbytes < SMALLEST_BYTES and tensor.is_contiguous() and not tensor.is_shared():
            return tensor_from, (bytes_of(tensor), tensor.dtype, tuple(tensor.shape))
        return reduce_tensor(tensor)

    def _reduce_in_block(self, tensor: torch.Tensor, pooled: PooledBlock) -> Any:
        file = pooled.unsent_file
        pooled.unsent_file = None
        pooled.block.counters[SENT] += 1  # the block is not filled again until as many have been returned
        size = tensor.untyped_storage().nbytes()
        layout = Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
        return receiving.receive, (self.worker, pooled.block.name, file, size, layout)


def _is_usual(tensor: Any) -> bool:
    """Returns whether it is a dense tensor on the CPU, which holds nothing but its values."""
    is_image = type(tensor).__module__ == "torchvision.tv_tensors._image"  # stacking makes plain tensors of these
    return (type(tensor) is torch.Tensor or is_image) and is_dense(tensor) and not tensor.requires_grad


def _are_like(first: torch.Tensor, tensors: Any) -> bool:
    kind = type(first)
    dtype = first.dtype
    shape = first.shape
    for tensor in tensors:
        if type(tensor) is not kind or tensor.dtype is not dtype or tensor.shape != shape or tensor.requires_grad:
            return False
    return True


class Parcel:
    """A batch on its way. Unpickling it gives the batch itself, so torch's iterator never sees a parcel."""

    def __init__(self, batch: Any, sender: Sender) -> None:
        self.batch = batch
        self.sender = sender

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.sender.pickled(self.batch),)
