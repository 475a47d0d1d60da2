"""The stages of loading images as every env can do them: with Pillow and the tuned recipe's code."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderbench.ceilings.sample import Picked, in_cache
from loaderbench.ceilings.timing import Work, for_each
from loaderkit.dataset.manifest import Target
from loaderkit.media.image.arrays import from_pillow, to_pillow
from loaderkit.media.image.batching import BatchFiller, batch_of
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.decoding import (
    RAW_HEADER,
    REDUCTIONS,
    decode,
    decode_jpeg,
    jpeg_size,
    open_image,
    open_reduced,
)
from loaderkit.media.image.photos import Photo, cut_out
from loaderkit.media.image.transform import Composed
from loaderkit.media.transform import Transform

Forms = dict[tuple[str, str], Work]  # the work of one pass, by (stage, library)


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    """Returns each way of decoding, transforming and collating the sample."""
    repeated = in_cache(sample)
    distinct = {picked.entry.id: picked for picked in repeated}
    images = {sample_id: _as_decoded(picked, transform) for sample_id, picked in distinct.items()}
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


def _as_decoded(picked: Picked, transform: Transform) -> Any:
    """Returns the decoded image in the form that the transform has it in a loader."""
    if isinstance(transform, Composed) and transform.fast_steps is None:
        return Image.fromarray(picked.pixels)
    if RAW_HEADER.match(picked.encoded):
        return picked.pixels
    if picked.reduction > 1 and not transform.steps.crop:
        return DecodedJpeg(picked)
    return _with_padding(Image.fromarray(picked.pixels))


def _with_padding(image: Image.Image) -> np.ndarray:
    return from_pillow(image).copy()  # writable, as the decoder's are, or they would be copied again to be resized


class DecodedJpeg(Photo):
    """A large JPEG that has been decoded at every scale, for steps that can't be given a smaller image in its place."""

    is_jpeg = True

    def __init__(self, picked: Picked) -> None:
        self.width = picked.entry.width
        self.height = picked.entry.height
        self._scales = {by: _with_padding(open_reduced(picked.encoded, by)) for by in (1, *REDUCTIONS)}

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        return cut_out(self._scales[by], region, by)

    def as_image(self) -> Image.Image:
        return to_pillow(self._scales[1])

    def metadata(self) -> dict[Any, Any]:
        return {}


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
