"""This process's place among a cell's ranks, and how it talks to the others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from loaderbench.errors import UserError


@dataclass(frozen=True)
class Ranks:
    """One rank's view of all ranks. Every rank must make the same calls to the others, in the same order."""

    rank: int
    count: int
    device: torch.device
    control: Any  # a gloo group, so that keeping in step never waits for a GPU
    local_rank: int = 0  # among the ranks of its node

    def add_up(self, *values: int) -> list[int]:
        """Returns the sum of each value over all ranks."""
        if self.count == 1:
            return list(values)
        totals = torch.tensor(values)
        dist.all_reduce(totals, group=self.control)
        return totals.tolist()

    def is_true_on_any(self, condition: bool) -> bool:
        [ranks_where_true] = self.add_up(int(condition))
        return ranks_where_true > 0

    def wait_for_all(self) -> None:
        self.add_up(0)

    def gather(self, value: Any) -> list[Any]:
        """Returns every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self.control)
        return values

    @property
    def gpu_uuid(self) -> str | None:
        """The name of this rank's GPU for NVML, which numbers GPUs differently from CUDA. None on the CPU."""
        if self.device.type != "cuda":
            return None
        return f"GPU-{torch.cuda.get_device_properties(self.device).uuid}"

    def synchronise_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


@contextmanager
def join_ranks(device_type: str, count: int, nodes: int = 1) -> Iterator[Ranks]:
    """Claims this rank's device, and connects it to the other ranks, which torchrun has started, for the block."""
    rank = int(os.environ["RANK"]) if count > 1 else 0
    local_rank = int(os.environ["LOCAL_RANK"]) if count > 1 else 0
    device = _claim_gpu(local_rank, count // nodes) if device_type == "cuda" else torch.device("cpu")
    control = None
    if count > 1:
        dist.init_process_group("nccl" if device_type == "cuda" else "gloo")
        control = dist.new_group(backend="gloo")
    yield Ranks(rank, count, device, control, local_rank)
    if count > 1:
        dist.barrier(group=control)
        dist.destroy_process_group()


def _claim_gpu(local_rank: int, ranks_on_node: int) -> torch.device:
    if torch.version.cuda is None:
        raise UserError(
            f"this is a GPU job, but its torch {torch.__version__} is a CPU build. "
            "Install a CUDA build, or set device=cpu"
        )
    if not torch.cuda.is_available():
        raise UserError(
            "this is a GPU job, but torch finds no working GPU; "
            f"check with nvidia-smi that the driver runs its CUDA {torch.version.cuda}"
        )
    if ranks_on_node > torch.cuda.device_count():
        raise UserError(f"this job was planned with {ranks_on_node} GPUs, but sees {torch.cuda.device_count()}")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)
