"""The forms of RandAugment, TrivialAugmentWide and AutoAugment, which choose from one set of operations."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import colour_steps, colours, filters
from loaderkit.media.image.fast.affine_steps import Motion, Warper
from loaderkit.media.image.fast.colour_steps import Change, change, solarise
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, is_v2, picture_for

AUTO_AUGMENT_BINS = 10

MOTIONS: dict[str, Callable[[float], Motion]] = {
    "ShearX": lambda amount: Motion(shear=(math.degrees(math.atan(amount)), 0.0), centre=(0, 0)),
    "ShearY": lambda amount: Motion(shear=(0.0, math.degrees(math.atan(amount))), centre=(0, 0)),
    "TranslateX": lambda amount: Motion(translation=(int(amount), 0)),
    "TranslateY": lambda amount: Motion(translation=(0, int(amount))),
}
WARPS = ("Rotate", *MOTIONS)
CHANGES: dict[str, Change] = {
    "Brightness": colours.with_brightness,
    "Color": colours.with_saturation,
    "Contrast": colours.with_contrast,
    "Sharpness": filters.with_sharpness,
}
WITHOUT_MAGNITUDE: dict[str, Callable[[Picture], None]] = {
    "AutoContrast": colour_steps.stretch_contrast,
    "Equalize": colour_steps.equalise,
    "Invert": colour_steps.invert,
}
KNOWN_OPERATIONS = ("Identity", "Posterize", "Solarize", *WARPS, *CHANGES, *WITHOUT_MAGNITUDE)


class Operation(NamedTuple):
    name: str
    magnitudes: list[float] | None  # from weak to strong; None if it has only one strength
    is_signed: bool


class Augmenter:
    """Applies one step's operations to one picture."""

    def __init__(self, step: Any, value: Any, bins: int) -> None:
        self.step = step
        self.picture = picture_for(step, value)
        if self.picture.kind is not Kind.PILLOW and not is_v2(step):
            raise AsWritten("it is a v1 step on a tensor")
        self.warper = Warper(step, self.picture) if self.picture.kind is Kind.PILLOW else None
        step_class: Any = type(step)
        self.operations = _operations(step_class, bins, self.picture.height, self.picture.width)

    def draw_operation(self, draws: Draws) -> Operation:
        return list(self.operations.values())[draws.below(len(self.operations))]

    def draw_sign(self, operation: Operation, draws: Draws) -> int:
        if not operation.is_signed:
            return 1
        is_negative = draws.chance(0.5, or_equal=True) if is_v2(self.step) else draws.below(2) == 1
        return -1 if is_negative else 1

    def apply(self, operation: Operation, strength: int | None, sign: int) -> None:
        """Applies the operation, with the magnitude of that number."""
        name = operation.name
        picture = self.picture
        amount = 0.0 if operation.magnitudes is None or strength is None else sign * operation.magnitudes[strength]
        if name in WARPS:
            self._warp(name, amount)
        elif name in CHANGES:
            change(picture, CHANGES[name], 1 + amount)
        elif name in WITHOUT_MAGNITUDE:
            WITHOUT_MAGNITUDE[name](picture)
        elif name == "Posterize":
            picture.planes = colours.posterised(picture.planes, int(amount))
        elif name == "Solarize":  # v2 has its threshold as a share of white
            solarise(picture, 255 * amount if is_v2(self.step) else amount)

    def _warp(self, name: str, amount: float) -> None:
        if self.warper is None:  # a tensor, which is left to v2's own code
            step = self.step
            tensor = self.picture.realised()
            warped = step._apply_image_or_video_transform(tensor, name, amount, step.interpolation, step._fill)
            self.picture = Picture.of_tensor(warped)
        elif name == "Rotate":
            self.warper.rotate(self.picture, amount)
        else:
            self.warper.move(self.picture, MOTIONS[name](amount))


@lru_cache(maxsize=64)
def _operations(step_class: Any, bins: int, height: int, width: int) -> dict[str, Operation]:
    """Returns the operations from torchvision's own table, which it computes anew for every image."""
    if hasattr(step_class, "_AUGMENTATION_SPACE"):
        table = {
            name: (magnitudes_for(bins, height, width), is_signed)
            for name, (magnitudes_for, is_signed) in step_class._AUGMENTATION_SPACE.items()
        }
    elif step_class.__name__ == "TrivialAugmentWide":
        table = step_class._augmentation_space(None, bins)
    else:
        table = step_class._augmentation_space(None, bins, (height, width))

    operations = {}
    for name, (magnitudes, is_signed) in table.items():
        if name not in KNOWN_OPERATIONS:
            raise AsWritten(f"it has the operation {name}")
        has_magnitudes = magnitudes is not None and magnitudes.ndim > 0
        operations[name] = Operation(name, magnitudes.tolist() if has_magnitudes else None, is_signed)
    return operations


def rand_augment(step: Any, value: Any, draws: Draws) -> Picture:
    if not isinstance(step.magnitude, int | np.integer) or not 0 <= step.magnitude < step.num_magnitude_bins:
        raise AsWritten("its magnitude is out of range")
    augmenter = Augmenter(step, value, step.num_magnitude_bins)
    for _ in range(step.num_ops):
        operation = augmenter.draw_operation(draws)
        augmenter.apply(operation, int(step.magnitude), augmenter.draw_sign(operation, draws))
    return augmenter.picture


def trivial_augment(step: Any, value: Any, draws: Draws) -> Picture:
    augmenter = Augmenter(step, value, step.num_magnitude_bins)
    operation = augmenter.draw_operation(draws)
    strength = draws.below(len(operation.magnitudes)) if operation.magnitudes else None
    augmenter.apply(operation, strength, augmenter.draw_sign(operation, draws))
    return augmenter.picture


def auto_augment_v1(step: Any, value: Any, draws: Draws) -> Picture:
    """Is the form of v1's AutoAugment. Unlike v2, it draws both chances and both signs first, needed or not."""
    if any(len(policy) != 2 for policy in step.policies):
        raise AsWritten("a policy has other than two operations")
    augmenter = Augmenter(step, value, AUTO_AUGMENT_BINS)
    policy = step.policies[draws.below(len(step.policies))]
    are_applied = [draws.chance(probability, or_equal=True) for _, probability, _ in policy]
    signs = [1 if draws.below(2) else -1 for _ in policy]
    for (name, _, strength), is_applied, sign in zip(policy, are_applied, signs, strict=True):
        if is_applied:
            operation = augmenter.operations[name]
            augmenter.apply(operation, strength, sign if operation.is_signed else 1)
    return augmenter.picture


def auto_augment_v2(step: Any, value: Any, draws: Draws) -> Picture:
    augmenter = Augmenter(step, value, AUTO_AUGMENT_BINS)
    for name, probability, strength in step._policies[draws.below(len(step._policies))]:
        if draws.chance(probability, or_equal=True):
            operation = augmenter.operations[name]
            augmenter.apply(operation, strength, augmenter.draw_sign(operation, draws))
    return augmenter.picture
