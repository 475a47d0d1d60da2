"""The training process's side of the workers' blocks: it counts the tensors that the script still holds."""

import os
import weakref

import torch

from loaderkit.dataloader.blocks import ABANDONED, INHERITED, RETURNED, SENT, Block, Layout, tensor_in
from loaderkit.dataloader.lingering import Lingering
from loaderkit.dataloader.shared_file import SharedFile

_forks = 0  # how often this process has forked


class ReceivedBlock:
    """A block as the training process sees it. Tensors may arrive on one thread while they are dropped on another."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._received = 0  # how many tensors in it have arrived
        self._held: list[None] = []  # an entry for each of those that is alive; unlike `+=`, append and pop are atomic

    def tensor(self, size: int, layout: Layout) -> torch.Tensor:
        array = self.block.lend(size)
        self._held.append(None)
        self._received += 1
        weakref.finalize(array, self._give_back, os.getpid(), _forks).atexit = False
        return tensor_in(array, layout)

    def _give_back(self, process: int, forks_on_arrival: int) -> None:
        if os.getpid() != process:
            return
        if _forks != forks_on_arrival:
            self.block.counters[INHERITED] = 1
        self._held.pop()
        received = self._received  # before looking at `_held`, so that it counts no tensor that arrives after that
        if not self._held:
            self.block.counters[RETURNED] = received

    @property
    def expects_more(self) -> bool:
        """Whether another tensor in this block may still arrive."""
        return not self.block.counters[ABANDONED] or self._received != self.block.counters[SENT]

    @property
    def is_reusable(self) -> bool:
        """Whether another worker can have it. A batch that never arrived will never be returned."""
        return self.block.is_returned and not self.block.counters[ABANDONED]


Blocks = dict[str, ReceivedBlock]  # by their names

_of_workers: dict[str, Blocks] = {}  # by the worker's name
_spares: Lingering[list[ReceivedBlock]] = Lingering()  # those of workers that have just ended


def receive(worker: str, name: str, file: SharedFile | None, size: int, layout: Layout) -> torch.Tensor:
    """Returns a tensor that a worker has sent. `file` comes with a block's first tensor."""
    blocks = _of_workers[worker]
    if file is not None:
        for other, received in list(blocks.items()):
            if not received.expects_more:
                del blocks[other]
        blocks[name] = ReceivedBlock(Block(name, file))
    return blocks[name].tensor(size, layout)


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
        earlier = _spares.take() or []
        _spares.keep(earlier + blocks)


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork, after_in_child=_of_workers.clear)
