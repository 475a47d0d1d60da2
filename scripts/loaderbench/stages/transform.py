"""Try a user's own transform on a dataset's oddest images, before anything is converted for it."""

from collections.abc import Callable

import numpy as np

from loaderbench.errors import UserError
from loaderbench.manifest import Dataset, Entry, labels_of
from loaderbench.runner.blame import OwnCode
from loaderbench.runner.request import load_transform
from loaderbench.schema.jobs import TransformJob
from loaderbench.schema.records import TransformResult
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.transform import open_image

SPREAD = 32  # images at even steps through the dataset, besides the extremes
TRIES = 3  # for each, as a step may apply only now and then
EXTREMES: list[Callable[[Entry], float]] = [
    lambda entry: entry.width,
    lambda entry: entry.height,
    lambda entry: entry.width / entry.height,
    lambda entry: len(labels_of(entry.target)),
]


def run(job: TransformJob) -> TransformResult:
    dataset, own = Dataset.open(job.dataset), OwnCode(job.transform.file, str(job.transform.attribute))
    entries = list(dataset.entries())
    chosen = [end(entries, key=key) for key in EXTREMES for end in (min, max)] + entries[:: len(entries) // SPREAD + 1]
    with own.blamed("can't be imported"):
        plain = Plain(load_transform(job.transform, dataset))
    seen: dict[str, str] = {}  # the first image that gave each kind of result
    for entry in chosen * TRIES:
        shown = f"{entry.file if entry.in_source else f'image {entry.id}'} ({entry.width}×{entry.height})"
        with own.blamed(f"fails on {shown}"):
            image, target = plain(open_image(dataset.read(entry)), entry.target)
            if "boxes" in target and target["boxes"].size != 4 * len(target["labels"]):
                raise ValueError(
                    f"it returns {len(target['labels'])} labels, and boxes of shape {target['boxes'].shape}"
                )
            if not np.isfinite(image).all():
                raise ValueError("it returns values that are not finite")
        seen.setdefault(f"{image.dtype} {'×'.join(map(str, image.shape))}", shown)
        if len(seen) > 1:
            both = " and ".join(f"{result} for {first}" for result, first in seen.items())
            raise UserError(f"{own.definition()}: {own.name} gives {both}. A batch needs one shape, so resize or crop")
    return TransformResult(headline=f"gives {next(iter(seen))}", shape=list(image.shape))
