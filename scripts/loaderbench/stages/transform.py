"""The stage that tries a user's own transform on a dataset's most unusual images, before anything is converted."""

import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

from loaderbench.errors import UserError
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.request import load_transform
from loaderbench.runner.user_errors import UserCode
from loaderbench.schema.jobs import TransformJob
from loaderbench.schema.records import TransformResult
from loaderkit.dataset.manifest import Entry, labels_of
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.decoding import open_image

SPREAD = 32  # images at even steps through the dataset, besides the extremes
TRIES = 3  # for each image, as a random step may apply only now and then
# The images with the least and the most of each of these are tried.
EXTREMES: list[Callable[[Entry], float]] = [
    lambda entry: entry.width,
    lambda entry: entry.height,
    lambda entry: entry.width / entry.height,
    lambda entry: len(labels_of(entry.target)),
]


def run(job: TransformJob) -> TransformResult:
    dataset = open_dataset(job.dataset)
    code = UserCode(job.transform.file, str(job.transform.attribute))
    chosen = _choose(list(dataset.entries()))
    with code.explained_errors("can't be imported"):
        transform = Plain(load_transform(job.transform, dataset))
    first_image_of: dict[str, str] = {}  # for each type and shape of output, the first image that gave it
    seconds_of: dict[int, list[float]] = {entry.id: [] for entry in chosen}
    for entry in chosen * TRIES:
        with code.explained_errors(f"fails on {_describe(entry)}"):
            encoded = dataset.read(entry)
            started = time.perf_counter()
            image, target = transform(open_image(encoded), entry.target)
            seconds_of[entry.id].append(time.perf_counter() - started)
            _require_valid(image, target)
        output = f"{image.dtype} {'×'.join(map(str, image.shape))}"
        first_image_of.setdefault(output, _describe(entry))
        if len(first_image_of) > 1:
            both = " and ".join(f"{kind} for {name}" for kind, name in first_image_of.items())
            raise UserError(
                f"{code.definition()}: {code.name} gives {both}. A batch needs one shape, so resize or crop"
            )
    # Each image's first try is left out, as a transform may import or compile something when it first needs it.
    sample_s = fmean(fmean(seconds[1:]) for seconds in seconds_of.values())
    return TransformResult(headline=f"gives {output}", shape=list(image.shape), sample_s=sample_s)


def _choose(entries: list[Entry]) -> list[Entry]:
    chosen = []
    for measure in EXTREMES:
        chosen += [min(entries, key=measure), max(entries, key=measure)]
    stride = len(entries) // SPREAD + 1
    return chosen + entries[::stride]


def _describe(entry: Entry) -> str:
    name = entry.file if entry.in_source else f"image {entry.id}"
    return f"{name} ({entry.width}×{entry.height})"


def _require_valid(image: np.ndarray, target: dict[str, Any]) -> None:
    if "boxes" in target and target["boxes"].size != 4 * len(target["labels"]):
        raise ValueError(f"it returns {len(target['labels'])} labels, and boxes of shape {target['boxes'].shape}")
    if not np.isfinite(image).all():
        raise ValueError("it returns values that are not finite")
