"""An image on its way through the steps of a transform."""

import enum
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from loaderkit.media.image import arrays
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.photos import ArrayPhoto, Photo, PillowPhoto
from loaderkit.media.image.steps import Size


class AsWritten(Exception):
    """Raised by a form that leaves a step to its own code. The message is the reason."""


class Kind(enum.Enum):
    """What torchvision would have at this point. It rounds colours differently for Pillow's images and for tensors."""

    PILLOW = enum.auto()
    TENSOR = enum.auto()
    TV_IMAGE = enum.auto()


class Picture:
    """An 8-bit RGB image. Steps change the picture, but never the arrays that it refers to."""

    __slots__ = ("_pixels", "_region", "height", "kind", "original", "photo", "width")

    def __init__(self, photo: Photo, kind: Kind = Kind.PILLOW, original: Any = None) -> None:
        self.photo = photo
        self.kind = kind
        self.original = original  # the tensor that the photo is a view of, until a step changes the picture
        self.width = photo.width
        self.height = photo.height
        self._region: Region = (0, 0, photo.width, photo.height)  # the part of the photo that crops have left
        self._pixels: np.ndarray | None = None  # None until a step needs them

    @property
    def pixels(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = self.photo.pixels(self._region)
        return self._pixels

    @pixels.setter
    def pixels(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        self.original = None
        self.height, self.width, _ = pixels.shape

    @property
    def planes(self) -> np.ndarray:
        return arrays.to_planes(self.pixels)

    @planes.setter
    def planes(self, planes: np.ndarray) -> None:
        self.pixels = arrays.from_planes(planes)

    def crop(self, region: Region) -> None:
        """Keeps a region, which must lie inside the picture."""
        left, top, right, bottom = region
        if self._pixels is not None:
            self.pixels = self._pixels[top:bottom, left:right]
            return
        x, y, _, _ = self._region
        self._region = (x + left, y + top, x + right, y + bottom)
        self.original = None
        self.width = right - left
        self.height = bottom - top

    def resize(self, size: Size, interpolation: str) -> None:
        if self._pixels is None:
            self.pixels = self.photo.resized(self._region, size, interpolation)
        else:
            self.pixels = arrays.resize(self._pixels, size, interpolation)

    def realised(self) -> Any:
        """Returns the Pillow image or the tensor that torchvision would have."""
        if self.kind is not Kind.PILLOW:
            tensor = torch.from_numpy(self.planes.copy()) if self.original is None else self.original
            return _of_kind(tensor, self.kind)
        if self._pixels is None and self._region == (0, 0, self.photo.width, self.photo.height):
            return self.photo.as_image()
        image = arrays.to_pillow(self.pixels)
        image.info = dict(self.photo.metadata())  # a later step may turn the image by its EXIF tag
        return image


class Erased(NamedTuple):
    region: Region
    values: np.ndarray  # float32, which broadcast to the region's planes


class FloatPicture:
    """A picture that has become float32: its levels times `scale`, plus `shift`, with some regions erased."""

    __slots__ = ("erased", "is_normalised", "kind", "planes", "scale", "shift")

    def __init__(self, planes: np.ndarray, kind: Kind, scale: np.ndarray, shift: np.ndarray) -> None:
        self.planes = planes
        self.kind = kind
        self.scale = scale  # this and `shift` are float32, of shape 3×1×1
        self.shift = shift
        self.is_normalised = False
        self.erased: list[Erased] = []

    def normalise(self, floats: np.ndarray) -> None:
        """Scales and shifts the levels of one image, or of several, in place."""
        if self.scale is LEVELS_TO_UNIT:
            floats /= 255  # to the last bit as in ToTensor, since a script may compare the values or scale them back
        else:
            floats *= self.scale
            floats += self.shift

    def erase(self, floats: np.ndarray) -> None:
        for (left, top, right, bottom), values in self.erased:
            floats[:, top:bottom, left:right] = values

    def realised(self) -> torch.Tensor:
        floats = self.planes.astype(np.float32)
        self.normalise(floats)
        self.erase(floats)
        return _of_kind(torch.from_numpy(floats), self.kind)


def for_each_plane(values: Any) -> np.ndarray:
    """Returns one number, or three, as a `scale` or a `shift`."""
    return np.broadcast_to(np.asarray(values, np.float32).reshape(-1, 1, 1), (3, 1, 1)).copy()


LEVELS_TO_UNIT = for_each_plane(1 / 255)  # the scale after ToTensor
NO_SHIFT = for_each_plane(0)


def realised(value: Any) -> Any:
    """Returns what torchvision would have in place of this value."""
    return value.realised() if type(value) in (Picture, FloatPicture) else value


def picture_of(value: Any) -> Picture:
    """Returns a step's input as a picture, or raises AsWritten."""
    if type(value) is Picture:
        return value
    if isinstance(value, Image.Image) and value.mode == "RGB" and value.width and value.height:
        return Picture(PillowPhoto(value))
    if type(value) in (torch.Tensor, tv_tensors.Image) and _is_rgb_tensor(value):
        kind = Kind.TENSOR if type(value) is torch.Tensor else Kind.TV_IMAGE
        return Picture(ArrayPhoto(arrays.from_planes(value.numpy())), kind, original=value)
    raise AsWritten("its input is not an 8-bit RGB image")


def picture_for(step: Any, value: Any) -> Picture:
    """Returns `picture_of(value)`, unless the step is of v1 and the value is of a type that only v2 knows."""
    picture = picture_of(value)
    if picture.kind is Kind.TV_IMAGE and not is_v2(step):
        raise AsWritten("it is a v1 step after v2's ToImage")
    return picture


def is_v2(step: Any) -> bool:
    return hasattr(type(step), "_v1_transform_cls")


def _is_rgb_tensor(tensor: torch.Tensor) -> bool:
    return (
        tensor.dtype == torch.uint8 and tensor.is_cpu and tensor.ndim == 3 and len(tensor) == 3 and tensor.numel() > 0
    )


def _of_kind(tensor: torch.Tensor, kind: Kind) -> torch.Tensor:
    wanted = tv_tensors.Image if kind is Kind.TV_IMAGE else torch.Tensor
    return tensor if type(tensor) is wanted else tensor.as_subclass(wanted)
