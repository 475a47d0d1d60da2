"""An image on its way through the steps of a transform."""

import enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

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
    """An 8-bit RGB image. Steps change the picture, but never the arrays that it refers to.

    It also follows how torchvision's tensor would lie in memory. `torch.randn_like` draws other numbers for a tensor
    whose channels are *interleaved*, as in one that is made from a Pillow image, than for a contiguous one.
    """

    def __init__(self, photo: Photo, kind: Kind = Kind.PILLOW, original: Any = None) -> None:
        self.photo = photo
        self.kind = kind
        self.original = original  # the image or tensor that the photo was made from, until a step changes the picture
        self._is_borrowed = original is not None  # whether the caller has the photo's image too
        self.width = photo.width
        self.height = photo.height
        self.is_interleaved = False
        self._is_window = False  # whether torchvision's tensor would be a view of wider rows
        self._region: Region = (0, 0, photo.width, photo.height)  # the part of the photo that crops have left
        self._pixels: np.ndarray | None = None  # None until a step needs them

    @classmethod
    def of_tensor(cls, tensor: torch.Tensor) -> "Picture":
        kind = Kind.TENSOR if type(tensor) is torch.Tensor else Kind.TV_IMAGE
        pixels = arrays.from_planes(tensor.numpy())
        picture = cls(ArrayPhoto(pixels), kind, original=tensor)
        row_stride, column_stride, channel_stride = pixels.strides
        picture.is_interleaved = 0 < channel_stride < column_stride <= row_stride
        picture._is_window = not pixels.flags.c_contiguous
        return picture

    @property
    def pixels(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = self.photo.pixels(self._region)
        return self._pixels

    @pixels.setter
    def pixels(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        self._is_window = False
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
        if self._pixels is None:
            x, y, _, _ = self._region
            self._region = (x + left, y + top, x + right, y + bottom)
        else:
            self._pixels = self._pixels[top:bottom, left:right]
        self._is_window = self._is_window or right - left < self.width
        self.original = None
        self.width = right - left
        self.height = bottom - top

    def resize(self, size: Size, interpolation: str) -> None:
        if size == (self.height, self.width):
            return
        if self.is_interleaved and self._is_window:
            self.is_interleaved = _resized_window_is_interleaved()
        if self._pixels is None:
            self.pixels = self.photo.resized(self._region, size, interpolation)
        else:
            self.pixels = arrays.resize(self._pixels, size, interpolation)

    def become_tensor(self, kind: Kind) -> None:
        if self.kind is Kind.PILLOW:
            self.original = None
            self.is_interleaved = True
            self._is_window = False
        self.kind = kind

    def realised(self) -> Any:
        """Returns the Pillow image or the tensor that torchvision would have.

        It is the input itself only if no step has acted, since a later step may draw on it.
        """
        if self.kind is not Kind.PILLOW:
            return _of_kind(self._new_tensor() if self.original is None else self.original, self.kind)
        if self.original is not None:
            return self.original
        is_whole = self._pixels is None and self._region == (0, 0, self.photo.width, self.photo.height)
        if is_whole and not self._is_borrowed:
            return self.photo.as_image()
        image = arrays.to_pillow(self.pixels)
        image.info = dict(self.photo.metadata())  # a later step may turn the image by its EXIF tag
        return image

    def _new_tensor(self) -> torch.Tensor:
        if self.is_interleaved:
            return torch.from_numpy(arrays.to_rgb(self.pixels).copy().transpose(2, 0, 1))
        return torch.from_numpy(self.planes.copy())


class Erased(NamedTuple):
    region: Region
    values: np.ndarray  # float32, which broadcast to the region's planes


class FloatPicture:
    """A picture that has become float32: its levels times `scale`, plus `shift`, with some regions erased.

    It has three planes, or one if it was made from a greyscale image.
    """

    __slots__ = ("erased", "is_interleaved", "is_normalised", "kind", "planes", "scale", "shift")

    def __init__(self, planes: np.ndarray, kind: Kind, scale: np.ndarray, is_interleaved: bool = False) -> None:
        self.planes = planes
        self.kind = kind
        self.scale = scale  # this and `shift` are float32, with one value for each plane
        self.shift = NO_SHIFT if len(planes) == 3 else NO_GREY_SHIFT
        self.is_interleaved = is_interleaved
        self.is_normalised = False
        self.erased: list[Erased] = []

    def normalise(self, floats: np.ndarray) -> None:
        """Scales and shifts the levels of one image, or of several, in place."""
        if self.scale is LEVELS_TO_UNIT or self.scale is GREY_LEVELS_TO_UNIT:
            floats /= 255  # to the last bit as in ToTensor, since a script may compare the values or scale them back
            return
        floats *= self.scale
        if self.is_normalised:
            floats += self.shift

    def erase(self, floats: np.ndarray) -> None:
        for (left, top, right, bottom), values in self.erased:
            floats[:, top:bottom, left:right] = values

    def realised(self) -> torch.Tensor:
        floats = self.planes.astype(np.float32)
        self.normalise(floats)
        self.erase(floats)
        if self.is_interleaved:
            floats = np.stack(list(floats), axis=2).transpose(2, 0, 1)
        return _of_kind(torch.from_numpy(floats), self.kind)


def for_each_plane(values: Any, planes: int = 3) -> np.ndarray:
    """Returns one number, or one for each plane, as a `scale` or a `shift`."""
    return np.broadcast_to(np.asarray(values, np.float32).reshape(-1, 1, 1), (planes, 1, 1)).copy()


LEVELS_TO_UNIT = for_each_plane(1 / 255)  # the scale after ToTensor
GREY_LEVELS_TO_UNIT = for_each_plane(1 / 255, planes=1)
NO_SHIFT = for_each_plane(0)
NO_GREY_SHIFT = for_each_plane(0, planes=1)


def realised(value: Any) -> Any:
    """Returns what torchvision would have in place of this value."""
    return value.realised() if type(value) is FloatPicture or type(value) is Picture else value


def picture_of(value: Any) -> Picture:
    """Returns a step's input as a picture, or raises AsWritten."""
    if type(value) is Picture:
        return value
    if isinstance(value, Image.Image) and value.mode == "RGB" and 0 not in value.size:
        return Picture(PillowPhoto(value), original=value)
    if type(value) in (torch.Tensor, tv_tensors.Image) and _is_rgb_tensor(value):
        if _lies_by_columns(value):
            raise AsWritten("its input is a transposed tensor")
        return Picture.of_tensor(value)
    raise AsWritten("its input is not an 8-bit RGB image")


def picture_for(step: Any, value: Any) -> Picture:
    """Returns `picture_of(value)`, unless the step is of v1 and the value is of a type that only v2 knows."""
    picture = value if type(value) is Picture else picture_of(value)
    if picture.kind is Kind.TV_IMAGE and not is_v2(step):
        raise AsWritten("it is a v1 step after v2's ToImage")
    return picture


def is_v2(step: Any) -> bool:
    return isinstance(step, v2.Transform)


def _is_rgb_tensor(tensor: torch.Tensor) -> bool:
    is_plain = tensor.dtype is torch.uint8 and tensor.is_cpu and tensor.layout is torch.strided
    return is_plain and tensor.ndim == 3 and len(tensor) == 3 and tensor.numel() > 0


@cache
def _resized_window_is_interleaved() -> bool:
    """Returns whether resizing a crop of an interleaved tensor gives an interleaved one. Newer torch's does."""
    window = torch.zeros((8, 8, 3), dtype=torch.uint8, device="cpu").permute(2, 0, 1)[:, :, :6]
    return not v2.functional.resize(window, [4, 4]).is_contiguous()


def _lies_by_columns(tensor: torch.Tensor) -> bool:
    _, row_stride, column_stride = tensor.stride()
    return row_stride < column_stride and min(tensor.shape) > 1


def _of_kind(tensor: torch.Tensor, kind: Kind) -> torch.Tensor:
    wanted = tv_tensors.Image if kind is Kind.TV_IMAGE else torch.Tensor
    return tensor if type(tensor) is wanted else tensor.as_subclass(wanted)
