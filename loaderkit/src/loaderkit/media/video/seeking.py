"""Some of a video's frames through PyAV, exactly by their number."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from loaderkit.dataset.manifest import Target
from loaderkit.media.video.videos import opened

ALL_KEYFRAMES = ("mjpeg", "rawvideo")
MOST_REORDERED = 16  # frames, in H.264 and its heirs


def frames_at(source: str | bytes, target: Target, wanted: list[int], skipping: bool) -> list[Any]:
    """With `skipping`, a frame that isn't wanted is decoded only if others are made from it."""
    with (stream := opened(source)).container as container:
        time_of, number_at = _clock(stream, target)
        found: dict[int, Any] = {}
        # Seeking goes by when a frame is decoded, so it can land on a keyframe that is shown after the first wanted.
        for start in (wanted[0], wanted[0] - MOST_REORDERED, 0):
            if start > 0:
                container.seek(time_of(start), stream=stream)
                found = _decoded(stream, set(wanted), number_at, skipping)
            else:
                with (anew := opened(source)).container:
                    found = _decoded(anew, set(wanted), number_at, skipping)
            if found.keys() >= set(wanted):
                return [found[number] for number in wanted]
    raise ValueError(f"a video has no frame {min(set(wanted) - found.keys())}, though it had when it was checked")


def _clock(stream: Any, target: Target) -> tuple[Callable[[int], int], Callable[[int], int]]:
    """From a frame's number to its time, and back."""
    if "clock" in target:
        first, step = target["clock"]
        return lambda number: int(first + (number + 0.25) * step), lambda time: round((time - first) / step)
    times = sorted(packet.pts for packet in stream.container.demux(stream) if packet.size and not packet.is_discard)
    return times.__getitem__, lambda time: bisect_left(times, time) if time >= times[0] else -1


def _decoded(stream: Any, wanted: set[int], number_at: Callable[[int], int], skipping: bool) -> dict[int, Any]:
    codec, found, unsent = stream.codec_context, dict[int, Any](), set(wanted)
    codec.open(strict=False)  # AV1's decoder would keep for good what it is told to skip when it opens
    stands_alone = codec.name in ALL_KEYFRAMES
    for packet in stream.container.demux(stream):
        if not packet.size:
            break
        is_wanted = (number := number_at(packet.pts)) in unsent and not packet.is_discard
        if skipping and stands_alone and not is_wanted:
            continue
        if skipping:
            codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        found |= {at: frame for frame in codec.decode(packet) if (at := number_at(frame.pts)) in wanted}
        unsent -= {number} if is_wanted else set()
        if not unsent or number > max(wanted) + MOST_REORDERED:
            break
    return found | {at: frame for frame in codec.decode(None) if (at := number_at(frame.pts)) in wanted}
