"""Changing how an image's pixels lie in memory, and resizing them.

*Pixels* are an H×W×3 or H×W×4 array of uint8, with any strides. A fourth channel is padding and means nothing. It lets
NumPy move a pixel as one 32-bit word, which is several times as fast. *Planes* are a contiguous 3×H×W array.
"""

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from loaderkit.media.image.steps import Size

PADDED = 4  # the number of channels of pixels with padding
FEW_PIXELS = 4096  # for fewer, one slow call of NumPy takes less time than several fast ones


def from_pillow(image: Image.Image) -> np.ndarray:
    """Returns the pixels of an RGB image, read-only."""
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, PADDED)


def to_pillow(pixels: np.ndarray) -> Image.Image:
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
    words = np.ascontiguousarray(pixels.view("<u4")[..., 0])
    planes = np.empty((3, height, width), np.uint8)
    planes[0] = words  # this keeps the lowest byte of each word
    planes[1] = words >> 8
    planes[2] = words >> 16
    return planes


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Returns the pixels as a contiguous H×W×3 array, which may share their memory."""
    height, width, channels = pixels.shape
    if channels != PADDED:
        return compact(pixels)
    padded = Image.frombuffer("RGBX", (width, height), compact(pixels), "raw", "RGBX", 0, 1)  # type: ignore[arg-type]
    return np.frombuffer(bytearray(padded.tobytes("raw", "RGB")), np.uint8).reshape(height, width, 3)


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
