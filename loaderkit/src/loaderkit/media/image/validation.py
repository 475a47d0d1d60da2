"""Deriving the validation transform from the training transform, by trying its steps on a made-up image.

A step that gives the same result every time is kept. A random step that always gives one size, such as a random crop,
is replaced by a resize and a central crop. Any other random step is left out. The steps of a plain function can't be
seen, so its output size and its normalisation are measured and rebuilt. Last, both transforms are run on grey images,
to check that they give the same shape and similar values.
"""

import copy
import math
import pickle
import random
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from loaderkit.dataset.manifest import Dataset, Target
from loaderkit.errors import UserError
from loaderkit.feeding.randomness import generators_kept, seeded
from loaderkit.media.image.calling import Plain, as_tensors, is_albumentations
from loaderkit.media.image.steps import Size, kind

CENTRE_CROP_SHARE = 224 / 256  # of the shorter side, as ImageNet models are validated
TRIES = 16  # how often a step is run to see whether it is random
MOST_ZOOM = 1.5  # a random step that always scales sides by more than this is refused; a rotation does less
TRIAL_SIZE = (1301, 1103)  # odd sides, so that any crop shows
TRIAL_BOX = [90, 80, 1200, 1000]
DARK_GREY = 60
LIGHT_GREY = 160
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
ORANGE = (200, 120, 40)
DARK_ORANGE = (150, 90, 30)
NEVER_RANDOM = ("Normalize", "ToFloat", "ToTensorV2")  # steps of Albumentations
HINT = "Give the one to validate with: make_loader(..., train=False, transform=...)"


def without_augmentation(training: Any, dataset: Dataset) -> Any:
    """Returns the transform without its random steps, or raises UserError if they can't be left out.

    A random crop becomes a central one. With boxes, the whole image is resized.
    """
    if hasattr(training, "without_augmentation"):
        return training.without_augmentation()
    noise = np.random.default_rng(0).integers(0, 256, (11, 13, 3), np.uint8)
    image = Image.fromarray(noise).resize(TRIAL_SIZE)
    target: Target = {"labels": [0], "boxes": [TRIAL_BOX]} if dataset.detection else {"label": 0}
    with seeded(0):  # the trials must not use up the script's random numbers, and all ranks must decide alike
        if is_albumentations(training):
            validation = _from_albumentations(training, np.array(image), dataset.detection)
        elif kind(training) == "Compose":
            validation = _from_compose(training, image, target)
        else:
            validation = _from_function(training, image, target)
        if validation is not training:
            _require_similar_output(Plain(training), Plain(validation), dataset)
    return validation


def _require_similar_output(training: Plain, validation: Plain, dataset: Dataset) -> None:
    """Raises if a random step that was left out also did what every image needs, such as normalising."""
    entry = next(dataset.entries())
    greys = [Image.new("RGB", (entry.width, entry.height), (level,) * 3) for level in (DARK_GREY, LIGHT_GREY)]
    validated = [validation(grey, entry.target)[0] for grey in greys]
    # A level may be off by a third of the difference between the two greys, as training may jitter the colours.
    margin = np.ptp([np.median(image) for image in validated]) / 3 + 1e-6
    for grey, result in zip(greys, validated, strict=True):
        trained = [training(grey, entry.target)[0] for _ in range(TRIES)]
        levels = [np.median(image) for image in trained]
        is_unusual = np.median(result) < min(levels) - margin or np.median(result) > max(levels) + margin
        if is_unusual or result.shape != trained[0].shape or result.dtype != trained[0].dtype:
            raise UserError(
                f"without its random steps the transform gives other sizes or values than in training. {HINT}"
            )


def _inner_steps(step: Any) -> list[Any]:
    """Returns the steps in a step that only runs them one after another, or else the step itself."""
    is_sequence = type(step).__name__ in ("Compose", "Sequential") and getattr(step, "p", 1) == 1
    if isinstance(step, torch.nn.Sequential):
        children = list(step)
    elif is_sequence and (kind(step) or is_albumentations(step)):
        children = step.transforms
    else:
        return [step]
    steps = []
    for child in children:
        steps += _inner_steps(child)
    return steps


