"""A transform's steps as DALI's operators, with `python_function` for those that it has none for."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from loaderkit.dataset.manifest import Target
from loaderkit.feeding.randomness import Draws
from loaderkit.feeding.request import Request
from loaderkit.libraries.dali.in_python import InPython
from loaderkit.media.image.cropping import ATTEMPTS, draw_erased_region
from loaderkit.media.image.operators import Division
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop, Stretch

PADDING = -1  # the label of a box that only fills a tensor up
BELOW_ONE = 0.9999  # the top of a range whose draws are scaled and rounded down


def classification(request: Request, division: Division, jpegs: Any, in_python: InPython) -> Any:
    """Returns the node for the finished images."""
    python = division.python
    images = _cropped(request, division.crop, jpegs, on_cpu=bool(python))
    flip = fn.random.coin_flip(probability=division.flip)
    if division.jitter:
        images = _jittered(images, division.jitter)
    if python:
        images = fn.flip(images, horizontal=flip)
        flip = 0  # normalising would otherwise flip them
        layout = "HWC" if division.normalise else "CHW"
        images = in_python.map(lambda pixels, seed: (python(pixels, seed),), [images], [layout])
        images = _on_device(request, images)
    if not division.normalise:
        return images
    if not (division.cutout or division.erasing):
        return _normalised(division, images, flip)
    corner, extent = _erased_region(division, request.transform.shape, in_python)
    region = {"anchor": corner, "shape": extent, "axis_names": "HW"}
    if request.tuned:  # erasing copies the image, which is a quarter of the size in uint8
        fill = [round(255 * value) for value in division.normalise.mean]
        return _normalised(division, fn.erase(images, fill_value=fill, **region), flip)
    return fn.erase(_normalised(division, images, flip), fill_value=[0], **region)


def detection(request: Request, division: Division, jpegs: Any, boxes: Any, labels: Any) -> tuple[Any, Any, Any]:
    """Returns the nodes for the finished images, and for their labels and boxes, which are padded."""
    assert isinstance(division.crop, Stretch)
    size = division.crop.size
    flip = fn.random.coin_flip(probability=division.flip)
    start, end, boxes, labels = _crop_keeping_boxes(_extent(jpegs), boxes, labels, flip, division.crop.keep_boxes)
    images = fn.resize(_decoded(request, jpegs), size=size, roi_start=start[::-1], roi_end=end[::-1])
    return _normalised(division, images, flip), labels, boxes * size[0]


def whole_transform(
    request: Request, jpegs: Any, ids: Any, targets: dict[int, Target], in_python: InPython
) -> tuple[Any, ...]:
    """Runs all steps in Python. Returns the nodes for the images, and for detection their labels and boxes."""

    def prepare(pixels: np.ndarray, id_array: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
        sample_id = id_array.item()
        transform = request.transform.seeded_by(lambda _: seed)
        example = transform(sample_id, pixels, targets[sample_id])
        if "label" in example:
            return (example["image"],)
        boxes = np.vstack([example["boxes"], np.zeros(4)]).astype(np.float32)  # so that no tensor is empty
        return example["image"], np.append(example["labels"], PADDING), boxes

    inputs = [_decoded(request, jpegs, on_cpu=True), ids]
    layout = "HWC" if request.transform.deferred else "CHW"
    if not request.dataset.detection:
        return (_on_device(request, in_python.map(prepare, inputs, [layout])),)
    images, labels, boxes = in_python.map(prepare, inputs, [layout, "", ""])
    return _on_device(request, images), fn.pad(labels, fill_value=PADDING), fn.pad(boxes)


def _on_device(request: Request, images: Any) -> Any:
    return images.gpu() if request.device.type == "cuda" else images


def _decodes_on_gpu(request: Request, on_cpu: bool) -> bool:
    return request.device.type == "cuda" and not on_cpu


def _decoded(request: Request, jpegs: Any, on_cpu: bool = False, decoder: Any = fn.decoders.image, **crop: Any) -> Any:
    # On a GPU it would by default upsample colour more crudely than every other decoder.
    device = "mixed" if _decodes_on_gpu(request, on_cpu) else "cpu"
    return decoder(jpegs, device=device, jpeg_fancy_upsampling=True, adjust_orientation=False, **crop)


def _nearly_always_fits(crop: RandomCrop) -> bool:
    """Returns whether the crop's ranges of scale and ratio are so wide that a random region nearly always fits.

    Only then is DALI's own operator used, as it falls back to another region than torchvision when none fits.
    """
    return crop.scale[0] < 0.25 and crop.ratio[0] <= 3 / 4 and crop.ratio[1] >= 4 / 3


def _cropped(request: Request, crop: Crop, jpegs: Any, on_cpu: bool) -> Any:
    if isinstance(crop, RandomCrop) and _nearly_always_fits(crop):
        choice = {"random_area": crop.scale, "random_aspect_ratio": crop.ratio}
        # With nvImageCodec 0.9, decoding only a region on the GPU is reported to crash an H100 (nvImageCodec#55).
        if request.tuned and not _decodes_on_gpu(request, on_cpu):
            return fn.resize(_decoded(request, jpegs, on_cpu, fn.decoders.image_random_crop, **choice), size=crop.size)
        return fn.random_resized_crop(_decoded(request, jpegs, on_cpu), size=crop.size, **choice)
    images = _decoded(request, jpegs, on_cpu)
    # With narrow ranges often no region fits, and DALI's fallback is not torchvision's.
    if isinstance(crop, RandomCrop):
        start, sides = _random_region(crop, _extent(jpegs))
        return fn.resize(images, size=crop.size, roi_start=start[::-1], roi_end=(start + sides)[::-1])
    if not isinstance(crop, CentreCrop):
        return fn.resize(images, size=crop.size)
    if not request.dataset.resize and crop.size[0] == crop.shorter_side == request.dataset.size:
        return images
    extent = _extent(jpegs)
    side = fn.reductions.min(extent) * (crop.size[0] / crop.shorter_side)
    start = math.floor((extent - side) / 2)
    return fn.resize(images, size=crop.size, roi_start=start[::-1], roi_end=(start + side)[::-1])


def _random_region(crop: RandomCrop, extent: Any) -> tuple[Any, Any]:
    """Returns the corner and the sides, as torchvision draws them: the first of ten that fits, or else the middle."""

    # A graph has no branches, so it chooses by multiplying with conditions.
    def draw(low: float, high: float) -> Any:
        return low + (high - low) * fn.random.uniform(range=(0, 1), shape=ATTEMPTS)

    width = extent[0]
    height = extent[1]
    areas = width * height * draw(*crop.scale)
    ratios = math.exp(draw(*np.log(crop.ratio).tolist()))
    drawn = math.floor(math.sqrt(fn.stack(areas * ratios, areas / ratios, axis=1)) + 0.5)
    too_large = (drawn[:, 0] > width) | (drawn[:, 1] > height)
    places = types.Constant(np.arange(ATTEMPTS, dtype=np.int32))
    first = fn.reductions.min(math.min(places + too_large * ATTEMPTS, ATTEMPTS))
    middle = math.floor(math.min(extent, fn.stack(height * crop.ratio[1], width / crop.ratio[0])) + 0.5)
    sides = fn.cat(drawn, fn.reshape(middle, shape=(1, 2)))[first]
    fitted = first < ATTEMPTS
    anywhere = fn.random.uniform(range=(0, BELOW_ONE), shape=2) * (extent - sides + 1)
    return math.floor(anywhere * fitted + (extent - sides) / 2 * (1 - fitted)), sides


def _jittered(images: Any, magnitudes: dict[str, float]) -> Any:
    factors = {name: fn.random.uniform(range=(max(1 - most, 0), 1 + most)) for name, most in magnitudes.items()}
    if "saturation" in factors:
        images = fn.saturation(images, saturation=factors.pop("saturation"))
    if "contrast" in factors:  # around the image's own mean, where DALI would take mid-grey
        grey = fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY)
        factors["contrast_center"] = fn.reductions.mean(grey).cpu()
    return fn.brightness_contrast(images, **factors) if factors else images


def _erased_region(division: Division, shape: tuple[int, ...], in_python: InPython) -> tuple[Any, Any]:
    """Returns the region's top and left, and its height and width."""
    side = division.cutout
    if side:
        return math.floor(fn.random.uniform(range=(0, shape[1] - side + 0.99), shape=2)), (side, side)
    _, height, width = shape

    def draw(seed: int) -> np.ndarray:
        left, top, right, bottom = draw_erased_region(division.erasing, width, height, Draws(seed)) or (0, 0, 0, 0)
        return np.array([top, left, bottom - top, right - left], np.float32)

    regions = in_python.source(draw)
    return regions[:2], regions[2:]


