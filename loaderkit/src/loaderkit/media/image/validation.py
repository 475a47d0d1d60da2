"""A training transform without its augmentation."""

import copy
import math
import pickle
import random
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from loaderkit.dataset.manifest import Dataset, Target, UserError
from loaderkit.media.image.calling import Plain, as_tensors, is_albumentations
from loaderkit.media.image.steps import Size, kind

CENTRE = 224 / 256  # of the shorter side, as ImageNet models are validated
TRIES = 16
MOST_ZOOM = 1.5  # more than turning an image can enlarge it
ASK = "Give the one to validate with: make_loader(..., train=False, transform=...)"


def without_augmentation(given: Any, dataset: Dataset) -> Any:
    """Random steps are dropped, and a random crop becomes a central one. With boxes, the whole image is resized."""
    if hasattr(given, "without_augmentation"):
        return given.without_augmentation()
    # Of an odd size, so that any crop shows.
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8)).resize((1301, 1103))
    target: Target = {"labels": [0], "boxes": [[90, 80, 1200, 1000]]} if dataset.detection else {"label": 0}
    if is_albumentations(given):
        steady = _albumentations(given, np.array(image), dataset.detection)
    elif kind(given) == "Compose":
        steady = _compose(given, image, target)
    else:
        steady = _function(given, image, target)
    if steady is not given:
        _require_alike(Plain(given), Plain(steady), dataset)
    return steady


def _require_alike(training: Plain, validation: Plain, dataset: Dataset) -> None:
    """A random step may also have done what every image needs, such as normalising."""
    entry = next(dataset.entries())
    dark, light = (Image.new("RGB", (entry.width, entry.height), (level,) * 3) for level in (60, 160))
    tries = [[training(image, entry.target)[0] for _ in range(TRIES)] for image in (dark, light)]
    results = [validation(image, entry.target)[0] for image in (dark, light)]
    levels, found = np.array([[np.median(each) for each in some] for some in tries]), np.median(results, (1, 2, 3))
    margin = np.ptp(found) / 3 + 1e-6
    unusual = (found < levels.min(axis=1) - margin) | (found > levels.max(axis=1) + margin)
    if unusual.any() or (results[0].shape, results[0].dtype) != (tries[0][0].shape, tries[0][0].dtype):
        raise UserError(f"without its random steps the transform gives other sizes or values than in training. {ASK}")


def _opened(step: Any) -> list[Any]:
    """The steps in it, if it only runs them in turn."""
    if isinstance(step, torch.nn.Sequential):
        return [each for inner in step for each in _opened(inner)]
    in_turn = type(step).__name__ in ("Compose", "Sequential") and getattr(step, "p", 1) == 1
    if in_turn and (kind(step) or is_albumentations(step)):
        return [each for inner in step.transforms for each in _opened(inner)]
    return [step]


