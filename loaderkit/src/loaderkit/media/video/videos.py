"""The medium `video`. A sample is a video file, from which a loader takes one clip.

Frames are addressed by their number, not by their timestamp. A *glance* is the partial check that `loaderbench inspect`
makes. A *copy* is a video encoded again, to shrink it or because decoders would disagree on the original.
"""

import io
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry, Target
from loaderkit.dataset.source import Options, Source
from loaderkit.errors import Unreadable
from loaderkit.media import medium
from loaderkit.media.checked import Content
from loaderkit.media.long_files import LongFiles
from loaderkit.media.video.truncation import is_cut_off

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

SUFFIXES = frozenset((".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"))
# Unless the dataset says otherwise, a clip has so many frames, which are so many frames apart.
FRAMES = 16
STRIDE = 4
ALLOWED_FORMATS = "mov,matroska,avi"  # a file that turns out to be a playlist must not make FFmpeg open others
COPY_FRAME_RATE = 30
# A glance stops decoding at whichever of these limits comes first.
GLANCE_FRAMES = 1000
GLANCE_PIXELS = 200_000_000
_THREAD_STATE = threading.local()


class CopyFormat(NamedTuple):
    container: str
    codec: str
    pixel_format: str
    codec_options: dict[str, str]
    likely_bytes_per_pixel: float


H264_OPTIONS = {"crf": "20", "g": "16", "preset": "veryfast", "tune": "fastdecode"}
COPY_FORMATS = {  # by the name of the encoding
    "h264": CopyFormat("mp4", "libx264", "yuv420p", H264_OPTIONS, likely_bytes_per_pixel=0.03),
    "jpeg": CopyFormat("mov", "mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"}, likely_bytes_per_pixel=0.15),
    "ppm": CopyFormat("avi", "rawvideo", "yuv420p", {}, likely_bytes_per_pixel=1.5),
}


def open_stream(source: str | bytes | BinaryIO) -> Any:
    """Returns the first video stream that isn't a cover picture, set to decode on the calling thread.

    The caller closes the stream's `container`.
    """
    import av

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    container = av.open(file, container_options={"format_whitelist": ALLOWED_FORMATS}, metadata_errors="ignore")
    streams = [stream for stream in container.streams.video if not stream.disposition & stream.disposition.attached_pic]
    if not streams or not streams[0].codec_context:
        container.close()
        raise ValueError("it has no video that can be decoded")
    streams[0].codec_context.thread_count = 1
    return streams[0]


def plain_frames(data: bytes | BinaryIO) -> Iterator[Any]:
    """Yields every frame from the start, as it is stored."""
    stream = open_stream(data)
    with stream.container as container:
        yield from container.decode(stream)


def converted(frame: Any, *arguments: Any, **settings: Any) -> Any:
    """Returns what `frame.reformat` would, but uses this thread's own converter, which starts no threads.

    PyAV's shared converter keeps threads, and a forked worker would wait for those for ever.
    """
    if not hasattr(_THREAD_STATE, "converter"):
        from av.video.reformatter import VideoReformatter

        _THREAD_STATE.converter = VideoReformatter()
    return _THREAD_STATE.converter.reformat(frame, *arguments, threads=1, **settings)


def upright(frame: Any, turn: int) -> np.ndarray:
    """Returns a frame's H×W×3 RGB pixels, after `turn` quarter turns anticlockwise."""
    pixels = converted(frame, format="rgb24").to_ndarray()
    return np.ascontiguousarray(np.rot90(pixels, turn))


