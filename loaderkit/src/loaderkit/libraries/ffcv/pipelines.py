"""A transform's steps as the pipelines of an FFCV loader."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import decoders
from ffcv.pipeline import PipelineSpec

from loaderkit.feeding.batches import Batch
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Request
from loaderkit.libraries.ffcv.decoders import BoxKeepingDecoder, ScalingDecoder
from loaderkit.libraries.ffcv.operations import CompiledApart, Finish, InPython
from loaderkit.libraries.ffcv.seeding import Seeded, SeededCropDecoder, Seeds, SeedsOf
from loaderkit.libraries.ffcv.store import IMAGE_COLUMN, read_table, read_targets
from loaderkit.media.image.batching import BatchFiller
from loaderkit.media.image.operators import Division
from loaderkit.media.image.steps import CentreCrop, Crop, Normalise, RandomCrop, Stretch

JITTERS = {
    "brightness": transforms.RandomBrightness,
    "contrast": transforms.RandomContrast,
    "saturation": transforms.RandomSaturation,
}


def all_in_python(request: Request, path: str, pool: ThreadPoolExecutor) -> dict[str, Any]:
    """Returns pipelines whose one output is a Batch. FFCV only reads the bytes."""
    targets = read_targets(path, request.dataset)
    images = read_table(path)[IMAGE_COLUMN]
    fill = request.batch_filler()

    def prepare(padded: np.ndarray, index: int) -> Example:
        data = padded[: images["size"][index]]
        is_raw = images["mode"][index]
        source = data.reshape(images["height"][index], -1, 3) if is_raw else data.tobytes()
        return request.transform(index, source, targets[index])

    def make_batch(files: np.ndarray, indices: np.ndarray) -> Batch:
        return fill(pool.map(prepare, files, indices.tolist()))

    return {"image": PipelineSpec("image", decoders.BytesDecoder(), [InPython(make_batch)]), "target": None, "id": None}


def with_operations(request: Request, division: Division, pool: ThreadPoolExecutor, seeds: Seeds) -> dict[str, Any]:
    """Returns pipelines whose outputs are the images, their targets and their ids."""
    fields = {"image": _image_pipeline(request, division, pool, seeds), "id": [decoders.IntDecoder()]}
    if not request.dataset.detection:
        fields["target"] = [decoders.IntDecoder()]
    return fields


def _image_pipeline(request: Request, division: Division, pool: ThreadPoolExecutor, seeds: Seeds) -> list[Any]:
    steps = [_decoder(request, division.crop)]
    decoder_flips = isinstance(division.crop, Stretch) and division.crop.keep_boxes
    flip = 0 if decoder_flips else division.flip
    finishes_in_one_pass = request.tuned and request.device.type == "cpu"
    if flip and (division.python or not finishes_in_one_pass):
        steps.append(Seeded(transforms.RandomHorizontalFlip(flip), seeds.for_next_operation(), in_place=False))
        flip = 0
    for name, magnitude in division.jitter.items():
        steps.append(Seeded(JITTERS[name](magnitude, p=1.0), seeds.for_next_operation()))
    if division.python:
        steps.append(_python_steps(request, division, pool, seeds.for_next_operation()))
    if not division.normalise:  # the steps in Python have finished the images
        return steps

    if finishes_in_one_pass:
        shape = (request.batch_size, *request.transform.shape[1:], 3)
        return [*steps, Finish(shape, division.normalise, flip, division.cutout, seeds.for_next_operation())]
    if division.cutout:  # it comes before normalising here, so the square gets the mean colour
        fill = tuple(round(255 * mean) for mean in division.normalise.mean)
        steps.append(Seeded(transforms.Cutout(division.cutout, fill), seeds.for_next_operation()))
    return steps + _normalising_steps(request, division.normalise)


def _decoder(request: Request, crop: Crop) -> Any:
    size = request.dataset.size
    if not request.dataset.resize and crop == CentreCrop((size, size), size):  # the crop is the whole image
        return decoders.SimpleRGBImageDecoder()
    if isinstance(crop, Stretch):
        return BoxKeepingDecoder(crop.size, crop.keep_boxes)
    if request.tuned:
        return ScalingDecoder(crop)
    if isinstance(crop, RandomCrop):
        return SeededCropDecoder(crop.size, scale=tuple(map(float, crop.scale)), ratio=tuple(map(float, crop.ratio)))
    return decoders.CenterCropRGBImageDecoder(crop.size, ratio=crop.size[0] / crop.shorter_side)


def _python_steps(request: Request, division: Division, pool: ThreadPoolExecutor, seeds_of: SeedsOf) -> InPython:
    """Returns the operation for the steps that FFCV has none for.

    FFCV would hand a torchvision step the whole batch, and all its images would get the same random draw.
    """

    def change_each(images: np.ndarray, indices: np.ndarray) -> Any:
        assert division.python
        return pool.map(division.python, images, seeds_of(indices).tolist())

    if division.normalise:
        return InPython(change_each, shape=(*request.transform.shape[1:], 3))
    fill = BatchFiller(normalise=None, width=0, batch_size=request.batch_size, device=request.device)

    def finish_each(images: np.ndarray, indices: np.ndarray) -> torch.Tensor:
        stacked, _ = fill({"image": image} for image in change_each(images, indices))
        return stacked

    return InPython(finish_each)


def _normalising_steps(request: Request, normalise: Normalise) -> list[Any]:
    """Returns the steps from uint8 images to the tensors that FFCV delivers."""
    mean = np.array(normalise.mean) * 255
    std = np.array(normalise.std) * 255
    if request.device.type == "cpu":
        normalising = CompiledApart(transforms.NormalizeImage(mean, std, np.float32))
        return [normalising, transforms.ToTensor(), transforms.ToTorchImage()]
    if request.tuned:  # `request.finish` copies and normalises them
        return [InPython(_pinned_copy)]
    from torchvision.transforms import Normalize  # as in FFCV's CIFAR-10 example; NormalizeImage would need CuPy

    return [
        transforms.ToTensor(),
        transforms.ToDevice(request.device),
        InPython(_once_copied),
        transforms.ToTorchImage(),
        transforms.Convert(torch.float32),
        Normalize(mean.tolist(), std.tolist()),
    ]


def _pinned_copy(images: np.ndarray, _: Any) -> torch.Tensor:
    """Returns a copy that FFCV won't fill again. Its memory is pinned already, so pin_memory() would copy nothing."""
    return torch.empty(images.shape, dtype=torch.uint8, pin_memory=True).copy_(torch.from_numpy(images))


def _once_copied(images: torch.Tensor, _: Any) -> torch.Tensor:
    """Waits for the copy. FFCV's thread would refill the pinned batch before a GPU five steps behind has copied it."""
    torch.cuda.current_stream().synchronize()
    return images
