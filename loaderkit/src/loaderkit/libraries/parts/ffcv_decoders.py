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
    """It has memory only for the crops. FFCV's own keep room for the largest image in every place of five batches."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery]:
        shape, dtype = (*self.size, 3), np.dtype("u1")
        return replace(state, jit_mode=True, shape=shape, dtype=dtype), AllocationQuery(shape, dtype)


class ScalingDecoder(CroppingDecoder):
    """Draws the crop first, and decodes at the scale that it needs, down to its last row."""

    def __init__(self, crop: RandomCrop | CentreCrop) -> None:
        super().__init__(crop.size)
        self.crop = crop

    def generate_code(self) -> Callable[..., Any]:
        crop, memory_read, parallel_range = self.crop, self.memory_read, Compiler.get_iterator()
        size, random = crop.size, isinstance(crop, RandomCrop)
        scale = np.array(crop.scale if isinstance(crop, RandomCrop) else (1, 1), float)
        ratio = np.array(crop.ratio, float) if isinstance(crop, RandomCrop) else size[0] / crop.shorter_side
        functions = (get_random_crop if random else get_center_crop, reduction, height_place, imdecode, resize_crop)
        draw, reduce, find_height, decode_jpeg, crop_and_resize = map(Compiler.compile, functions)

        def decode(indices: Any, images: Any, metadata: Any, state: Any) -> Any:
            set_parallel_chunksize(1)  # some crops take far longer, so equal shares would leave threads waiting
            for slot in parallel_range(len(indices)):
                field = metadata[indices[slot]]
                data = memory_read(field["data_ptr"], state)
                height, width = signed(field["height"]), signed(field["width"])
                top, left, rows, columns = draw(height, width, scale, ratio)
                bottom, right = top + max(rows, 1), left + max(columns, 1)
                if field["mode"]:  # raw
                    crop_and_resize(data.reshape(height, width, 3), top, bottom, left, right, images[slot])
                else:
                    # In two dimensions, as FFCV marks numba's own type of a flat byte array as read-only.
                    by, jpeg, place = reduce(rows, columns, size), data.reshape(1, -1).copy(), find_height(data)
                    if place:
                        height = min(bottom + ROWS_BELOW, height)
                        jpeg[0, place], jpeg[0, place + 1] = height // 256, height % 256
                    pixels = np.empty(((height + by - 1) // by, (width + by - 1) // by, 3), np.uint8)
                    decode_jpeg(jpeg, pixels, height, width, height, width, 0, 0, 1, by, False, False)
                    top, bottom, left, right = round(top / by), round(bottom / by), round(left / by), round(right / by)
                    crop_and_resize(pixels, top, bottom, left, right, images[slot])
            return images[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode


class BoxKeepingDecoder(CroppingDecoder):
    """A random crop that keeps the boxes, and a flip. FFCV's fields can't see each other, so it notes both."""

    def __init__(self, size: Size, augment: bool) -> None:
        super().__init__(size)
        self.augment = augment

    def generate_code(self) -> Callable[..., Any]:
        memory_read, parallel_range, augment = self.memory_read, Compiler.get_iterator(), self.augment
        decode_jpeg, crop_and_resize = Compiler.compile(imdecode), Compiler.compile(resize_crop)

        def decode(indices: Any, images: Any, metadata: Any, state: Any) -> Any:
            for slot in parallel_range(len(indices)):
                field = metadata[indices[slot]]
                height, width, keep = signed(field["height"]), signed(field["width"]), field["keep"]
                data = memory_read(field["data_ptr"], state)
                whole = np.empty((height, width, 3), np.uint8)
                if field["mode"]:  # raw
                    whole[:] = data.reshape(height, width, 3)
                else:
                    decode_jpeg(data, whole, height, width, height, width, 0, 0, 1, 1, False, False)
                left, top, right, bottom, flip = 0, 0, width, height, False
                if augment:
                    left, top = np.random.randint(0, keep[0] + 1), np.random.randint(0, keep[1] + 1)
                    right, bottom = (np.random.randint(keep[2], width + 1), np.random.randint(keep[3], height + 1))
                    flip = np.random.random() < 0.5
                crop_and_resize(whole, top, bottom, left, right, images[slot])
                if flip:
                    images[slot] = images[slot, :, ::-1].copy()
                crop = field["crop"]
                crop[0], crop[1], crop[2], crop[3], field["flip"] = left, top, right, bottom, flip
            return images[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode
