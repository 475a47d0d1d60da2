"""The stages of loading images as every env can do them: with Pillow, torchvision and the tuned recipe's code."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderbench.ceilings.sample import Picked, in_cache
from loaderbench.ceilings.timing import Work, for_each
from loaderkit.dataset.manifest import Target
from loaderkit.media.image.batching import BatchFiller, batch_of
from loaderkit.media.image.decoding import decode, open_reduced
from loaderkit.media.transform import Transform

Forms = dict[tuple[str, str], Work]  # the work of one pass, by (stage, library)


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    """Returns each way of decoding, transforming and collating the sample."""
    # The transform gets its images decoded, in the form that it has them in a loader.
    as_decoded: Any = np.asarray if getattr(transform, "on_tensors", True) else Image.fromarray
    repeated = in_cache(sample)
    images = {picked.entry.id: as_decoded(picked.pixels) for picked in repeated}
    inputs = [(picked.seed, images[picked.entry.id], _scaled_target(picked)) for picked in repeated]
    if any(picked.reduction > 1 for picked in sample):  # each crop must be the one that its scale was chosen for
        transform = transform.seeded_by(int)  # so the seed stands in for the sample's id
    examples = [transform(*arguments) for arguments in inputs]
    fill = BatchFiller(transform.deferred if on_cpu else None, transform.shape[2], len(sample), torch.device("cpu"))

    undecoded = [(picked,) for picked in sample]
    works = {
        ("decode", "Pillow"): for_each(_with_pillow, undecoded),
        ("transform", "tuned"): for_each(transform, inputs),
        ("collate", "tuned"): lambda: batch_of(*fill(map(dict, examples))),
    }
    # torchvision can't decode at a reduced size, so such images go to Pillow.
    if any(picked.reduction == 1 for picked in sample):
        works["decode", "torchvision"] = for_each(_with_torchvision, undecoded)
    return works


def _with_pillow(picked: Picked) -> object:
    return open_reduced(picked.upper_part, picked.reduction).load()


def _with_torchvision(picked: Picked) -> object:
    return decode(picked.encoded) if picked.reduction == 1 else _with_pillow(picked)


def _scaled_target(picked: Picked) -> Target:
    target = picked.entry.target
    if "boxes" not in target:
        return target
    return target | {"boxes": (np.array(target["boxes"]) / picked.reduction).tolist()}
