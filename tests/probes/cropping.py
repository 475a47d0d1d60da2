"""Prints, as JSON, what is wrong with the ways in which tuned recipes decode and crop."""

import io
import json
import random
import types
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from loaderbench.audits.pixels import difference
from loaderkit.dataset.manifest import Entry
from loaderkit.media.image import decoding
from loaderkit.media.image.transform import prepare

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
FINISH = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
HEADS = {
    "random": [transforms.RandomResizedCrop((32, 24)), transforms.RandomHorizontalFlip()],
    "centre": [transforms.Resize(36), transforms.CenterCrop(32)],
    "stretch": [transforms.Resize((24, 32))],
}
random.seed(0)


def photo(width, height, kind="JPEG", **options):
    coarse = np.random.default_rng(width).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((width, height)).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def tuned(steps, encoded, encoding="jpeg"):
    entry = Entry(0, "", False, "", *Image.open(io.BytesIO(encoded)).size, {"label": 1})
    dataset = types.SimpleNamespace(
        detection=False, encoding=encoding, entries=lambda: iter([entry]), samples=lambda: iter([(entry, encoded)])
    )
    transform = prepare(transforms.Compose([*steps, *FINISH]), dataset, tuned=True)
    return types.SimpleNamespace(dataset=dataset, transform=transform, device=torch.device("cpu"), store=Path())


def plain(steps, encoded, seed):
    torch.manual_seed(seed)
    return np.asarray(transforms.Compose(steps)(Image.open(io.BytesIO(encoded))), np.float32)


faults, scales, reduced = [], set(), decoding.open_reduced
decoding.open_reduced = lambda jpeg, by: (scales.add(by), reduced(jpeg, by))[1]
for seed in range(90):
    width, height = (random.randint(30, random.choice([70, 150, 700])) for _ in range(2))
    kind, options = random.choice(
        [("JPEG", {}), ("JPEG", {"progressive": True}), ("JPEG", {"restart_marker_rows": 1}), ("PNG", {}), ("PPM", {})]
    )
    # A thumbnail in the header has a frame of its own.
    encoded = photo(width, height, kind, **options, comment=photo(8, 8))
    if decoding.jpeg_size(encoded) != ((height, width) if kind == "JPEG" else None):
        faults.append(f"the size of {seed}")
    for name, steps in HEADS.items():
        transform = tuned(steps, encoded, kind.lower()).transform
        torch.manual_seed(seed)
        if difference(transform(0, encoded, {"label": 1})["image"], plain(steps, encoded, seed), resized=True) > 4:
            faults.append(f"the {name} crop of {seed}")

said = [decoding.SCALED_NOTE in tuned(HEADS["random"], photo(side, side)).transform.where for side in (50, 500)]
print(json.dumps({"faults": faults, "scales": sorted(scales), "said": said}))
