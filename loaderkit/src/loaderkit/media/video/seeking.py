"""Decoding some of a video's frames with PyAV, exactly by their number."""

from bisect import bisect_left
from typing import Any

from loaderkit.dataset.manifest import Target
from loaderkit.media.video.videos import open_stream

KEYFRAME_ONLY_CODECS = ("mjpeg", "rawvideo")
MOST_REORDERED = 16  # frames, in H.264 and its successors


class EvenClock:
    """Converts between the numbers and the times of frames that come at even steps."""

    def __init__(self, first_time: int, step: float) -> None:
        self.first_time = first_time
        self.step = step

    def time_of(self, number: int) -> int:
        """Returns a time to seek to. It is a quarter of a step late, as a frame's real time may be off by that much."""
        return int(self.first_time + (number + 0.25) * self.step)

    def number_at(self, time: int) -> int:
        return round((time - self.first_time) / self.step)


class ListedClock:
    """Converts between the numbers and the times of any frames. It has to go through all the packets first."""

    def __init__(self, stream: Any) -> None:
        packets = stream.container.demux(stream)
        self.times: list[int] = sorted(packet.pts for packet in packets if packet.size and not packet.is_discard)

    def time_of(self, number: int) -> int:
        return self.times[number]

    def number_at(self, time: int) -> int:
        return bisect_left(self.times, time) if time >= self.times[0] else -1


Clock = EvenClock | ListedClock


def frames_at(source: str | bytes, target: Target, wanted: list[int], skipping: bool) -> list[Any]:
    """Returns the frames that have the `wanted` numbers, which must be in rising order.

    With `skipping`, a frame that isn't wanted is decoded only if others are made from it.
    """
    numbers = set(wanted)
    stream = open_stream(source)
    with stream.container as container:
        clock = EvenClock(*target["clock"]) if "clock" in target else ListedClock(stream)
        frames: dict[int, Any] = {}
        # Seeking goes by when a frame is decoded, so it can land on a keyframe that is shown after the first wanted
        # frame. It then tries an earlier place, and lastly the video's start.
        for start in (wanted[0], wanted[0] - MOST_REORDERED, 0):
            if start > 0:
                container.seek(clock.time_of(start), stream=stream)
                frames = _decode_wanted(stream, numbers, clock, skipping)
            else:
                reopened = open_stream(source)
                with reopened.container:
                    frames = _decode_wanted(reopened, numbers, clock, skipping)
            if frames.keys() >= numbers:
                return [frames[number] for number in wanted]
    raise ValueError(f"a video has no frame {min(numbers - frames.keys())}, though it had when it was checked")


def _decode_wanted(stream: Any, wanted: set[int], clock: Clock, skipping: bool) -> dict[int, Any]:
    """Decodes from the stream's position on, and returns the wanted frames that it meets, by their number."""
    codec = stream.codec_context
    codec.open(strict=False)  # open it before `skip_frame` is set, as AV1's decoder keeps the value that it opens with
    has_only_keyframes = codec.name in KEYFRAME_ONLY_CODECS
    last_useful = max(wanted) + MOST_REORDERED
    unsent = set(wanted)
    frames: dict[int, Any] = {}

    def decode(packet: Any) -> None:
        for frame in codec.decode(packet):
            frame_number = clock.number_at(frame.pts)
            if frame_number in wanted:
                frames[frame_number] = frame

    for packet in stream.container.demux(stream):
        if not packet.size:
            break
        number = clock.number_at(packet.pts)
        is_wanted = number in unsent and not packet.is_discard
        if skipping:
            if has_only_keyframes and not is_wanted:
                continue
            codec.skip_frame = "DEFAULT" if is_wanted else "NONREF"
        decode(packet)
        if is_wanted:
            unsent.remove(number)
        if not unsent or number > last_useful:
            break
    decode(None)  # this flushes the frames that the decoder still holds
    return frames
