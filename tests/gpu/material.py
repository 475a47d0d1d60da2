"""Small datasets and requests, and a training loop that keeps the GPU behind the CPU."""

import io
from collections import deque
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from PIL import Image

from loaderbench.toolkit.api import Request
from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.source import content_hash

MEAN = [0.4, 0.5, 0.6]
STD = [0.2, 0.3, 0.25]
SIZE = 32
BATCH_SIZE = 4
CLASSES = ["a", "b", "c"]
BUSY_CYCLES = 20_000_000  # about 10 ms


def picture(seed, flat=False):
    """A smooth picture that is unlike its mirror image, or one of a single colour, which no random crop changes."""
    coarse = np.random.default_rng(seed).integers(40, 216, (1, 1, 3) if flat else (3, 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((96 + 7 * (seed % 5), 120 - 9 * (seed % 3)), Image.Resampling.BICUBIC)


def encoded(image, kind):
    file = io.BytesIO()
    image.save(file, kind, quality=95)
    return file.getvalue()


def write_dataset(folder, samples, **facts):
    """Each sample is its file's bytes, its width and height, and its target."""
    folder.mkdir(parents=True)
    with (folder / MANIFEST).open("w") as manifest:
        for number, (data, size, target) in enumerate(samples):
            (folder / f"{number}.jpg").write_bytes(data)
            manifest.write(Entry(number, f"{number}.jpg", False, content_hash(data), *size, target).line())
    lengths = [len(data) for data, _, _ in samples]
    usual = {"task": "classification", "classes": CLASSES, "size": SIZE, "resize": True, "mean": MEAN, "std": STD}
    return Dataset(folder, None, count=len(samples), total_bytes=sum(lengths), max_bytes=max(lengths), **usual | facts)


def request_for(dataset, device, scratch, recipe, given=None, augment=True, store="", options=None, workers=2):
    scratch.mkdir()
    return Request(
        dataset=dataset,
        store=store,
        batch_size=BATCH_SIZE,
        workers=workers,
        rank=0,
        ranks=1,
        device=device,
        seed=0,
        augment=augment,
        filter=None,
        options=options or {},
        scratch=scratch,
        tuned=recipe != "default",
        given=given,
    )


def as_steps_saw(batches, device):
    """Returns each batch as a slow training step read it, on the CPU. The loop never waits for those steps."""
    seen = []
    for batch in batches:
        batch = batch.to(device)
        assert batch.inputs.device == device
        torch.cuda._sleep(BUSY_CYCLES)
        seen.append(type(batch)(*(_each_tensor(torch.clone, part) for part in batch)))
    return [type(batch)(*(_each_tensor(torch.Tensor.cpu, part) for part in batch)) for batch in seen]


def fetched_ahead(batches, count):
    """Yields each batch only when so many later ones have been fetched, as a script's own prefetching does."""
    held = deque()
    for batch in batches:
        held.append(batch)
        if len(held) > count:
            yield held.popleft()
    yield from held


def _each_tensor(function, value):
    if isinstance(value, list):
        return [_each_tensor(function, item) for item in value]
    return function(value) if torch.is_tensor(value) else value


def in_levels(difference):
    """From a difference between normalised 3×… images to one in levels of 0 to 255."""
    return 255 * difference.abs().flatten(1) * torch.tensor(STD)[:, None]


@contextmanager
def never_waiting():
    """An operation that waits for the GPU raises a RuntimeError. Torch's own check misses some explicit waits."""
    refuse = mock.Mock(side_effect=RuntimeError("called a synchronizing CUDA operation"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with (
            mock.patch.object(torch.cuda, "synchronize", refuse),
            mock.patch.object(torch.cuda.Event, "synchronize", refuse),
            mock.patch.object(torch.cuda.Stream, "synchronize", refuse),
        ):
            yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
