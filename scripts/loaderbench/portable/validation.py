"""A training transform without its augmentation."""

import copy
import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from loaderbench.portable.calling import Plain, as_tensors, is_albumentations
from loaderbench.portable.dataset import Dataset, Target, UserError
from loaderbench.portable.steps import Size, flatten, kind

CENTRE = 224 / 256  # of the shorter side, as ImageNet models are validated
TRIES = 16
ASK = "Give the one to validate with: make_loader(..., train=False, transform=...)"


def without_augmentation(given: Any, dataset: Dataset) -> Any:
    """Random steps are dropped, and a random crop becomes a central one. With boxes, the whole image is resized."""
    if hasattr(given, "without_augmentation"):
        return given.without_augmentation()
    # Of an odd size, so that any crop shows.
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8)).resize((1301, 1103))
    target: Target = {"labels": [0], "boxes": [[90, 80, 1200, 1000]]} if dataset.detection else {"label": 0}
    if is_albumentations(given):
        return _albumentations(given, np.array(image), dataset.detection)
    if kind(given) != "Compose":
        return _function(given, image, target)
    kept, inputs = list[Any](), (image, as_tensors(image, target)) if dataset.detection else (image,)
    for step in flatten(given):

        def call(step: Any = step, inputs: Any = inputs) -> Any:
            result = step(*copy.deepcopy(inputs))
            return result if dataset.detection else (result,)

        if _is_random(lambda: call()[0]):
            sizes = {_size(call()[0]) for _ in range(TRIES)}
            instead = _central(v2, type(step).__name__, sizes, _size(inputs[0]), dataset.detection)
        else:
            instead = [step]
        for each in instead:
            inputs = call(each, inputs)
        kept += instead
    return v2.Compose(kept)


def _central(library: Any, name: str, sizes: set[Size], before: Size, detection: bool) -> list[Any]:
    """What stands in for a random step that gave images of these sizes."""
    if len(sizes) > 1 or sizes == {before}:
        return []
    [size] = sizes
    shorter = round(max(size) / CENTRE)
    if library is v2:
        stretch, shrink, crop = v2.Resize(size), v2.Resize(shorter), v2.CenterCrop(size)
    else:
        stretch, shrink, crop = library.Resize(*size), library.SmallestMaxSize(shorter), library.CenterCrop(*size)
    return [stretch] if detection else [crop] if name == "RandomCrop" else [shrink, crop]


def _albumentations(given: Any, pixels: Any, detection: bool) -> Any:
    import albumentations

    kept = []
    for step in (step for step in given.transforms if step.p == 1):
        alone = Plain(albumentations.Compose([step], albumentations.BboxParams("pascal_voc")))
        target = {"labels": [0], "boxes": [[1, 1, 5, 5]]}
        if type(step).__name__ in ("Normalize", "ToFloat", "ToTensorV2"):
            kept.append(step)
            continue
        tries = [alone(Image.fromarray(pixels), target)[0] for _ in range(TRIES)]
        sizes, same = {each.shape[1:] for each in tries}, all(np.array_equal(each, tries[0]) for each in tries)
        instead = [step] if same else _central(albumentations, type(step).__name__, sizes, pixels.shape[:2], detection)
        pixels = albumentations.Compose(instead)(image=pixels)["image"] if pixels.dtype == np.uint8 else pixels
        kept += instead
    return albumentations.Compose(kept, given.processors["bboxes"].params if detection else None)


def _function(given: Any, image: Image.Image, target: Target) -> Any:
    """Its steps can't be seen, but flat colours show how it normalises, unless it changes them at random."""
    plain = Plain(given)
    if not _is_random(lambda: plain(image, target)[0]):
        return given
    first, colours, seen = plain(image, target)[0], np.array([[0, 0, 0], [255, 255, 255], [200, 120, 40]]), []
    for colour in colours:
        flat = Image.new("RGB", image.size, tuple(colour))
        tries = np.array([np.median(plain(flat, target)[0], axis=(1, 2)) for _ in range(TRIES)])
        seen.append(np.median(tries, axis=0))
        if len(first) != 3 or np.isclose(tries, seen[-1], atol=1e-4).all(axis=1).mean() <= 0.5:
            raise UserError(f"the transform changes colours at random, and a function's steps can't be left out. {ASK}")
    black, span = seen[0], seen[1] - seen[0]
    if first.dtype != np.float32 or not np.allclose(seen[2], black + span * colours[2] / 255, atol=1e-3 * span.max()):
        raise UserError(f"the transform does more to colours than normalising, and has random steps. {ASK}")
    crop = _central(v2, "", {first.shape[1:]}, (0, 0), "boxes" in target)
    normalise = v2.Normalize((-black / span).tolist(), (1 / span).tolist())
    return v2.Compose([*crop, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])


def _is_random(call: Callable[[], Any]) -> bool:
    def state() -> object:
        return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()

    before, first = state(), np.array(call())
    return state() != before or any(not np.array_equal(first, np.asarray(call())) for _ in range(TRIES))


def _size(image: Any) -> Size:
    return (image.height, image.width) if isinstance(image, Image.Image) else tuple(image.shape[-2:])
