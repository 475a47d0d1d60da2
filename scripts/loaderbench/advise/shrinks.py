"""Which shrunk copies a race tries."""

import re
from typing import NamedTuple

from loaderbench.advise.advice import WholeFacts
from loaderbench.errors import UserError
from loaderbench.host.disk import format_bytes
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.image.shrinking import likely_bytes
from loaderkit.media.traits import TRAITS, USUAL_MEDIUM

MARGIN = 256 / 224  # a copy's shorter side over the transform's output side, as is usual for ImageNet
HARDLY_SMALLER = 0.9  # a copy in the same encoding is not tried if it keeps more than this share of the pixels
# Only this many of a medium's shrink formats are tried by default. That leaves out raw frames for video, which are
# hundreds of times as large as the video.
MOST_USUAL = 2


class Room(NamedTuple):
    """The bytes that a shrunk copy of the whole dataset may take."""

    disk: float
    memory: float | None  # None unless the race reads local files from a warm page cache


def named(typed: list[str] | None, medium: str = USUAL_MEDIUM) -> list[str] | None:
    """Returns the copies that --shrink names, or None if that leaves the choice to `usual`."""
    if typed is None:
        return None
    names = list(dict.fromkeys(re.findall(r"[^\s,]+", " ".join(typed).lower())))
    if names == ["none"]:
        return []
    if "none" in names:
        raise UserError("--shrink: `none` stands alone, as the originals are always raced")
    for name in names or [""]:
        try:
            Shrink.named(name, medium)
        except UserError as error:
            raise UserError(f"--shrink: {error}") from None
    return names


def usual(output_side: int, sizes: list[tuple[int, int]], whole: WholeFacts, room: Room) -> tuple[list[str], list[str]]:
    """Returns the names of the copies to try by default, and a reason for each default copy that is left out.

    `output_side` is the longer side of the transform's images, and `sizes` are those of the images that were surveyed.
    """
    traits = TRAITS[whole.medium]
    side = round(output_side * MARGIN)
    names = []
    reasons = []
    for encoding in traits.shrinks[:MOST_USUAL]:
        name = encoding if encoding == "tokens" else f"{encoding}:{side}"
        reason = _why_not(name, sizes, whole, room) if traits.is_still else None
        if reason:
            reasons.append(reason)
        else:
            names.append(name)
    return names, reasons


def _why_not(name: str, sizes: list[tuple[int, int]], whole: WholeFacts, room: Room) -> str | None:
    """Returns why this copy of images with these sizes isn't worth trying, or None if it is."""
    shrink = Shrink.named(name)
    kept = shrink.pixels_kept(sizes)
    if shrink.encoding == whole.encoding and kept > HARDLY_SMALLER:
        return f"{name} would keep {kept:.0%} of the pixels, as your images are about that small already"
    size = likely_bytes(sizes, shrink) * whole.samples / len(sizes)
    takes = f"{name} would take about {format_bytes(size)}"
    if size > room.disk:
        return f"{takes}, and this disk has {format_bytes(room.disk)} free; --shrink {name} races it anyway"
    if room.memory and whole.bytes <= room.memory < size:
        return f"{takes}, which won't stay in memory as your files do; --shrink {name} --cache cold measures that"
    return None
