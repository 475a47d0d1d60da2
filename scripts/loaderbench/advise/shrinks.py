"""Which shrunk copies a race tries."""

import re
from typing import NamedTuple

from loaderbench.advise.types import WholeFacts
from loaderbench.errors import UserError
from loaderbench.host.disk import format_bytes
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.traits import TRAITS

MARGIN = 256 / 224  # of the shorter side over the transform's, as ImageNet is usually shrunk
HARDLY_SMALLER = 0.9  # of the pixels


class Room(NamedTuple):
    disk: float
    memory: float | None  # for data, if the race is warm


def named(typed: list[str] | None, medium: str = "image") -> list[str] | None:
    """Those of --shrink. None leaves the choice to `usual`."""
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
    """Those worth trying for a transform that returns such images, and why the others are not."""
    kinds = TRAITS[whole.medium].shrinks
    if whole.medium != "image":  # raw frames are hundreds of times as large as a video, so they have to be asked for
        return [kind if kind == "tokens" else f"{kind}:{round(output_side * MARGIN)}" for kind in kinds[:2]], []
    names = [f"{kind}:{round(output_side * MARGIN)}" for kind in kinds]
    reasons = {name: _why_not(name, sizes, whole, room) for name in names}
    return [name for name in names if not reasons[name]], [reason for reason in reasons.values() if reason]


def _why_not(name: str, sizes: list[tuple[int, int]], whole: WholeFacts, room: Room) -> str:
    how = Shrink.named(name)
    kept = how.pixels_kept(sizes)
    if how.encoding == whole.encoding and kept > HARDLY_SMALLER:
        return f"{name} would keep {kept:.0%} of the pixels, as your images are about that small already"
    size = how.likely_bytes(sizes) * whole.samples / len(sizes)
    takes = f"{name} would take about {format_bytes(size)}"
    if size > room.disk:
        return f"{takes}, and this disk has {format_bytes(room.disk)} free; --shrink {name} races it anyway"
    if room.memory and whole.bytes <= room.memory < size:
        return f"{takes}, which won't stay in memory as your files do; --shrink {name} --cache cold measures that"
    return ""
