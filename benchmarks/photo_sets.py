"""Making larger sets of photos from a small one, in the current folder."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

ENLARGED_COUNT = 32
MEGAPIXELS = 12
GRAIN = 4  # levels of 255


def enlarge(photo: Path, number: int) -> Path:
    """Save an enlarged copy of a photo, with grain, and return its path."""
    image = Image.open(photo).convert("RGB")
    scale = math.sqrt(MEGAPIXELS * 1e6 / (image.width * image.height))
    pixels = np.asarray(image.resize((round(scale * image.width), round(scale * image.height))))
    grain = GRAIN * np.random.default_rng(number).standard_normal((*pixels.shape[:2], 1), np.float32)
    path = Path("enlarged", photo.parent.name, f"{number}.jpg").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels + grain).round().clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return path


def enlarge_some(photos: list[Path]) -> list[Path]:
    """Enlarge photos from all over the list, and return the copies."""
    stride = math.ceil(len(photos) / ENLARGED_COUNT)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(enlarge, photos[::stride], range(ENLARGED_COUNT)))


def linked_dataset(photos: list[Path], count: int, folder: Path) -> dict[str, str]:
    """Fill class folders with so many links, going through the photos again and again. Return the study's entry."""
    for number, photo in enumerate(islice(cycle(photos), count)):
        link = folder / photo.parent.name / f"{number}{photo.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(photo)
    return {"kind": "folder", "path": str(folder)}