def _normalised(division: Division, images: Any, flip: Any) -> Any:
    assert division.normalise
    mean = [255 * value for value in division.normalise.mean]
    std = [255 * value for value in division.normalise.std]
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mean=mean, std=std, mirror=flip)


def _crop_keeping_boxes(extent: Any, boxes: Any, labels: Any, flip: Any, augment: bool) -> tuple[Any, ...]:
    """Returns the crop's two corners, the boxes as shares of the crop, and their labels. The last two are padded."""
    start = extent * 0
    end = extent
    # Append a dummy box with swapped corners. It changes no minimum or maximum, and keeps the tensors from being empty.
    has_boxes = labels.shape()[0] > 0
    boxes = fn.cat(boxes, fn.reshape(fn.cat(extent, start), shape=(1, 4)))
    labels = fn.cat(labels, np.array([PADDING], np.int32))
    if augment:
        before = math.floor(fn.reductions.min(boxes[:, :2], axes=0))
        after = extent - math.ceil(fn.reductions.max(boxes[:, 2:], axes=0) - 0.001)
        start = math.floor(fn.random.uniform(range=(0, BELOW_ONE), shape=2) * (before + 1)) * has_boxes
        end = extent - math.floor(fn.random.uniform(range=(0, BELOW_ONE), shape=2) * (after + 1)) * has_boxes
    relative = math.clamp((boxes - fn.cat(start, start)) / fn.cat(end - start, end - start), 0, 1)
    mirrored = 1 - fn.stack(relative[:, 2], 1 - relative[:, 1], relative[:, 0], 1 - relative[:, 3], axis=1)
    return start, end, fn.pad(mirrored * flip + relative * (1 - flip)), fn.pad(labels, fill_value=PADDING)


def _extent(jpegs: Any) -> Any:
    """Returns the node for the images' width and height."""
    return fn.peek_image_shape(jpegs, dtype=types.FLOAT)[1::-1]
