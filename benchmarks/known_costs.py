"""A training script whose costs are given, for profiling.py. It prints what its own stopwatch says, as JSON."""

import importlib
import io
import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from torchvision import datasets, transforms

CASE: dict[str, Any] = {"samples": 100_000, "batch": 16, "step_ms": 0, "loader": {}} | json.loads(sys.argv[1])
SHORT_EPOCH = 200  # batches; a shorter epoch is timed whole, after one as its warm-up
WARM_UP_BATCHES = 32  # of a longer epoch
STALL_INTERVAL = 200  # samples
decoding_totals = torch.zeros(2, dtype=torch.float64).share_memory_()  # the seconds, and the number of images


def spin(ms: float, clock: Callable[[], float] = time.perf_counter) -> None:
    until = clock() + ms / 1000
    while clock() < until:
        pass


class Cheap:
    def __call__(self, value: Any) -> Any:
        spin(CASE["stages"][type(self).__name__])
        return value


class Costly(Cheap):
    pass


class Known(Dataset):
    def __init__(self) -> None:
        self.steps = transforms.Compose([Cheap(), Costly()])
        noise = np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)
        encoded = io.BytesIO()
        Image.fromarray(noise).save(encoded, "JPEG")
        self.jpeg = encoded.getvalue()
        self.matrix = torch.ones(128, 128)

    def __len__(self) -> int:
        return CASE["samples"]

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        began = time.perf_counter()
        sample = (torch.full((8,), float(index)), index % 5)
        wait_ms = CASE.get("storage_ms", 0)
        if index % STALL_INTERVAL == 0:
            wait_ms += CASE.get("stall_ms", 0)
        if wait_ms:
            time.sleep(wait_ms / 1000)
        spin(CASE.get("cpu_ms", 0), time.thread_time)
        for _ in range(CASE.get("products", 0)):
            self.matrix @ self.matrix
        if "stages" in CASE:
            decoding_began = time.perf_counter()
            Image.open(io.BytesIO(self.jpeg)).load()
            decoding_s = time.perf_counter() - decoding_began
            decoding_totals.numpy()[:] += (decoding_s, 1)
            rest_so_far_ms = 1000 * (time.perf_counter() - began - decoding_s)
            spin(CASE["stages"]["rest of Known.__getitem__"] - rest_so_far_ms)
            self.steps(index)
        return sample


def collate(samples: list[Any]) -> Any:
    """Collates as torch does, and then spins until the whole call has taken the stated time."""
    began = time.perf_counter()
    batch = torch.utils.data.default_collate(samples)
    spin(CASE.get("stages", {}).get("collating", 0) * len(samples) - 1000 * (time.perf_counter() - began))
    return batch


def threads(_: int) -> None:
    torch.set_num_threads(1 if CASE.get("one_thread") else 2)


def make_step() -> Callable[[Any], None]:
    """Returns the training step: a sleep, which is what a GPU's step is to the CPU, or a real model."""
    layers = [
        torch.nn.Conv2d(3, 16, 7, 4),
        torch.nn.ReLU(),
        torch.nn.Conv2d(16, 32, 3, 2),
        torch.nn.AdaptiveAvgPool2d(1),
    ]
    model = torch.nn.Sequential(*layers)

    def step(batch: Any) -> None:
        if CASE.get("model"):
            model(batch[0]).sum().backward()
        if CASE["step_ms"]:
            time.sleep(CASE["step_ms"] / 1000)

    return step


def make_loader() -> DataLoader:
    augment = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    data = datasets.ImageFolder(CASE["photos"], transforms.Compose(augment)) if "photos" in CASE else Known()
    if "copies" in CASE:
        data.samples *= CASE["copies"]
    sampler = DistributedSampler(data) if torch.distributed.is_initialized() else None
    init = threads if "products" in CASE else None
    loader_class = importlib.import_module("loaderkit").DataLoader if CASE.get("loaderkit") else DataLoader
    return loader_class(
        data,
        batch_size=CASE["batch"],
        shuffle=sampler is None,
        sampler=sampler,
        collate_fn=collate,
        worker_init_fn=init,
        **CASE["loader"],
    )


def main() -> None:
    warnings.simplefilter("ignore")
    if torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group("gloo")
    loader = make_loader()
    step = make_step()
    if progress := CASE.get("progress"):  # another process counts its batches
        counter = np.memmap(Path(progress), np.int64, "w+", shape=1)
    is_short = len(loader) < SHORT_EPOCH
    warm_up_batches = len(loader) if is_short else WARM_UP_BATCHES
    began = 0.0  # until the warm-up is over
    batches = 0
    working = 0.0
    try:
        while not began or time.perf_counter() < began + CASE.get("seconds", 1e9):
            for number, batch in enumerate(loader):
                got = time.perf_counter()
                step(batch)
                working += time.perf_counter() - got
                batches += 1
                if torch.distributed.is_initialized():
                    torch.distributed.barrier()  # which waits for the other rank's batch
                if progress:
                    counter[0] += 1
                if not began and number + 1 == warm_up_batches:
                    began = time.perf_counter()
                    batches = 0
                    working = 0.0
                elif began and not is_short and time.perf_counter() > began + CASE.get("seconds", 1e9):
                    break
    finally:
        seconds = time.perf_counter() - began
        decoding_ms = 1000 * float(decoding_totals[0] / decoding_totals[1].clamp(1))
        figures = {"batches_per_s": batches / seconds, "waiting": 1 - working / seconds, "decoding_ms": decoding_ms}
        print(f"stopwatch {json.dumps(figures)}\n", end="")


if __name__ == "__main__":
    main()