def _compose(given: Any, image: Image.Image, target: Target) -> Any:
    detection, rescaled = "boxes" in target, False
    kept, inputs = list[Any](), (image, as_tensors(image, target)) if detection else (image,)
    for step in _opened(given):

        def call(step: Any = step, inputs: Any = inputs) -> Any:
            result = step(*copy.deepcopy(inputs))
            return result if detection else (result,)

        instead = [step]
        if _is_random(lambda: call()[0]) or (rescaled and kind(step) == "CenterCrop"):
            sizes = {_size(call()[0]) for _ in range(TRIES)}
            instead = _central(v2, kind(step) == "RandomCrop" and not rescaled, sizes, _size(inputs[0]), detection)
            if len(sizes) > 1:
                smaller = v2.functional.resize(inputs[0], [side // 2 for side in _size(inputs[0])])
                rescaled |= detection or _sets_the_scale(lambda each, step=step: _size(step(each)), inputs[0], smaller)
        for each in instead:
            inputs = call(each, inputs)
        kept += instead
    return v2.Compose(kept)


def _sets_the_scale(size_of: Callable[..., Size], image: Any, half: Any) -> bool:
    """Whether a step of random sizes resizes every image to those, or only turns it or zooms it a little."""
    areas = []
    for _ in range(TRIES):
        before = torch.get_rng_state(), np.random.get_state(), random.getstate()
        of_half = math.prod(size_of(half))
        torch.set_rng_state(before[0])
        np.random.set_state(before[1])
        random.setstate(before[2])
        areas.append((math.prod(size_of(image)), of_half))
    if all(of_half > of_whole / 2 for of_whole, of_half in areas):
        return True
    zooms = [math.sqrt(of_whole / math.prod(_size(image))) for of_whole, _ in areas]
    if min(zooms) > MOST_ZOOM or max(zooms) < 1 / MOST_ZOOM:
        raise UserError(f"a random step of the transform never leaves an image near its own size. {ASK}")
    return False


def _central(library: Any, only_crop: bool, sizes: set[Size], before: Size, detection: bool) -> list[Any]:
    """What stands in for a random step that gave images of these sizes."""
    if len(sizes) > 1 or sizes == {before}:
        return []
    [size] = sizes
    shorter = round(max(size) / CENTRE)
    if library is v2:
        stretch, shrink, crop = v2.Resize(size), v2.Resize(shorter), v2.CenterCrop(size)
    else:
        stretch, shrink = library.Resize(*size), library.SmallestMaxSize(shorter)
        crop = library.CenterCrop(*size, pad_if_needed=True)
    return [stretch] if detection else [crop] if only_crop else [shrink, crop]


def _albumentations(given: Any, pixels: Any, detection: bool) -> Any:
    import albumentations

    warnings.filterwarnings("ignore", "Got processor for bboxes")  # for a step that is tried alone
    kept, rescaled = [], False
    for step in (each for inner in given.transforms for each in _opened(inner) if each.p == 1):
        alone = Plain(albumentations.Compose([step], albumentations.BboxParams("pascal_voc")))
        target = {"labels": [0], "boxes": [[1, 1, 5, 5]]}
        if type(step).__name__ in ("Normalize", "ToFloat", "ToTensorV2"):
            kept.append(step)
            continue
        tries = [alone(Image.fromarray(pixels), target)[0] for _ in range(TRIES)]
        sizes, same = {each.shape[1:] for each in tries}, all(np.array_equal(each, tries[0]) for each in tries)
        instead, name = [step], type(step).__name__
        if not same or (rescaled and name == "CenterCrop"):
            only_crop = name == "RandomCrop" and not rescaled
            instead = _central(albumentations, only_crop, sizes, pixels.shape[:2], detection)
            if len(sizes) > 1:

                def size_of(image: Image.Image, alone: Plain = alone, target: Target = target) -> Any:
                    return alone(image, target)[0].shape[1:]

                rescaled |= detection or _sets_the_scale(size_of, whole := Image.fromarray(pixels), whole.reduce(2))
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
        # A few darker squares, so that stretching the contrast shows.
        for left, top in product(range(75, 1100, 200), repeat=2) if len(set(colour)) > 1 else ():
            flat.paste((150, 90, 30), (left, top, left + 50, top + 50))
        tries = np.array([np.median(plain(flat, target)[0], axis=(1, 2)) for _ in range(TRIES)])
        seen.append(np.median(tries, axis=0))
        if len(first) != 3 or np.isclose(tries, seen[-1], atol=1e-4).all(axis=1).mean() <= 0.5:
            raise UserError(f"the transform changes colours at random, and a function's steps can't be left out. {ASK}")
    black, span = seen[0], seen[1] - seen[0]
    linear = (span > 0).all() and np.allclose(seen[2], black + span * colours[2] / 255, atol=1e-3 * span.max())
    if first.dtype != np.float32 or not linear:
        raise UserError(f"the transform does more to colours than normalising, and has random steps. {ASK}")
    crop = _central(v2, False, {first.shape[1:]}, (0, 0), "boxes" in target)
    normalise = v2.Normalize((-black / span).tolist(), (1 / span).tolist())
    return v2.Compose([*crop, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])


def _is_random(call: Callable[[], Any]) -> bool:
    def state() -> object:
        return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()

    before, first = state(), np.array(call())
    return state() != before or any(not np.array_equal(first, np.asarray(call())) for _ in range(TRIES))


def _size(image: Any) -> Size:
    return (image.height, image.width) if isinstance(image, Image.Image) else tuple(image.shape[-2:])
