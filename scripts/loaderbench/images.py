"""Bringing any ordinary image to the one form that every loader decodes alike: an upright RGB JPEG or PNG."""

import io
import random
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from loaderbench.errors import UserError
from loaderbench.listing import IMAGE_SUFFIXES
from loaderbench.manifest import ManifestWriter, Target

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
PNG_BIT_DEPTH_AT = 24  # Pillow opens 16-bit colour as 8-bit, and other decoders don't

Item = TypeVar("Item")


class Picture(NamedTuple):
    jpeg: bytes
    size: tuple[int, int]
    converted_from: str  # empty if the bytes are the original ones


def encode_jpeg(image: Image.Image, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **options)
    return buffer.getvalue()


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def to_rgb_jpeg(data: bytes, turn_upright: bool = True) -> Picture:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    rotated = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    image.load()  # only a full decode finds a truncated file
    if image.format not in ("JPEG", "MPO"):
        reason = str(image.format)
    elif image.mode != "RGB":
        reason = "CMYK" if image.mode == "CMYK" else "greyscale"
    elif rotated:  # some decoders obey the tag and some don't
        reason = "EXIF-rotated"
    else:
        return Picture(data, image.size, "")
    flat = _flatten(image, turn_upright)
    return Picture(encode_jpeg(flat, quality=95, subsampling=0), flat.size, reason)


def to_rgb_png(data: bytes, turn_upright: bool = True) -> Picture:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    image.load()
    if image.format != "PNG":
        reason = str(image.format)
    elif image.mode != "RGB" or image.has_transparency_data or data[PNG_BIT_DEPTH_AT] != 8:
        reason = "not 8-bit RGB"
    elif image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        reason = "EXIF-rotated"
    else:
        return Picture(data, image.size, "")
    flat = _flatten(image, turn_upright)
    return Picture(encode_png(flat), flat.size, reason)


def _flatten(image: Image.Image, turn_upright: bool) -> Image.Image:
    image = ImageOps.exif_transpose(image) if turn_upright else image
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values, not scale them
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def looks_like_image(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def seeded_subset(items: Sequence[Item], count: int | None, seed: int) -> Sequence[Item]:
    """`count` of the items, in their own order."""
    if count is None:
        return items
    if count > len(items):
        raise UserError(f"`samples: {count}` is more than the {len(items)} images that there are")
    return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), count))]


class ImageImporter:
    """Adds image files of any kind to a manifest, counting the converted and collecting the unreadable."""

    def __init__(self, writer: ManifestWriter, turn_upright: bool = True, encoding: str = "jpeg") -> None:
        self.writer = writer
        self.convert = to_rgb_png if encoding == "png" else to_rgb_jpeg
        self.suffixes = [".png"] if encoding == "png" else [".jpg", ".jpeg"]
        self.turn_upright = turn_upright
        self.unreadable: list[str] = []

    def load(self, name: str, source: Path | bytes) -> Picture | None:
        try:
            return self.convert(source if isinstance(source, bytes) else source.read_bytes(), self.turn_upright)
        except UnidentifiedImageError:
            self.unreadable.append(f"{name} (not in a known image format)")
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            self.unreadable.append(f"{name} ({getattr(error, 'strerror', None) or error})")
        return None

    def add(self, name: str, picture: Picture, target: Target, stays_in_source: bool) -> None:
        if picture.converted_from:
            self.writer.tally[f"converted: {picture.converted_from}"] += 1
        elif stays_in_source and PurePath(name).suffix not in self.suffixes:
            self.writer.tally["converted: extension only"] += 1
        in_place = stays_in_source and not picture.converted_from
        self.writer.add(picture.jpeg, picture.size, target, name if in_place else None)

    def add_all(self, images: Iterable[tuple[str, Path | bytes, Target]]) -> None:
        for name, source, target in images:
            if picture := self.load(name, source):
                self.add(name, picture, target, isinstance(source, Path))

    def finish(self, skip_unreadable: bool) -> None:
        if not self.unreadable:
            return
        listed = "; ".join(self.unreadable)
        if not skip_unreadable:
            raise UserError(
                f"{len(self.unreadable)} unreadable image(s): {listed}. "
                "Set `skip_unreadable: true` on the dataset to leave them out"
            )
        print(f"Left out as unreadable: {listed}")
        self.writer.tally["left out: unreadable"] = len(self.unreadable)
