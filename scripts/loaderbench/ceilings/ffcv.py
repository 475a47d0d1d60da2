"""The stages by FFCV's compiled operators, as its tuned recipe runs them."""

from typing import Any

import numpy as np
from ffcv.libffcv import imdecode, resize_crop
from ffcv.pipeline.compiler import Compiler
from numba.typed import List

from loaderbench.ceilings.plain import Forms
from loaderbench.ceilings.sample import Picked, in_cache
from loaderkit.libraries.parts.ffcv_operations import Finish
from loaderkit.media.image.decoding import RAW_HEADER, jpeg_size
from loaderkit.media.image.operators import divide
from loaderkit.media.image.transform import Transform


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    """It has a form of the transform only if its operators do all the steps."""
    Compiler.set_num_threads(1)
    decode_jpeg, crop_and_resize = Compiler.compile(imdecode), Compiler.compile(resize_crop)

    @Compiler.compile
    def decode_all(jpegs: Any, facts: Any, room: Any) -> None:
        for place, (height, width, by) in enumerate(facts):
            decode_jpeg(jpegs[place], room, height, width, height, width, 0, 0, 1, by, False, False)

    @Compiler.compile
    def crop_all(pixels: Any, regions: Any, crops: Any) -> None:
        for place, (left, top, right, bottom) in enumerate(regions):
            crop_and_resize(pixels[place], top, bottom, left, right, crops[place])

    found: Forms = {}
    if any(jpeg_size(each.encoded) for each in sample):
        jpegs = List(np.frombuffer(each.upper_part, np.uint8).copy() for each in sample)
        facts = np.array(
            [(*(jpeg_size(each.upper_part) or (each.entry.height, each.entry.width)), each.by) for each in sample]
        )
        room = np.empty(max(each.pixels.size for each in sample), np.uint8)
        found["decode", "FFCV"] = lambda: decode_all(jpegs, facts, room)
    elif RAW_HEADER.match(sample[0].encoded):  # such pixels are used where they lie
        found["decode", "FFCV"] = lambda: None
    division = divide(transform, tuned=True, can_erase=False)
    if division and division.normalise and division.is_plain:
        hot = in_cache(sample)
        pixels, regions = List(each.pixels for each in hot), np.array([each.region for each in hot])
        crops = np.zeros((len(sample), *division.crop.size, 3), np.uint8)
        finish = Finish(crops.shape, division.normalise, division.flip, division.cutout).generate_code()
        found["transform", "FFCV"] = lambda: crop_all(pixels, regions, crops)
        found["collate", "FFCV"] = (lambda: finish(crops, None)) if on_cpu else crops.copy
    for work in found.values():
        work()  # compiles it once for all processes
    return found
