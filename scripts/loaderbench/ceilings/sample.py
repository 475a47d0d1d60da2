"""Picking the images that the stages of loading are timed on, each with a random crop.

So few images are timed that chance would skew the result. So images and crops are picked by stratified sampling: they
are sorted by what makes them slow, and taken evenly from that order.

A ceiling must be an upper bound for every loader. So where a transform starts with a usual crop, a JPEG is decoded at
the smallest scale that any loader uses, which is that of FFCV's decoder. For any other transform it is decoded as far,
and at the scale, that the tuned recipe asks for.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from loaderbench.host.hardware import usable_memory
from loaderkit.dataset.manifest import Dataset, Entry
from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.decoded_part import DecodedPart
from loaderkit.media.image.decoding import down_to, jpeg_size, open_reduced, reduction
from loaderkit.media.image.photos import ROWS_NEEDED
from loaderkit.media.image.steps import Crop
from loaderkit.media.transform import Transform

MOST_IMAGES = 64
MOST_CANDIDATES = 4096  # images whose files' sizes are looked up
STRATA = 8  # crops are sorted into this many strata, and each stratum gets an equal share of the images
IN_A_ROW = 4  # the number of crops of one image that are transformed in a row
DRAWN = 32  # the number of random crops that those are chosen from
MOST_PIXELS = 100_000_000  # so that a pass over large photos ends soon
MEMORY_PER_PIXEL = 24  # 3 bytes times 8, so that the decoded images take at most an eighth of the memory

PartOf = Callable[[Entry, int], DecodedPart]  # from a sample and a seed to the part of its JPEG that is decoded


@dataclass(frozen=True)
class DrawnCrop:
    seed: int  # the seed that gives this crop
    reduction: int  # for this crop, the JPEG can be decoded at 1/reduction of its size
    region: Region  # in the reduced image

    @property
    def shorter_side(self) -> int:
        left, top, right, bottom = self.region
        return min(right - left, bottom - top)


@dataclass
class Picked:
    entry: Entry
    seed: int  # the seed that gives its crop
    encoded: bytes
    upper_part: bytes  # the file as far as the crop's last row, for decoders that can stop there
    reduction: int  # it is decoded at 1/reduction of its size
    pixels: np.ndarray  # the reduced image, which `region` refers to
    region: Region
    alike: list[DrawnCrop]  # crops with the same reduction, from small to large


def pick(dataset: Dataset, crop: Crop | None, seed: int, transform: Transform | None = None) -> list[Picked]:
    """Returns images from the smallest file to the largest at even steps, as decoding takes longer for more bytes."""
    candidates = set(random.Random(seed).sample(range(dataset.count), min(dataset.count, MOST_CANDIDATES)))
    entries = [entry for entry in dataset.entries() if entry.id in candidates]
    entries.sort(key=lambda entry: dataset.path(entry).stat().st_size)
    mean_pixels = sum(entry.width * entry.height for entry in entries) // len(entries)
    fitting = min(MOST_PIXELS, usable_memory() // MEMORY_PER_PIXEL) // mean_pixels
    count = max(min(MOST_IMAGES, len(entries), fitting), 1)
    part_of = partial(_decoded_part, crop, transform)
    picked = []
    for place in range(count):
        entry = entries[int((place + 0.5) * len(entries) / count)]
        crop_seed = _seed_for(entry, part_of, number=MOST_IMAGES * seed + place, stratum=3 * place + seed)
        picked.append(_decoded(dataset, entry, part_of, crop_seed))
    return picked


def in_cache(sample: list[Picked]) -> list[Picked]:
    """Returns a list as long as `sample`, in which some of its images each come IN_A_ROW times, with different crops.

    Repeating an image keeps it in the CPU's cache, as it is in a loader, which transforms what it has just decoded.
    """
    repeated = []
    for place in range(len(sample)):
        row, step = divmod(place, IN_A_ROW)
        image = sample[min(row * IN_A_ROW + IN_A_ROW // 2, len(sample) - 1)]
        # Scaling a crop down can take several times as long as scaling one up, so the crops are spread evenly over all
        # sizes.
        stratum = (3 * row + image.seed // STRATA) % STRATA
        quantile = (step + (stratum + 0.5) / STRATA) / IN_A_ROW
        crop = image.alike[int(quantile * len(image.alike))]
        repeated.append(replace(image, seed=crop.seed, region=crop.region))
    return repeated


def _decoded_part(crop: Crop | None, transform: Transform | None, entry: Entry, seed: int) -> DecodedPart:
    asked_for = transform.decoded_part(entry, Draws(seed)) if transform else None
    if not crop:
        return asked_for or DecodedPart((0, 0, entry.width, entry.height), reduction=1)
    region = asked_for.region if asked_for else draw_region(crop, entry.width, entry.height, Draws(seed))
    left, top, right, bottom = region
    return DecodedPart(region, reduction(bottom - top, right - left, crop.size))


def _last_row(entry: Entry, part_of: PartOf, seed: int) -> int:
    *_, bottom = part_of(entry, seed).region
    return bottom


def _seed_for(entry: Entry, part_of: PartOf, number: int, stratum: int) -> int:
    """Returns the seed of a crop whose last row is in the given stratum.

    A crop that ends lower takes longer to decode. Choosing the stratum spreads the crops evenly even over a few images.
    """
    seeds = range(STRATA * number, STRATA * (number + 1))
    return sorted(seeds, key=lambda seed: _last_row(entry, part_of, seed))[stratum % STRATA]


def _decoded(dataset: Dataset, entry: Entry, part_of: PartOf, seed: int) -> Picked:
    encoded = dataset.read(entry)
    is_jpeg = jpeg_size(encoded) is not None

    def draw(seed: int) -> DrawnCrop:
        part = part_of(entry, seed)
        left, top, right, bottom = part.region
        by = part.reduction if is_jpeg else 1
        return DrawnCrop(seed, by, (left // by, top // by, right // by, bottom // by))

    chosen = draw(seed)
    others = [draw(other) for other in range(DRAWN * seed + 1, DRAWN * (seed + 1))]
    alike = [drawn for drawn in (chosen, *others) if drawn.reduction == chosen.reduction]
    rows_decoded = min(_last_row(entry, part_of, seed) + ROWS_NEEDED * chosen.reduction, entry.height)
    return Picked(
        entry=entry,
        seed=seed,
        encoded=encoded,
        upper_part=down_to(encoded, rows_decoded) if is_jpeg else encoded,
        reduction=chosen.reduction,
        pixels=np.array(open_reduced(encoded, chosen.reduction)),
        region=chosen.region,
        alike=sorted(alike, key=lambda drawn: drawn.shorter_side),
    )