def encode(pictures: Iterable[np.ndarray], size: tuple[int, int], encoding: str) -> bytes:
    """Returns a video file of these RGB pictures, scaled to `size`. `encoding` is a key of `COPY_FORMATS`."""
    import av

    copy_format = COPY_FORMATS[encoding]
    options = copy_format.codec_options | {"threads": "1"}
    width, height = size
    file = io.BytesIO()
    with av.open(file, "w", format=copy_format.container) as container:
        stream: Any = container.add_stream(copy_format.codec, rate=COPY_FRAME_RATE, options=options)
        stream.width = width
        stream.height = height
        stream.pix_fmt = copy_format.pixel_format
        for number, picture in enumerate(pictures):
            rgb_frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame = converted(rgb_frame, width, height, copy_format.pixel_format, interpolation="BICUBIC")
            frame.pts = number
            frame.time_base = Fraction(1, COPY_FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def even(size: tuple[int, int]) -> tuple[int, int]:
    """Returns the size with its sides rounded down to even numbers, as colours are stored for every second pixel."""
    width, height = size
    return max(width // 2 * 2, 2), max(height // 2 * 2, 2)


def _clock_facts(times: list[int]) -> Target:
    """Returns the fact `clock`, with the first frame's time and the step, if the frames come at even steps.

    A time then tells a frame's number, and no loader has to list the frames first.
    """
    step = (times[-1] - times[0]) / max(len(times) - 1, 1) or 1
    numbers_by_clock = np.subtract(times, times[0]) / step
    largest_error = np.abs(numbers_by_clock - np.arange(len(times))).max()
    return {"clock": [times[0], step]} if largest_error < 0.25 else {}


class Medium(LongFiles):
    def start(self, source: Source, folder: Path) -> Options:
        return {"frames": source.own.get("frames", FRAMES), "stride": source.own.get("stride", STRIDE)}

    def examine(self, file: BinaryIO) -> tuple[Content, Target]:
        import av

        try:
            content, facts = _examine(file, self.only_glances)
            if not content.converted_from or self.only_glances:
                return content, facts
            file.seek(0)
            size = even(content.size)
            copy = encode((upright(frame, facts["turn"]) for frame in plain_frames(file)), size, "h264")
            _, facts_of_copy = _examine(io.BytesIO(copy), only_glances=False)
            return content._replace(encoded=copy, size=size), facts_of_copy
        except (av.FFmpegError, ValueError) as error:
            raise Unreadable(str(getattr(error, "strerror", None) or error)) from None

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        pictures = (upright(frame, entry.target["turn"]) for frame in plain_frames(dataset.read(entry)))
        size = even(how.size_for(entry.width, entry.height))
        copy = encode(pictures, size, how.encoding)
        stream = open_stream(copy)
        with stream.container as container:
            times = sorted(packet.pts for packet in container.demux(stream) if packet.size)
            codec = _codec_of(stream)
        target = {"label": entry.target["label"], "frames": len(times), "sides": size, "turn": 0, "codec": codec}
        return copy, size, target | _clock_facts(times)

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        pixels = sum(
            how.pixels_of([(entry.width, entry.height)]) * entry.target["frames"] for entry in dataset.entries()
        )
        return pixels * COPY_FORMATS[how.encoding].likely_bytes_per_pixel


@dataclass
class Decoded:
    """What decoding a video from its start has shown."""

    frame_times: list[int] = field(default_factory=list)
    packet_times: list[Any] = field(default_factory=list)  # without the packets that are discarded; a time may be None
    packet_count: int = 0  # with those packets
    sizes: set[tuple[int, int]] = field(default_factory=set)
    turn: int = 0  # in quarter turns anticlockwise
    colorspace: int = 0  # FFmpeg's number: 1 is BT.709, and 2 is unspecified
    is_whole: bool = True  # false if a glance stopped early

    @property
    def packets_match_frames(self) -> bool:
        """Whether each packet has the time of one frame. Decoders that seek take the packets for the frames."""
        if None in self.packet_times or len(set(self.packet_times)) < len(self.packet_times):
            return False
        times = sorted(self.packet_times)
        if not self.is_whole:  # the last packets' frames have not come out of the decoder
            times = times[: len(self.frame_times)]
        return times == self.frame_times


def _examine(file: BinaryIO, only_glances: bool) -> tuple[Content, Target]:
    """Returns what a video holds and the facts for its target, but makes no copy.

    It decodes every frame, as only that finds damage, and a header may lack the count or have a wrong one. A glance
    stops early in a long video, and takes the header's word for the rest.
    """
    stream = open_stream(file)
    with stream.container as container:
        decoded = _decode(stream, only_glances)
        frame_count = len(decoded.frame_times)
        if not frame_count:
            raise ValueError("it has no frames")
        if is_cut_off(file, container.format.name, lacks_frames=stream.frames > decoded.packet_count):
            raise ValueError(f"it is cut off after {frame_count:,} frames" if decoded.is_whole else "it is cut off")
        if not decoded.is_whole:
            frame_count = max(_stated_frames(stream), frame_count)
        codec = _codec_of(stream)
        has_several_streams = len(container.streams.video) > 1
        # AVI stores no times at which to show frames, so each decoder guesses them if the frames are reordered.
        lacks_times = "avi" in container.format.name and stream.codec_context.has_b_frames

    width, height = max(decoded.sizes)
    size = (height, width) if decoded.turn % 2 else (width, height)
    facts = {
        "frames": frame_count,
        "sides": size,
        "turn": decoded.turn,
        "colorspace": decoded.colorspace,
        "codec": codec,
    }
    if lacks_times or not decoded.packets_match_frames:
        return Content(b"", size, converted_from="irregular timestamps", format=codec), facts
    reason = "several sizes or streams" if len(decoded.sizes) > 1 or has_several_streams else ""
    return Content(b"", size, converted_from=reason, format=codec), facts | _clock_facts(decoded.frame_times)


def _decode(stream: Any, only_glances: bool) -> Decoded:
    decoded = Decoded()
    pixels = 0
    stream.codec_context.options = {"err_detect": "explode"}
    for packet in stream.container.demux(stream):
        if packet.size:  # the last packet is empty, and flushes the decoder
            if only_glances and (len(decoded.frame_times) > GLANCE_FRAMES or pixels > GLANCE_PIXELS):
                decoded.is_whole = False
                break
            decoded.packet_count += 1
            if not packet.is_discard:
                decoded.packet_times.append(packet.pts)
        for frame in packet.decode():
            if frame.is_corrupt or packet.is_corrupt:
                raise ValueError(f"frame {len(decoded.frame_times) + 1} is damaged")
            decoded.frame_times.append(frame.pts)
            decoded.sizes.add((frame.width, frame.height))
            decoded.turn = round(frame.rotation / 90) % 4
            decoded.colorspace = int(frame.colorspace)
            pixels += frame.width * frame.height
    return decoded


def _codec_of(stream: Any) -> str:
    """Returns FFmpeg's name for the format, such as H264, whichever decoder reads it."""
    return str(stream.codec_context.codec.canonical_name).upper()


def _stated_frames(stream: Any) -> int:
    """Returns the number of frames by the header, which may give only a duration, or not even that."""
    import av

    seconds = (stream.container.duration or 0) / av.time_base
    return stream.frames or round(seconds * (stream.guessed_rate or 0))
