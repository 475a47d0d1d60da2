"""The training process's side of the workers' blocks: it counts the tensors that the script still holds."""

import os
import weakref
from typing import Any

import torch

from loaderkit.dataloader.blocks import RETIRED, RETURNED, SENT, Block, tensor_in
from loaderkit.dataloader.lingering import Lingering
from loaderkit.dataloader.shared_file import SharedFile


class ReceivedBlock:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.received = 0  # how many tensors in it have arrived
        self.held: list[object] = []  # an entry for each of those that is still alive
        self.is_inherited = False  # a forked process may hold a tensor in it

    def tensor(self, size: int, dtype: torch.dtype, offset: int, shape: Any, strides: Any) -> torch.Tensor:
        array = self.block.lend(size)
        self.held.append(None)
        self.received += 1
        weakref.finalize(array, self._give_back, os.getpid()).atexit = False
        return tensor_in(array, dtype, offset, shape, strides)

    def _give_back(self, process: int) -> None:
        if os.getpid() != process:
            return
        self.held.pop()
        if self.is_inherited:
            self.block.counters[RETIRED] = 1
        elif not self.held:
            self.block.counters[RETURNED] = self.received

    @property
    def is_reusable(self) -> bool:
        """Whether another worker can have it. A batch that never arrived will never be returned."""
        counters = self.block.counters
        return not self.held and counters[SENT] == counters[RETURNED] and not counters[RETIRED]


Blocks = dict[str, ReceivedBlock]  # by their names

_of_workers: dict[str, Blocks] = {}  # by the worker's name
_spares: Lingering[list[ReceivedBlock]] = Lingering()  # those of workers that have just ended


def receive(worker: str, name: str, file: SharedFile | None, *layout: Any) -> torch.Tensor:
    """Returns a tensor that a worker has sent. `file` comes with a block's first tensor."""
    blocks = _of_workers[worker]
    if file is not None:
        for retired in [other for other, received in blocks.items() if received.block.counters[RETIRED]]:
            if blocks[retired].received == blocks[retired].block.counters[SENT]:
                del blocks[retired]
        blocks[name] = ReceivedBlock(Block(name, file))
    return blocks[name].tensor(*layout)


def add_worker(worker: str, share: float) -> list[Block]:
    """Starts to receive from a worker. Returns that share of the spare blocks, which are now the worker's."""
    spares = [received for received in _spares.take() or [] if received.is_reusable]
    count = round(share * len(spares))
    if spares[count:]:
        _spares.keep(spares[count:])
    _of_workers[worker] = {received.block.name: received for received in spares[:count]}
    return [received.block for received in spares[:count]]


def remove_worker(worker: str) -> None:
    """Forgets a worker that has ended. Its blocks stay for a moment, in case another epoch follows."""
    blocks = list(_of_workers.pop(worker, {}).values())
    if blocks:
        _spares.keep((_spares.take() or []) + blocks)


def _before_fork() -> None:
    for blocks in list(_of_workers.values()):
        for received in list(blocks.values()):
            received.is_inherited |= bool(received.held)
    for received in _spares.peek() or []:
        received.is_inherited |= bool(received.held)


os.register_at_fork(before=_before_fork, after_in_child=_of_workers.clear)
