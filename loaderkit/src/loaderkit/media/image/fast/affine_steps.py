"""The forms of the steps that rotate, shear, scale and move an image."""

from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import grid_sample
from torchvision.transforms.functional import _get_inverse_affine_matrix

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image import arrays
from loaderkit.media.image.fast.geometry_steps import crop_anywhere
from loaderkit.media.image.fast.picture import AsWritten, Kind, Picture, picture_for
from loaderkit.media.image.fast.settings import Colour, fill_of, interpolation_of

PILLOW_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


class Motion(NamedTuple):
    """The arguments of torchvision's `affine`. Angles are in degrees, clockwise."""

    angle: float = 0.0
    translation: tuple[int, int] = (0, 0)
    scale: float = 1.0
    shear: tuple[float, float] = (0.0, 0.0)
    centre: Any = None  # x and y; None is the middle of the image


class Warper:
    """Moves pictures with one step's filter and fill. Making it raises AsWritten if that can't be done here."""

    def __init__(self, step: Any, picture: Picture) -> None:
        if picture.kind is not Kind.PILLOW:
            raise AsWritten("torchvision warps a tensor by other rules than a Pillow image")
        self.interpolation = interpolation_of(step)
        self.fill = fill_of(step, picture)
        if self.interpolation not in PILLOW_FILTERS:
            raise AsWritten(f"its interpolation is {self.interpolation}")

    def move(self, picture: Picture, motion: Motion) -> None:
        """Does what torchvision's `affine` does."""
        if motion == Motion(translation=motion.translation):  # whole pixels need no filter
            right, down = motion.translation
            crop_anywhere(picture, -right, -down, (picture.height, picture.width), self.fill)
            return
        centre = (picture.width / 2, picture.height / 2) if motion.centre is None else motion.centre
        matrix = _get_inverse_affine_matrix(centre, motion.angle, motion.translation, motion.scale, motion.shear)
        if self._samples_here(motion.angle):
            picture.planes = _sampled_bilinearly(picture.planes, matrix, self.fill)
            return
        image = self._image_of(picture)
        resample = PILLOW_FILTERS[self.interpolation]
        moved = image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=self.fill)
        picture.pixels = arrays.from_pillow(moved)

    def rotate(self, picture: Picture, angle: float, centre: Any = None) -> None:
        """Does what torchvision's `rotate` does, whose angles are anticlockwise."""
        if self._samples_here(angle):
            self.move(picture, Motion(angle=-angle, centre=centre))
            return
        resample = PILLOW_FILTERS[self.interpolation]
        rotated = self._image_of(picture).rotate(angle, resample, center=centre, fillcolor=self.fill)
        picture.pixels = arrays.from_pillow(rotated)

    def _samples_here(self, angle: float) -> bool:
        """Returns whether `_sampled_bilinearly` stands in for Pillow.

        A right angle can put a whole row just on the image's edge, where only Pillow's own rounding tells if it is in.
        """
        return self.interpolation == "bilinear" and (angle == 0 or angle % 90 != 0)

    def _image_of(self, picture: Picture) -> Image.Image:
        pixels = picture.pixels
        if self.interpolation == "nearest" and pixels.shape[2] == arrays.PADDED:  # a filter would work on the padding
            return arrays.pillow_view(arrays.compact(pixels))
        return arrays.to_pillow(pixels)


def _sampled_bilinearly(planes: np.ndarray, matrix: list[float], fill: Colour) -> np.ndarray:
    """Does what Pillow's bilinear affine transform does. The matrix leads from a new pixel to its place in the old."""
    _, height, width = planes.shape
    columns = np.arange(width) + 0.5
    rows = np.arange(height)[:, None] + 0.5
    x = matrix[0] * columns + (matrix[1] * rows + matrix[2])
    y = matrix[3] * columns + (matrix[4] * rows + matrix[5])
    is_outside = (x < 0) | (x >= width) | (y < 0) | (y >= height)

    grid = np.empty((1, height, width, 2), np.float32)  # it runs from -1 to 1 across the image
    grid[0, ..., 0] = x * (2 / width) - 1
    grid[0, ..., 1] = y * (2 / height) - 1
    levels = torch.from_numpy(planes.astype(np.float32))[None]
    sampled = grid_sample(levels, torch.from_numpy(grid), padding_mode="border", align_corners=False).numpy()[0]
    sampled += 0.01  # so that an error of float32 doesn't round a whole level down to the next
    moved = sampled.astype(np.uint8)
    for plane, level in zip(moved, fill, strict=True):
        plane[is_outside] = level
    return moved


def random_rotation(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    warper = Warper(step, picture)
    if step.expand:
        raise AsWritten("it expands the image")
    warper.rotate(picture, draws.uniform(*step.degrees), step.center)
    return picture


def random_affine(step: Any, value: Any, draws: Draws) -> Picture:
    picture = picture_for(step, value)
    warper = Warper(step, picture)
    motion = Motion(angle=draws.uniform(*step.degrees), centre=step.center)
    if step.translate is not None:
        most_right = step.translate[0] * picture.width
        most_down = step.translate[1] * picture.height
        right = round(draws.uniform(-most_right, most_right))
        down = round(draws.uniform(-most_down, most_down))
        motion = motion._replace(translation=(right, down))
    if step.scale is not None:
        motion = motion._replace(scale=draws.uniform(*step.scale))
    if step.shear is not None:
        along_x = draws.uniform(*step.shear[:2])
        along_y = draws.uniform(*step.shear[2:]) if len(step.shear) == 4 else 0.0
        motion = motion._replace(shear=(along_x, along_y))
    warper.move(picture, motion)
    return picture
