"""Opening ImageFolder's files, through the cache if there is one."""

import math
import os
import pickle
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from loaderkit.dataloader.cache import Cache
from loaderkit.media.image import arrays
from loaderkit.media.image.boxes import Region
from loaderkit.media.image.decoding import has_end, jpeg_size
from loaderkit.media.image.photos import JpegPhoto, Photo, PillowPhoto, cut_out

Loader = Callable[[Any], Image.Image]  # torchvision's function from a path to an RGB image

JPEG_START = b"\xff\xd8"
HEADER = struct.Struct("II?")  # a cached image's width and height, and whether it is a JPEG; its metadata follows
MOST_REDUCTION = 8  # of each side, when a JPEG is decoded at its smallest scale


def open_photo(path: Any, loader: Loader, cache: Cache | None) -> Photo:
    """Returns the image in the file. Whatever is unusual about a file is left to `loader`, with its errors."""
    try:
        return _read(path, loader) if cache is None else CachedPhoto(path, loader, cache)
    except (OSError, Image.DecompressionBombError, SyntaxError, ValueError, TypeError):
        pass
    return PillowPhoto(loader(path))


def _read(path: Any, loader: Loader) -> Photo:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  (pathlib doubles the time)
        content = file.read() if os.pread(file.fileno(), 2, 0) == JPEG_START else b""
    size = jpeg_size(content)
    if size is None or not has_end(content):  # a file that is cut off raises now, before anything is drawn for it
        return PillowPhoto(loader(path))
    return JpegPhoto(content, size, with_pillow=partial(loader, path))


def _key_of(path: Any) -> bytes:
    """Returns a key that changes when the file is rewritten or replaced, or when Pillow would treat it differently."""
    status = os.stat(path)  # noqa: PTH116  (pathlib doubles the time)
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    limits = (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS)
    return b"%b %a %a" % (os.fsencode(path), version, limits)


class CachedPhoto(Photo):
    """A file's image, which is decoded whole for the cache while that has room.

    A large JPEG is kept at each scale that a crop has asked for. So the pixels never depend on what is in the cache.
    """

    def __init__(self, path: Any, loader: Loader, cache: Cache) -> None:
        self._key = _key_of(path)
        self._cache = cache
        self._read = partial(_read, path, loader)
        self._from_file: Photo | None = None

        header = cache.get(self._key)
        if header is None:
            self._read_header()
        else:
            self.width, self.height, self.is_jpeg = HEADER.unpack_from(header)

    def _read_header(self) -> None:
        """Takes the image's size from the file, and stores it unless the pixels can't fit at any scale."""
        photo = self._photo()
        self.width = photo.width
        self.height = photo.height
        self.is_jpeg = photo.is_jpeg
        if self._cache.has_room(3 * self.width * self.height // MOST_REDUCTION**2):
            header = HEADER.pack(self.width, self.height, self.is_jpeg)
            self._cache.put(self._key, header, pickle.dumps(photo.metadata()))

    def _photo(self) -> Photo:
        if self._from_file is None:
            self._from_file = self._read()
        return self._from_file

    def pixels(self, region: Region, by: int = 1) -> np.ndarray:
        key = b"%b/%d" % (self._key, by)
        height = math.ceil(self.height / by)
        width = math.ceil(self.width / by)
        stored = self._cache.get(key)
        if stored is not None:
            # Each pixel's padding is the next one's red, so the stored pixels end in one spare byte.
            whole = np.ndarray((height, width, arrays.PADDED), np.uint8, stored, strides=(3 * width, 3, 1))
            return cut_out(whole, region, by)
        if not self._cache.has_room(3 * width * height):
            return self._photo().pixels(region, by)
        whole = self._photo().pixels((0, 0, width * by, height * by), by)
        self._cache.put(key, arrays.to_rgb(whole).data, b"\0")
        return cut_out(whole, region, by)

    def as_image(self) -> Image.Image:
        image = arrays.to_pillow(self.pixels((0, 0, self.width, self.height)))
        image.info = self.metadata()
        return image

    def metadata(self) -> dict[Any, Any]:
        header = self._cache.get(self._key)
        return self._photo().metadata() if header is None else pickle.loads(header[HEADER.size :])
