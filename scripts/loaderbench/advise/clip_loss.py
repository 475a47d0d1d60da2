"""What shrinking loses of videos: the middle frame of a clip through its crop, from the original and from the copy."""

import random
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from loaderbench.advise.crops import Pair, draw_pairs, errors_of
from loaderbench.advise.types import Loss, LossResult
from loaderbench.audits.reference import seeded
from loaderbench.manifest import Dataset
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.video.presets.clip import Clip
from loaderkit.media.video.videos import encode, even, plain_frames, upright

CLIPS, DRAWS = 16, 2000
FRAMES = 16  # from the start of each are shrunk, so that the one in their middle is predicted from others


def measure(dataset: Dataset, shrinks: list[str], folder: Path) -> LossResult:
    entries, clip, side = list(dataset.entries()), Clip(dataset), dataset.size
    hows, pairs = {name: Shrink.named(name, "video") for name in shrinks}, {n: list[Pair]() for n in shrinks}
    with seeded(0):
        drawn = [(each, clip.draw(each.id, each.target).region) for each in random.choices(entries, k=DRAWS)]
    for entry, region in list({entry.id: (entry, region) for entry, region in drawn}.values())[:CLIPS]:
        frames = [upright(frame, entry.target["turn"]) for frame in islice(plain_frames(dataset.read(entry)), FRAMES)]
        for name, how in hows.items():
            copy = encode(frames, even(how.size_for(entry.width, entry.height)), how.encoding)
            both = frames[len(frames) // 2], upright(list(plain_frames(copy))[len(frames) // 2], 0)
            pairs[name].append(Pair(*(_crop(each, region, entry.width, entry.height, side) for each in both)))

    losses = {}
    zooms = [(side / min(box[2] - box[0], box[3] - box[1]), min(each.width, each.height)) for each, box in drawn]
    for name, how in hows.items():
        losses[name] = loss = Loss(
            pixels_kept=how.pixels_kept([(each.width, each.height) for each in entries]),
            enlarged=fmean(zoom * max(shorter / how.side, 1) > 1 for zoom, shorter in zooms),
            enlarged_before=fmean(zoom > 1 for zoom, _ in zooms),
            wider_view=None,
            **errors_of(pairs[name], comparable=True),
        )
        draw_pairs(pairs[name], name, True, not loss.unchanged).save(folder / LossResult.picture(name))
    return LossResult(losses=losses)


def _crop(frame: np.ndarray, region: tuple[float, ...], width: int, height: int, side: int) -> np.ndarray:
    """`region` is of a picture of that width and height."""
    left, top, right, bottom = np.multiply(region, [frame.shape[1] / width, frame.shape[0] / height] * 2).tolist()
    box = (left, top, min(right, frame.shape[1]), min(bottom, frame.shape[0]))
    return np.asarray(Image.fromarray(frame).resize((side, side), Image.Resampling.BILINEAR, box), np.float32)
