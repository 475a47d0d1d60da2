"""The stages as every env can do them: with Pillow, torchvision and the tuned recipe's code."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderbench.ceilings.sample import Picked, in_cache
from loaderbench.ceilings.timing import Work
from loaderkit.dataset.manifest import Target
from loaderkit.feeding.batches import BatchFiller, batch_of
from loaderkit.media.image.decoding import decode, open_reduced
from loaderkit.media.image.transform import Example, Transform

Forms = dict[tuple[str, str], Work]  # by stage and library; each does the whole sample


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    decoded: Any = (
        np.asarray if getattr(transform, "on_tensors", True) else Image.fromarray
    )  # as it has them in a loader
    hot, scaled = in_cache(sample), any(each.by > 1 for each in sample)
    images = {each.entry.id: decoded(each.pixels) for each in hot}
    inputs = [(each.seed, images[each.entry.id], _target(each)) for each in hot]

    def transform_one(seed: int, image: Any, target: Target) -> Example:
        if scaled:  # the crop must be the one that the scale was chosen for
            torch.default_generator.manual_seed(seed)
        return transform(seed, image, target)

    examples = [transform_one(*each) for each in inputs]
    fill = BatchFiller(transform.deferred if on_cpu else None, transform.shape[2], len(sample), torch.device("cpu"))

    def each_of(function: Any, arguments: list[Any]) -> Work:
        return lambda: all(function(*each) is not None for each in arguments)

    found = {
        ("decode", "Pillow"): each_of(_with_pillow, [(each,) for each in sample]),
        ("transform", "tuned"): each_of(transform_one, inputs),
        ("collate", "tuned"): lambda: batch_of(*fill(map(dict, examples))),
    }
    if any(each.by == 1 for each in sample):  # it has no smaller scales, so those are left to Pillow
        found["decode", "torchvision"] = each_of(_with_torchvision, [(each,) for each in sample])
    return found


def _with_pillow(picked: Picked) -> object:
    return open_reduced(picked.upper_part, picked.by).load()


def _with_torchvision(picked: Picked) -> object:
    return decode(picked.encoded) if picked.by == 1 else _with_pillow(picked)


def _target(picked: Picked) -> Target:
    if "boxes" not in (target := picked.entry.target):
        return target
    return target | {"boxes": [[value / picked.by for value in box] for box in target["boxes"]]}
