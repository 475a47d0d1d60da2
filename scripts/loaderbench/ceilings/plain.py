"""The stages of loading images as every env can do them: with Pillow and the tuned recipe's code."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderbench.ceilings.sample import Picked, in_cache
from loaderbench.ceilings.timing import Work, for_each
from loaderkit.dataset.manifest import Target
from loaderkit.media.image.arrays import from_pillow
from loaderkit.media.image.batching import BatchFiller, batch_of
from loaderkit.media.image.decoding import RAW_HEADER, decode, decode_jpeg, jpeg_size, open_image
from loaderkit.media.transform import Transform

Forms = dict[tuple[str, str], Work]  # the work of one pass, by (stage, library)


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    """Returns each way of decoding, transforming and collating the sample."""
    # The transform gets its images decoded, in the form that it has them in a loader.
    as_decoded: Any = Image.fromarray if getattr(transform, "fast_steps", True) is None else _with_padding
    repeated = in_cache(sample)
    images = {picked.entry.id: as_decoded(picked.pixels) for picked in repeated}
    inputs = [(picked.seed, images[picked.entry.id], _scaled_target(picked)) for picked in repeated]
    if any(picked.reduction > 1 for picked in sample):  # each crop must be the one that its scale was chosen for
        transform = transform.seeded_by(int)  # so the seed stands in for the sample's id
    examples = [transform(*arguments) for arguments in inputs]
    fill = BatchFiller(transform.deferred if on_cpu else None, transform.shape[2], len(sample), torch.device("cpu"))

    undecoded = [(picked,) for picked in sample]
    return {
        ("decode", "Pillow"): for_each(_decode, undecoded),
        ("transform", "tuned"): for_each(transform, inputs),
        ("collate", "tuned"): lambda: batch_of(*fill(map(dict, examples))),
    }


def _with_padding(pixels: np.ndarray) -> np.ndarray:
    return from_pillow(Image.fromarray(pixels))


def _decode(picked: Picked) -> object:
    size = jpeg_size(picked.upper_part)
    if size is not None:
        return decode_jpeg(picked.upper_part, size, picked.reduction)
    return decode(picked.encoded) if RAW_HEADER.match(picked.encoded) else open_image(picked.encoded).load()


def _scaled_target(picked: Picked) -> Target:
    target = picked.entry.target
    if "boxes" not in target:
        return target
    return target | {"boxes": (np.array(target["boxes"]) / picked.reduction).tolist()}
