"""Changing how an image's pixels lie in memory, and resizing them.

*Pixels* are an H×W×3 or H×W×4 array of uint8, with any strides. A fourth channel is padding and means nothing. It lets
NumPy move a pixel as one 32-bit word, which is several times as fast. *Planes* are a contiguous 3×H×W array.
"""

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from loaderkit.media.image.boxes import Region
from loaderkit.media.image.steps import Size

PADDED = 4  # the number of channels of pixels with padding
FEW_PIXELS = 4096  # for fewer, one slow call of NumPy takes less time than several fast ones


def from_pillow(image: Image.Image, region: Region | None = None) -> np.ndarray:
    """Returns the pixels of an RGB image, or of a region inside it. They may be read-only."""
    width, height = image.size
    left, top, right, bottom = region or (0, 0, width, height)
    if width * height < FEW_PIXELS:
        whole = np.ndarray((height, width, PADDED), np.uint8, image.tobytes("raw", "RGBX"))
        return whole[top:bottom, left:right]

    # Pillow holds RGB with padding too, so its core can paste the region into an array. `tobytes` copies three times.
    image.load()
    pixels = np.empty((bottom - top, right - left, PADDED), np.uint8)
    pillow_view(pixels).im.paste(image.im, (-left, -top, width - left, height - top))
    return pixels


def pillow_view(pixels: np.ndarray) -> Image.Image:
    """Returns an image of the mode RGBX that shares the memory of contiguous pixels with padding."""
    height, width, _ = pixels.shape
    return Image.frombuffer("RGBX", (width, height), pixels, "raw", "RGBX", 0, 1)  # type: ignore[arg-type]


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Returns an RGB image with a copy of the pixels."""
    height, width, channels = pixels.shape
    if channels == PADDED:
        return Image.frombytes("RGB", (width, height), compact(pixels), "raw", "RGBX")  # type: ignore[arg-type]
    if pixels.flags.c_contiguous:
        return Image.fromarray(pixels)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in to_planes(pixels)])


def from_planes(planes: np.ndarray) -> np.ndarray:
    """Returns planes as pixels, without copying them."""
    return planes.transpose(1, 2, 0)


def to_planes(pixels: np.ndarray) -> np.ndarray:
    """Returns the planes. They may share memory with the pixels."""
    height, width, channels = pixels.shape
    if channels != PADDED or height * width < FEW_PIXELS:
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)[:3])
    words = _contiguous_words(pixels)
    planes = np.empty((3, height, width), np.uint8)
    planes[0] = words  # this keeps the lowest byte of each word
    planes[1] = words >> 8
    planes[2] = words >> 16
    return planes


def _contiguous_words(pixels: np.ndarray) -> np.ndarray:
    """Returns pixels with padding as a contiguous H×W array of 32-bit words. It may share their memory."""
    words = pixels.view("<i4")[..., 0]
    if words.strides[1] < 0:
        unflipped = words[:, ::-1]
        if unflipped.flags.c_contiguous and unflipped.flags.writeable and min(unflipped.strides) > 0:
            return torch.from_numpy(unflipped).flip(1).numpy()  # three times as quick as NumPy's copy
    return np.ascontiguousarray(words)


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels as a contiguous H×W×3 array, which may share their memory."""
    height, width, channels = pixels.shape
    if channels != PADDED:
        return compact(pixels)
    packed = pillow_view(compact(pixels)).tobytes("raw", "RGB")
    return np.frombuffer(bytearray(packed), np.uint8).reshape(height, width, 3)


def compact(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels as a contiguous array that torch can take. They are copied unless they are one already."""
    if pixels.flags.c_contiguous and pixels.flags.writeable:
        return pixels
    if pixels.shape[2] == PADDED:
        return pixels.view(np.uint32).copy().view(np.uint8)
    if pixels.strides[1:] == (3, 1):
        return pixels.copy()
    return np.stack([pixels[..., channel] for channel in range(3)], axis=2)  # NumPy is slow over an axis of three


def resize(pixels: np.ndarray, size: Size, interpolation: str = "bilinear") -> np.ndarray:
    """Resizes with Pillow's bilinear or bicubic filter, in torch's vectorised form of it.

    About 3 values in 100 differ from Pillow's, by one level.
    """
    if pixels.shape[:2] == size:
        return pixels
    batch = torch.from_numpy(compact(pixels).reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    resized = interpolate(batch, size, mode=interpolation, antialias=True).numpy()[0].transpose(1, 2, 0)
    # An image of one row or column may come back as planes, which have no use for padding.
    return resized if resized.flags.c_contiguous else resized[..., :3]
