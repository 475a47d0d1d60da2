"""The images that stages are timed on."""

import random
from dataclasses import dataclass, replace

import numpy as np
import torch

from loaderbench.host.hardware import usable_memory
from loaderbench.manifest import Dataset, Entry
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.decoding import down_to, jpeg_size, open_reduced, reduction
from loaderkit.media.image.steps import Crop

MOST_IMAGES, MOST_WEIGHED = 64, 4096
RANKS = 8
IN_A_ROW, DRAWN = 4, 32  # crops of one image that are timed, and that those are chosen from
MOST_PIXELS = 100_000_000  # so that a pass over large photos ends soon
MEMORY_PER_PIXEL = 24  # decoded images are kept, and take at most an eighth of the memory


@dataclass
class Picked:
    entry: Entry
    seed: int  # that draws its crop
    encoded: bytes
    upper_part: bytes  # down to its crop's last row, for decoders that can stop there
    by: int  # its crop lets it be decoded so many times smaller
    pixels: np.ndarray  # at that scale, as is the next
    region: Region
    alike: list[tuple[int, Region]]  # seeds and regions of crops at the same scale, from small to large


def pick(dataset: Dataset, crop: Crop | None, seed: int) -> list[Picked]:
    """From the smallest file to the largest at even steps, as decoding takes longer for more bytes."""
    weighed = set(random.Random(seed).sample(range(dataset.count), min(dataset.count, MOST_WEIGHED)))
    entries = [entry for entry in dataset.entries() if entry.id in weighed]
    entries.sort(key=lambda entry: dataset.path(entry).stat().st_size)
    pixels = sum(entry.width * entry.height for entry in entries) // len(entries)
    fitting = min(MOST_PIXELS, usable_memory() // MEMORY_PER_PIXEL) // pixels
    count = max(min(MOST_IMAGES, len(entries), fitting), 1)
    chosen = [entries[int((place + 0.5) * len(entries) / count)] for place in range(count)]
    seeds = [_seed_for(entry, crop, MOST_IMAGES * seed + place, 3 * place + seed) for place, entry in enumerate(chosen)]
    return [_decoded(dataset, entry, crop, own) for entry, own in zip(chosen, seeds, strict=True)]


def in_cache(sample: list[Picked]) -> list[Picked]:
    """As many, but each several times in a row. A loader transforms an image that it has only just decoded."""
    hot = []
    for place in range(len(sample)):
        row, step = divmod(place, IN_A_ROW)
        each = sample[min(row * IN_A_ROW + IN_A_ROW // 2, len(sample) - 1)]
        # Reducing a crop can take several times as long as enlarging one, so they are of every size, evenly.
        rank = (step + ((3 * row + each.seed // RANKS) % RANKS + 0.5) / RANKS) / IN_A_ROW
        seed, region = each.alike[int(rank * len(each.alike))]
        hot.append(replace(each, seed=seed, region=region))
    return hot


def _region(entry: Entry, crop: Crop | None, seed: int) -> Region:
    torch.default_generator.manual_seed(seed)
    return draw_region(crop, entry.width, entry.height) if crop else (0, 0, entry.width, entry.height)


def _seed_for(entry: Entry, crop: Crop | None, number: int, rank: int) -> int:
    """A crop that ends lower takes longer to decode. So a few images get crops of every rank, and not of chance's."""
    seeds = range(RANKS * number, RANKS * (number + 1))
    return sorted(seeds, key=lambda seed: _region(entry, crop, seed)[3])[rank % RANKS]


def _decoded(dataset: Dataset, entry: Entry, crop: Crop | None, seed: int) -> Picked:
    encoded = dataset.read(entry)

    def scaled(seed: int) -> tuple[int, Region]:
        left, top, right, bottom = _region(entry, crop, seed)
        by = reduction(bottom - top, right - left, crop.size) if crop and jpeg_size(encoded) else 1
        return by, (left // by, top // by, right // by, bottom // by)

    by, region = scaled(seed)
    drawn = {each: scaled(each) for each in (seed, *range(DRAWN * seed + 1, DRAWN * (seed + 1)))}
    alike = [(each, box) for each, (its_by, box) in drawn.items() if its_by == by]
    alike.sort(key=lambda pair: min(pair[1][2] - pair[1][0], pair[1][3] - pair[1][1]))
    upper_part = down_to(encoded, _region(entry, crop, seed)[3]) if jpeg_size(encoded) else encoded
    return Picked(entry, seed, encoded, upper_part, by, np.array(open_reduced(encoded, by)), region, alike)