def _from_compose(training: Any, image: Image.Image, target: Target) -> Any:
    """Returns the validation transform for a Compose of torchvision. Each step is tried on the kept steps' output."""
    detection = "boxes" in target
    inputs = (image, as_tensors(image, target)) if detection else (image,)
    kept: list[Any] = []
    rescaled = False  # whether a step that was left out resized the images

    def outputs_of(step: Any, inputs: Any) -> Any:
        result = step(*copy.deepcopy(inputs))
        return result if detection else (result,)

    def image_after(step: Any, inputs: Any) -> Any:
        return outputs_of(step, inputs)[0]

    for step in _inner_steps(training):
        try_step = partial(image_after, step, inputs)
        replacement = [step]
        if _is_random(try_step) or (rescaled and kind(step) == "CenterCrop"):
            sizes = {_size(try_step()) for _ in range(TRIES)}
            only_crop = kind(step) == "RandomCrop" and not rescaled
            replacement = _central_steps(v2, sizes, _size(inputs[0]), only_crop, detection)
            if len(sizes) > 1:
                half_image = v2.functional.resize(inputs[0], [side // 2 for side in _size(inputs[0])])
                rescaled |= detection or _resizes_to_fixed_scale(step, inputs[0], half_image)
        for kept_step in replacement:
            inputs = outputs_of(kept_step, inputs)
        kept += replacement
    return v2.Compose(kept)


def _from_albumentations(training: Any, pixels: Any, detection: bool) -> Any:
    """Returns the validation transform for a Compose of Albumentations. Steps that run only sometimes are left out."""
    import albumentations

    warnings.filterwarnings("ignore", "Got processor for bboxes")  # for a step that is tried alone
    steps = []
    for outer in training.transforms:
        steps += [step for step in _inner_steps(outer) if step.p == 1]
    kept: list[Any] = []
    rescaled = False  # whether a step that was left out resized the images
    for step in steps:
        name = type(step).__name__
        if name in NEVER_RANDOM:
            kept.append(step)
            continue
        single_step = Plain(albumentations.Compose([step], albumentations.BboxParams("pascal_voc")))
        try_step = partial(_with_a_box, single_step)
        image = Image.fromarray(pixels)
        tries = [try_step(image) for _ in range(TRIES)]
        is_random = any(not np.array_equal(result, tries[0]) for result in tries)
        replacement = [step]
        if is_random or (rescaled and name == "CenterCrop"):
            sizes = {_size(result) for result in tries}
            only_crop = name == "RandomCrop" and not rescaled
            replacement = _central_steps(albumentations, sizes, pixels.shape[:2], only_crop, detection)
            if len(sizes) > 1:
                rescaled |= detection or _resizes_to_fixed_scale(try_step, image, image.reduce(2))
        if pixels.dtype == np.uint8:
            pixels = albumentations.Compose(replacement)(image=pixels)["image"]
        kept += replacement
    return albumentations.Compose(kept, training.processors["bboxes"].params if detection else None)


def _with_a_box(transform: Plain, image: Image.Image) -> np.ndarray:
    """Returns the transformed image. It is given a box, as some steps need one."""
    planes, _ = transform(image, {"labels": [0], "boxes": [[1, 1, 5, 5]]})
    return planes


def _resizes_to_fixed_scale(step: Callable[[Any], Any], image: Any, half_image: Any) -> bool:
    """Returns whether a step with random output sizes chooses them regardless of the input's size.

    It is False for a step that only rotates an image or zooms it a little. A step that zooms a lot raises UserError.
    `half_image` is `image` at half its width and height.
    """
    areas = []
    areas_of_half = []
    for _ in range(TRIES):
        with generators_kept():  # so that both images get the same draws
            areas_of_half.append(math.prod(_size(step(half_image))))
        areas.append(math.prod(_size(step(image))))
    if all(half_area > area / 2 for area, half_area in zip(areas, areas_of_half, strict=True)):
        return True
    zooms = [math.sqrt(area / math.prod(_size(image))) for area in areas]
    if min(zooms) > MOST_ZOOM or max(zooms) < 1 / MOST_ZOOM:
        raise UserError(f"a random step of the transform never leaves an image near its own size. {HINT}")
    return False


def _central_steps(library: Any, sizes: set[Size], size_before: Size, only_crop: bool, detection: bool) -> list[Any]:
    """Returns the steps that replace a random step that gave images of these sizes. `library` provides them."""
    if len(sizes) > 1 or sizes == {size_before}:
        return []
    [size] = sizes
    if detection:
        return [v2.Resize(size) if library is v2 else library.Resize(*size)]
    shorter_side = round(max(size) / CENTRE_CROP_SHARE)
    if library is v2:
        shrink = v2.Resize(shorter_side)
        crop = v2.CenterCrop(size)
    else:
        shrink = library.SmallestMaxSize(shorter_side)
        crop = library.CenterCrop(*size, pad_if_needed=True)
    return [crop] if only_crop else [shrink, crop]


def _from_function(training: Any, image: Image.Image, target: Target) -> Any:
    """Returns the validation transform for a function, whose steps can't be seen.

    Images of one flat colour show how it normalises. It raises UserError if the function does more to colours.
    """
    plain = Plain(training)
    if not _is_random(lambda: plain(image, target)[0]):
        return training
    example, _ = plain(image, target)
    black, white, orange = (_colour_after(plain, colour, target) for colour in (BLACK, WHITE, ORANGE))
    value_range = white - black
    expected_orange = black + value_range * np.array(ORANGE) / 255
    is_linear = (value_range > 0).all() and np.allclose(orange, expected_orange, atol=1e-3 * value_range.max())
    if example.dtype != np.float32 or not is_linear:
        raise UserError(f"the transform does more to colours than normalising, and has random steps. {HINT}")
    crop = _central_steps(v2, {_size(example)}, size_before=(0, 0), only_crop=False, detection="boxes" in target)
    normalise = v2.Normalize((-black / value_range).tolist(), (1 / value_range).tolist())
    return v2.Compose([*crop, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalise])


def _colour_after(transform: Plain, colour: tuple[int, int, int], target: Target) -> np.ndarray:
    """Returns what the transform usually makes of a flat colour."""
    flat = Image.new("RGB", TRIAL_SIZE, colour)
    if colour == ORANGE:  # a few darker squares, so that stretching the contrast shows
        for left, top in product(range(75, 1100, 200), repeat=2):
            flat.paste(DARK_ORANGE, (left, top, left + 50, top + 50))
    tries = np.array([np.median(transform(flat, target)[0], axis=(1, 2)) for _ in range(TRIES)])
    usual = np.median(tries, axis=0)
    share_of_usual = np.isclose(tries, usual, atol=1e-4).all(axis=1).mean()
    if len(usual) != 3 or share_of_usual <= 0.5:
        raise UserError(f"the transform changes colours at random, and a function's steps can't be left out. {HINT}")
    return usual


def _is_random(call: Callable[[], Any]) -> bool:
    """Returns whether the call draws from a global generator, or gives different images."""

    def states() -> object:
        return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()

    before = states()
    first = np.array(call())
    return states() != before or any(not np.array_equal(first, np.asarray(call())) for _ in range(TRIES))


def _size(image: Any) -> Size:
    if isinstance(image, Image.Image):
        return image.height, image.width
    return tuple(image.shape[-2:])
