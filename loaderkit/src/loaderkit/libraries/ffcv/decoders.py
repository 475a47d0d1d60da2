"""Decoders for FFCV's pipelines, built on its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ffcv.fields.decoders import SimpleRGBImageDecoder
from ffcv.fields.rgb_image import get_center_crop, get_random_crop
from ffcv.libffcv import imdecode, resize_crop
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from numba import set_parallel_chunksize

from loaderkit.media.image.decoding import ROWS_BELOW, height_place, reduction
from loaderkit.media.image.steps import CentreCrop, RandomCrop, Size

signed: Any = np.int64  # numba turns a mix of signed and unsigned numbers into floats


class CroppingDecoder(SimpleRGBImageDecoder):
    """A decoder that allocates only the crops. FFCV's own allocate the largest image for each slot of five batches."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery]:
        shape = (*self.size, 3)
        dtype = np.dtype("u1")
        return replace(state, jit_mode=True, shape=shape, dtype=dtype), AllocationQuery(shape, dtype)


class ScalingDecoder(CroppingDecoder):
    """Draws the crop first, and decodes at the scale that it needs, down to its last row."""

    def __init__(self, crop: RandomCrop | CentreCrop) -> None:
        super().__init__(crop.size)
        self.crop = crop

    def generate_code(self) -> Callable[..., Any]:
        crop = self.crop
        size = crop.size
        ratio: Any
        if isinstance(crop, RandomCrop):
            draw_crop = Compiler.compile(get_random_crop)
            scale = np.array(crop.scale, float)
            ratio = np.array(crop.ratio, float)
        else:
            draw_crop = Compiler.compile(get_center_crop)
            scale = np.ones(2)  # which it ignores
            ratio = size[0] / crop.shorter_side
        memory_read = self.memory_read
        parallel_range = Compiler.get_iterator()
        find_reduction = Compiler.compile(reduction)
        find_height = Compiler.compile(height_place)
        decode_jpeg = Compiler.compile(imdecode)
        crop_and_resize = Compiler.compile(resize_crop)

        def decode(indices: Any, images: Any, metadata: Any, state: Any) -> Any:
            set_parallel_chunksize(1)  # some crops take far longer, so equal shares would leave threads waiting
            for slot in parallel_range(len(indices)):
                field = metadata[indices[slot]]
                data = memory_read(field["data_ptr"], state)
                height = signed(field["height"])
                width = signed(field["width"])
                np.random.seed(field["seed"])
                top, left, rows, columns = draw_crop(height, width, scale, ratio)
                bottom = top + max(rows, 1)
                right = left + max(columns, 1)
                if field["mode"]:  # raw
                    crop_and_resize(data.reshape(height, width, 3), top, bottom, left, right, images[slot])
                else:
                    # In two dimensions, as FFCV marks numba's own type of a flat byte array as read-only.
                    jpeg = data.reshape(1, -1).copy()
                    place = find_height(data)
                    if place:  # a lower height in the header stops the decoder soon after the crop's last row
                        height = min(bottom + ROWS_BELOW, height)
                        jpeg[0, place] = height // 256
                        jpeg[0, place + 1] = height % 256
                    factor = find_reduction(rows, columns, size)
                    pixels = np.empty(((height + factor - 1) // factor, (width + factor - 1) // factor, 3), np.uint8)
                    decode_jpeg(jpeg, pixels, height, width, height, width, 0, 0, 1, factor, False, False)
                    crop_and_resize(
                        pixels,
                        round(top / factor),
                        round(bottom / factor),
                        round(left / factor),
                        round(right / factor),
                        images[slot],
                    )
            return images[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode


class BoxKeepingDecoder(CroppingDecoder):
    """Takes a random crop that keeps the boxes, and flips it.

    FFCV's pipelines for the image and the target can't see each other. So this decoder writes the crop and the flip
    into the table of samples, from which `_as_batch` reads them to move the boxes.
    """

    def __init__(self, size: Size, augment: bool) -> None:
        super().__init__(size)
        self.augment = augment

    def generate_code(self) -> Callable[..., Any]:
        augment = self.augment
        memory_read = self.memory_read
        parallel_range = Compiler.get_iterator()
        decode_jpeg = Compiler.compile(imdecode)
        crop_and_resize = Compiler.compile(resize_crop)

        def decode(indices: Any, images: Any, metadata: Any, state: Any) -> Any:
            for slot in parallel_range(len(indices)):
                field = metadata[indices[slot]]
                height = signed(field["height"])
                width = signed(field["width"])
                data = memory_read(field["data_ptr"], state)
                whole = np.empty((height, width, 3), np.uint8)
                if field["mode"]:  # raw
                    whole[:] = data.reshape(height, width, 3)
                else:
                    decode_jpeg(data, whole, height, width, height, width, 0, 0, 1, 1, False, False)
                left = top = 0
                right = width
                bottom = height
                flip = False
                if augment:
                    np.random.seed(field["seed"])
                    keep = field["keep"]
                    left = np.random.randint(0, keep[0] + 1)
                    top = np.random.randint(0, keep[1] + 1)
                    right = np.random.randint(keep[2], width + 1)
                    bottom = np.random.randint(keep[3], height + 1)
                    flip = np.random.random() < 0.5
                crop_and_resize(whole, top, bottom, left, right, images[slot])
                if flip:
                    images[slot] = images[slot, :, ::-1].copy()
                crop = field["crop"]
                crop[0] = left
                crop[1] = top
                crop[2] = right
                crop[3] = bottom
                field["flip"] = flip
            return images[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode
