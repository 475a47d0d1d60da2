"""The stages by FFCV's compiled operators, as its tuned recipe runs them."""

from typing import Any

import numpy as np
from ffcv.libffcv import imdecode, resize_crop
from ffcv.pipeline.compiler import Compiler
from numba.typed import List

from loaderbench.ceilings.plain import Forms
from loaderbench.ceilings.sample import Picked, in_cache
from loaderkit.libraries.ffcv.operations import Finish
from loaderkit.media.image.decoding import RAW_HEADER, jpeg_size
from loaderkit.media.image.operators import Division, divide
from loaderkit.media.transform import Transform


def forms(sample: list[Picked], transform: Transform, on_cpu: bool) -> Forms:
    """Returns FFCV's forms of the stages. The transform is among them only if FFCV's operators can do all its steps."""
    Compiler.set_num_threads(1)
    works = _decoding(sample)
    division = divide(transform, tuned=True, can_erase=False)
    if division and division.normalise and division.is_plain:
        works |= _cropping_and_finishing(sample, division, on_cpu)
    for work in works.values():
        work()  # compiles it once for all processes
    return works


def _decoding(sample: list[Picked]) -> Forms:
    if not any(jpeg_size(picked.encoded) for picked in sample):
        is_raw = RAW_HEADER.match(sample[0].encoded)  # raw pixels are used in place, so decoding them costs nothing
        return {("decode", "FFCV"): lambda: None} if is_raw else {}
    decode_jpeg = Compiler.compile(imdecode)

    @Compiler.compile
    def decode_all(jpegs: Any, sizes: Any, room: Any) -> None:
        for place, (height, width, reduction) in enumerate(sizes):
            decode_jpeg(jpegs[place], room, height, width, height, width, 0, 0, 1, reduction, False, False)

    jpegs = List(np.frombuffer(picked.upper_part, np.uint8).copy() for picked in sample)
    rows = []
    for picked in sample:
        height, width = jpeg_size(picked.upper_part) or (picked.entry.height, picked.entry.width)
        rows.append((height, width, picked.reduction))
    sizes = np.array(rows)
    room = np.empty(max(picked.pixels.size for picked in sample), np.uint8)
    return {("decode", "FFCV"): lambda: decode_all(jpegs, sizes, room)}


def _cropping_and_finishing(sample: list[Picked], division: Division, on_cpu: bool) -> Forms:
    assert division.normalise
    crop_and_resize = Compiler.compile(resize_crop)

    @Compiler.compile
    def crop_all(pixels: Any, regions: Any, crops: Any) -> None:
        for place, (left, top, right, bottom) in enumerate(regions):
            crop_and_resize(pixels[place], top, bottom, left, right, crops[place])

    repeated = in_cache(sample)
    pixels = List(picked.pixels for picked in repeated)
    regions = np.array([picked.region for picked in repeated])
    crops = np.zeros((len(sample), *division.crop.size, 3), np.uint8)
    # Each pass has other seeds, or the share of flipped images would stay what chance made it the first time.
    seeds_of = np.random.default_rng(0).permutation
    finish = Finish(crops.shape, division.normalise, division.flip, division.cutout, seeds_of).generate_code()
    indices = np.arange(len(sample), dtype=np.uint32)
    return {
        ("transform", "FFCV"): lambda: crop_all(pixels, regions, crops),
        ("collate", "FFCV"): (lambda: finish(crops, None, indices)) if on_cpu else crops.copy,
    }
