"""Prints the share of crops that must be reduced: of all, and of those that each of some ceilings times."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from loaderbench.ceilings.sample import in_cache, pick
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import RandomCrop

CROP, WIDTH, HEIGHT = RandomCrop((224, 224), (0.08, 1.0), (3 / 4, 4 / 3)), 341, 256


def reduced(regions):
    return sum(min(right - left, bottom - top) >= 224 for left, top, right, bottom in regions) / len(regions)


Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg := io.BytesIO(), "JPEG")
dataset = SimpleNamespace(
    count=64,
    encoding="jpeg",
    entries=lambda: [SimpleNamespace(id=number, width=WIDTH, height=HEIGHT) for number in range(64)],
    path=lambda _: Path.cwd(),
    read=lambda _: jpeg.getvalue(),
)
timed = [reduced([each.region for each in in_cache(pick(dataset, CROP, seed))]) for seed in range(8)]
print(json.dumps([reduced([draw_region(CROP, WIDTH, HEIGHT) for _ in range(10_000)]), timed]))
