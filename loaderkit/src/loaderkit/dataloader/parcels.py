"""How a worker's batch is stacked and pickled.

torch passes a file descriptor for each tensor of each batch, which takes a connection between the processes. Here a
tensor in a block needs only the block's name, and a small tensor goes by value.
"""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from loaderkit.dataloader import receiving
from loaderkit.dataloader.blocks import SENT, SMALLEST_BYTES, BlockPool

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
PLAIN_DTYPES = frozenset([torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS])


class Sender:
    """A worker's way to the training process. `worker` is the name under which that process knows the worker."""

    def __init__(self, worker: str, pool: BlockPool) -> None:
        self.worker = worker
        self.pool = pool

    def stack(self, stack_as_torch: Callable[..., Any], tensors: Any, **options: Any) -> Any:
        """Stacks a batch's tensors for default_collate: into a block, unless they are unusual."""
        first = tensors[0]
        kinds = {(type(tensor), tensor.dtype, tensor.requires_grad) for tensor in tensors if torch.is_tensor(tensor)}
        if len(kinds) != 1 or not _is_usual(first):
            return stack_as_torch(tensors, **options)
        return torch.stack(tensors, out=self.pool.empty((len(tensors), *first.shape), first.dtype))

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
            file = pooled.unsent_file
            pooled.unsent_file = None
            pooled.block.counters[SENT] += 1
            size = tensor.untyped_storage().nbytes()
            layout = (size, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
            return receiving.receive, (self.worker, pooled.block.name, file, *layout)
        if 0 < tensor.nbytes < SMALLEST_BYTES and tensor.is_contiguous() and not tensor.is_shared():
            content = tensor.clone().view(-1).as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().tobytes()
            return _tensor_from, (content, tensor.dtype, tuple(tensor.shape))
        return reduce_tensor(tensor)


def _is_usual(tensor: Any) -> bool:
    """Returns whether it is a dense tensor on the CPU, which holds nothing but its values."""
    is_image = type(tensor).__module__ == "torchvision.tv_tensors._image"  # stacking makes plain tensors of these
    if type(tensor) is not torch.Tensor and not is_image:
        return False
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return is_dense and tensor.is_cpu and tensor.dtype in PLAIN_DTYPES and not tensor.requires_grad


def _tensor_from(content: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=dtype).view(shape).clone()


class Parcel:
    """A batch on its way. Unpickling it gives the batch itself, so torch's iterator never sees a parcel."""

    def __init__(self, batch: Any, sender: Sender) -> None:
        self.batch = batch
        self.sender = sender

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.sender.pickled(self.batch),)
