"""A transform's steps as DALI's operators, with `python_function` for those that it has none for."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, math, types

from loaderkit.dataset.manifest import Target
from loaderkit.feeding.batches import use_one_thread
from loaderkit.feeding.request import Request
from loaderkit.media.image.operators import Division
from loaderkit.media.image.steps import CentreCrop, Crop, RandomCrop, Stretch

ATTEMPTS = 10


def classification(request: Request, division: Division, jpegs: Any) -> Any:
    images = _cropped(request, division.crop, jpegs, on_cpu=bool(division.python))
    flip = fn.random.coin_flip(probability=division.flip)
    if division.jitter:
        images = _jittered(images, division.jitter)
    if python := division.python:
        images, flip = fn.flip(images, horizontal=flip), 0
        images = _on_device(
            request,
            _in_python(request, lambda pixels: (python(pixels),), [images], ["HWC" if division.normalise else "CHW"]),
        )
    if not division.normalise:
        return images
    if not (division.cutout or division.erasing):
        return _normalised(division, images, flip)
    corner, extent = _erased_region(division, request.transform.shape, request.batch_size)
    region = {"anchor": corner, "shape": extent, "axis_names": "HW"}
    if request.tuned:  # erasing copies the image, which is a quarter of the size in uint8
        fill = [round(255 * value) for value in division.normalise.mean]
        return _normalised(division, fn.erase(images, fill_value=fill, **region), flip)
    return fn.erase(_normalised(division, images, flip), fill_value=[0], **region)


def detection(request: Request, division: Division, jpegs: Any, boxes: Any, labels: Any) -> tuple[Any, Any, Any]:
    """The images, and their labels and boxes. Padding has the label -1."""
    assert isinstance(division.crop, Stretch)
    size, flip = division.crop.size, fn.random.coin_flip(probability=division.flip)
    start, end, boxes, labels = _crop_keeping_boxes(_extent(jpegs), boxes, labels, flip, division.crop.keep_boxes)
    images = fn.resize(_decoded(request, jpegs), size=size, roi_start=start[::-1], roi_end=end[::-1])
    return _normalised(division, images, flip), labels, boxes * size[0]


def whole_transform(request: Request, jpegs: Any, ids: Any, targets: dict[int, Target]) -> tuple[Any, ...]:
    """The images, and for detection their labels and boxes."""

    def prepare(pixels: np.ndarray, sample_id: np.ndarray) -> tuple[np.ndarray, ...]:
        example = request.transform(sample_id.item(), pixels, targets[sample_id.item()])
        if "label" in example:
            return (example["image"],)
        boxes = np.vstack([example["boxes"], np.zeros(4)]).astype(np.float32)  # so that no tensor is empty
        return example["image"], np.append(example["labels"], -1), boxes

    inputs, layout = [_decoded(request, jpegs, on_cpu=True), ids], "HWC" if request.transform.deferred else "CHW"
    if not request.dataset.detection:
        return (_on_device(request, _in_python(request, prepare, inputs, [layout])),)
    images, labels, boxes = _in_python(request, prepare, inputs, [layout, "", ""])
    return _on_device(request, images), fn.pad(labels, fill_value=-1), fn.pad(boxes)


def _in_python(
    request: Request, function: Callable[..., tuple[Any, ...]], inputs: list[Any], layouts: list[str]
) -> Any:
    """DALI would call it for one sample after another, so it gets the batch, and threads of its own."""
    pool = ThreadPoolExecutor(max(request.workers, 1), initializer=use_one_thread)

    def for_batch(*columns: Any) -> Any:
        outputs = tuple(map(list, zip(*pool.map(function, *columns), strict=True)))
        return outputs if len(outputs) > 1 else outputs[0]

    settings = {"batch_processing": True, "num_outputs": len(layouts), "output_layouts": layouts}
    return fn.python_function(*inputs, function=for_batch, **settings)


def _on_device(request: Request, images: Any) -> Any:
    return images.gpu() if request.device.type == "cuda" else images


def _decodes_on_gpu(request: Request, on_cpu: bool) -> bool:
    return request.device.type == "cuda" and not on_cpu


def _decoded(request: Request, jpegs: Any, on_cpu: bool = False, decoder: Any = fn.decoders.image, **crop: Any) -> Any:
    # On a GPU it would by default upsample colour more crudely than every other decoder.
    device = "mixed" if _decodes_on_gpu(request, on_cpu) else "cpu"
    return decoder(jpegs, device=device, jpeg_fancy_upsampling=True, adjust_orientation=False, **crop)


def _cropped(request: Request, crop: Crop, jpegs: Any, on_cpu: bool) -> Any:
    if isinstance(crop, RandomCrop) and crop.scale[0] < 0.25 and crop.ratio[0] <= 3 / 4 and crop.ratio[1] >= 4 / 3:
        choice = {"random_area": crop.scale, "random_aspect_ratio": crop.ratio}
        # With nvImageCodec 0.9, decoding only a region on the GPU is reported to crash an H100 (nvImageCodec#55).
        if request.tuned and not _decodes_on_gpu(request, on_cpu):
            return fn.resize(_decoded(request, jpegs, on_cpu, fn.decoders.image_random_crop, **choice), size=crop.size)
        return fn.random_resized_crop(_decoded(request, jpegs, on_cpu), size=crop.size, **choice)
    images = _decoded(request, jpegs, on_cpu)
    if isinstance(crop, RandomCrop):  # so narrow a choice often has no crop that fits, and DALI then takes another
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
    """Its corner and sides, as torchvision draws them: the first of ten that fits, or else the middle."""

    def draw(low: float, high: float) -> Any:
        return low + (high - low) * fn.random.uniform(range=(0, 1), shape=ATTEMPTS)

    width, height = extent[0], extent[1]
    areas, ratios = width * height * draw(*crop.scale), math.exp(draw(*np.log(crop.ratio).tolist()))
    drawn = math.floor(math.sqrt(fn.stack(areas * ratios, areas / ratios, axis=1)) + 0.5)
    too_large = (drawn[:, 0] > width) | (drawn[:, 1] > height)
    places = types.Constant(np.arange(ATTEMPTS, dtype=np.int32))
    first = fn.reductions.min(math.min(places + too_large * ATTEMPTS, ATTEMPTS))
    middle = math.floor(math.min(extent, fn.stack(height * crop.ratio[1], width / crop.ratio[0])) + 0.5)
    sides, fitted = fn.cat(drawn, fn.reshape(middle, shape=(1, 2)))[first], first < ATTEMPTS
    anywhere = fn.random.uniform(range=(0, 0.9999), shape=2) * (extent - sides + 1)
    return math.floor(anywhere * fitted + (extent - sides) / 2 * (1 - fitted)), sides


def _jittered(images: Any, magnitudes: dict[str, float]) -> Any:
    factors = {name: fn.random.uniform(range=(max(1 - by, 0), 1 + by)) for name, by in magnitudes.items()}
    if "saturation" in factors:
        images = fn.saturation(images, saturation=factors.pop("saturation"))
    if "contrast" in factors:  # around the image's own mean, where DALI would take mid-grey
        grey = fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY)
        factors["contrast_center"] = fn.reductions.mean(grey).cpu()
    return fn.brightness_contrast(images, **factors) if factors else images


def _erased_region(division: Division, shape: tuple[int, ...], batch_size: int) -> tuple[Any, Any]:
    """Its top and left, and its height and width."""
    if side := division.cutout:
        return math.floor(fn.random.uniform(range=(0, shape[1] - side + 0.99), shape=2)), (side, side)
    step, like = division.erasing, torch.empty(shape)

    def draw() -> np.ndarray:
        top, left, height, width, _ = step.get_params(like, step.scale, step.ratio, [0.0])
        erases = torch.rand(1) < step.p and (height, width) != shape[1:]  # the whole image means that none fitted
        return np.array([top, left, height, width] if erases else [0] * 4, np.float32)

    regions = fn.external_source(lambda: [draw() for _ in range(batch_size)], dtype=types.FLOAT)
    return regions[:2], regions[2:]


def _normalised(division: Division, images: Any, flip: Any) -> Any:
    mean, std = ([255 * value for value in values] for values in division.normalise or ())
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mean=mean, std=std, mirror=flip)


def _crop_keeping_boxes(extent: Any, boxes: Any, labels: Any, flip: Any, augment: bool) -> tuple[Any, ...]:
    """The crop's corners, the boxes as shares of it, and their labels. Padding has the label -1."""
    start, end = extent * 0, extent
    # An inside-out box changes no minimum or maximum, and saves every step from an empty tensor.
    has_boxes = labels.shape()[0] > 0
    boxes = fn.cat(boxes, fn.reshape(fn.cat(extent, start), shape=(1, 4)))
    labels = fn.cat(labels, np.array([-1], np.int32))
    if augment:
        before = math.floor(fn.reductions.min(boxes[:, :2], axes=0))
        after = extent - math.ceil(fn.reductions.max(boxes[:, 2:], axes=0) - 0.001)
        start = math.floor(fn.random.uniform(range=(0, 0.9999), shape=2) * (before + 1)) * has_boxes
        end = extent - math.floor(fn.random.uniform(range=(0, 0.9999), shape=2) * (after + 1)) * has_boxes
    relative = math.clamp((boxes - fn.cat(start, start)) / fn.cat(end - start, end - start), 0, 1)
    mirrored = 1 - fn.stack(relative[:, 2], 1 - relative[:, 1], relative[:, 0], 1 - relative[:, 3], axis=1)
    return start, end, fn.pad(mirrored * flip + relative * (1 - flip)), fn.pad(labels, fill_value=-1)


def _extent(jpegs: Any) -> Any:
    """Width and height."""
    return fn.peek_image_shape(jpegs, dtype=types.FLOAT)[1::-1]
