"""Video: a sample is a file, and its work is one clip of it. Frames go by their number, whatever their times."""

import io
import threading
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from loaderkit.dataset.manifest import Dataset, Entry, Options, Source, Target
from loaderkit.media import medium
from loaderkit.media.image.images import Picture
from loaderkit.media.long_files import LongFiles, Unreadable, bytes_at, size_of

if TYPE_CHECKING:
    from loaderkit.dataset.shrinking import Shrink

SUFFIXES = frozenset((".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"))
FRAMES, STRIDE = 16, 4
FORMATS = "mov,matroska,avi"  # a file that turns out to be a playlist must not make FFmpeg open others
RATE = 30  # of a copy
# By encoding: a copy's container, its codec, its pixels, its codec's options, and its likely bytes per pixel.
COPIES: dict[str, tuple[str, str, str, dict[str, str], float]] = {
    "h264": ("mp4", "libx264", "yuv420p", {"crf": "20", "g": "16", "preset": "veryfast", "tune": "fastdecode"}, 0.03),
    "jpeg": ("mov", "mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"}, 0.15),
    "ppm": ("avi", "rawvideo", "yuv420p", {}, 1.5),
}
GLANCE_FRAMES, GLANCE_PIXELS = 1000, 200_000_000  # a first look decodes no more of a video than either
_OWN = threading.local()


def opened(source: str | bytes | BinaryIO) -> Any:
    """The first video stream that isn't a cover picture, set to decode on the calling thread."""
    import av

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    container = av.open(file, container_options={"format_whitelist": FORMATS}, metadata_errors="ignore")
    streams = (each for each in container.streams.video if not each.disposition & each.disposition.attached_pic)
    if not ((stream := next(streams, None)) and stream.codec_context):
        container.close()
        raise ValueError("it has no video that can be decoded")
    stream.codec_context.thread_count = 1
    return stream


def plain_frames(data: bytes | BinaryIO) -> Iterator[Any]:
    """Every frame from the start, as it is stored."""
    with (stream := opened(data)).container as container:
        yield from container.decode(stream)


def converted(frame: Any, *arguments: Any, **settings: Any) -> Any:
    """PyAV's shared converter keeps threads, and a forked worker would wait for those for ever."""
    if not hasattr(_OWN, "converter"):
        from av.video.reformatter import VideoReformatter

        _OWN.converter = VideoReformatter()
    return _OWN.converter.reformat(frame, *arguments, threads=1, **settings)


def upright(frame: Any, turn: int) -> np.ndarray:
    """H×W×3. `turn` is in quarters, against the clock."""
    return np.ascontiguousarray(np.rot90(converted(frame, format="rgb24").to_ndarray(), turn))


def encode(pictures: Iterable[np.ndarray], size: tuple[int, int], encoding: str) -> bytes:
    import av

    kind, codec, pixels, options, _ = COPIES[encoding]
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream: Any = container.add_stream(codec, rate=RATE, options=options | {"threads": "1"})
        stream.width, stream.height, stream.pix_fmt = *size, pixels
        for number, picture in enumerate(pictures):
            frame = converted(av.VideoFrame.from_ndarray(picture, "rgb24"), *size, pixels, interpolation="BICUBIC")
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def even(size: tuple[int, int]) -> tuple[int, int]:
    """Colours are stored for every second pixel."""
    return max(size[0] // 2 * 2, 2), max(size[1] // 2 * 2, 2)


def clock_of(times: list[int]) -> Target:
    """If frames come at even steps, a time tells a frame's number, and no loader has to list them first."""
    step = (times[-1] - times[0]) / max(len(times) - 1, 1) or 1
    regular = np.abs(np.subtract(times, times[0]) / step - np.arange(len(times))).max() < 0.25
    return {"clock": [times[0], step]} if regular else {}


class Medium(LongFiles):
    def start(self, source: Source, folder: Path) -> Options:
        return {"frames": source.own.get("frames", FRAMES), "stride": source.own.get("stride", STRIDE)}

    def examine(self, file: BinaryIO) -> tuple[Picture, Target]:
        import av

        try:
            picture, facts = _examined(file, self.only_glances)
            if picture.converted_from and not self.only_glances:
                file.seek(0)
                frames = (upright(frame, facts["turn"]) for frame in plain_frames(file))
                copy = encode(frames, size := even(picture.size), "h264")
                return picture._replace(encoded=copy, size=size), _examined(io.BytesIO(copy), False)[1]
        except (av.FFmpegError, ValueError) as error:
            raise Unreadable(str(getattr(error, "strerror", None) or error)) from None
        return picture, facts

    def shrunk(self, dataset: Dataset, entry: Entry, how: "Shrink") -> medium.Shrunk:
        frames = (upright(frame, entry.target["turn"]) for frame in plain_frames(dataset.read(entry)))
        copy = encode(frames, size := even(how.size_for(entry.width, entry.height)), how.encoding)
        with (stream := opened(copy)).container as container:
            times = sorted(packet.pts for packet in container.demux(stream) if packet.size)
            codec = _codec_of(stream)
        target = {"label": entry.target["label"], "frames": len(times), "sides": size, "turn": 0, "codec": codec}
        return copy, size, target | clock_of(times)

    def shrunk_bytes(self, dataset: Dataset, how: "Shrink") -> float:
        pixels = sum(how.pixels_of([(each.width, each.height)]) * each.target["frames"] for each in dataset.entries())
        return pixels * COPIES[how.encoding][-1]


def _examined(file: BinaryIO, only_glances: bool) -> tuple[Picture, Target]:
    """Decodes every frame, as only that finds damage, and headers may lack the count or have a wrong one.

    A glance stops early in a long video, and takes the header's word for the rest.
    """
    times: list[int] = []
    packets: list[Any] = []  # their times
    sizes: set[tuple[int, int]] = set()
    demuxed = pixels = 0
    is_whole = True
    with (stream := opened(file)).container as container:
        stream.codec_context.options = {"err_detect": "explode"}
        for packet in container.demux(stream):
            if packet.size and only_glances and (len(times) > GLANCE_FRAMES or pixels > GLANCE_PIXELS):
                is_whole = False
                break
            demuxed += bool(packet.size)
            if packet.size and not packet.is_discard:
                packets.append(packet.pts)
            for frame in packet.decode():
                if frame.is_corrupt or packet.is_corrupt:
                    raise ValueError(f"frame {len(times) + 1} is damaged")
                times.append(frame.pts)
                sizes.add((frame.width, frame.height))
                pixels += frame.width * frame.height
                turn = round(frame.rotation / 90) % 4
                colorspace = int(frame.colorspace)  # FFmpeg's number: 1 is BT.709, and 2 unspecified
        if not times:
            raise ValueError("it has no frames")
        if _is_cut_off(file, container.format.name, lacks_frames=stream.frames > demuxed):
            raise ValueError(f"it is cut off after {len(times):,} frames" if is_whole else "it is cut off")
        count = len(times) if is_whole else max(_stated_frames(stream), len(times))
        codec = _codec_of(stream)
        is_first = len(container.streams.video) == 1
        has_no_times = "avi" in container.format.name and stream.codec_context.has_b_frames  # so each decoder guesses
    width, height = max(sizes)
    picture = Picture(b"", (height, width) if turn % 2 else (width, height), format=codec)
    facts = {"frames": count, "sides": picture.size, "turn": turn, "colorspace": colorspace, "codec": codec}
    # Decoders that seek take the packets for the frames.
    repeats = len(set(packets)) < len(packets)
    if has_no_times or repeats or None in packets or sorted(packets)[: None if is_whole else len(times)] != times:
        return picture._replace(converted_from="irregular timestamps"), facts
    if len(sizes) > 1 or not is_first:
        picture = picture._replace(converted_from="several sizes or streams")
    return picture, facts | clock_of(times)


def _codec_of(stream: Any) -> str:
    """Returns FFmpeg's name for the format, such as H264, whichever decoder reads it."""
    return str(stream.codec_context.codec.canonical_name).upper()


def _stated_frames(stream: Any) -> int:
    """By the header, which may give only a duration, or not even that."""
    import av

    seconds = (stream.container.duration or 0) / av.time_base
    return stream.frames or round(seconds * (stream.guessed_rate or 0))


def _is_cut_off(file: BinaryIO, kind: str, lacks_frames: bool) -> bool:
    """FFmpeg takes the end of such a file for the end of the video."""
    length, start = size_of(file), file.read(4200)
    if "matroska" in kind:
        at = start.find(b"\x18\x53\x80\x67", 0, 4096) + 4  # the segment, whose size is all ones if it was streamed
        width = 9 - start[at].bit_length()
        size = int.from_bytes(start[at : at + width], "big") & (unknown := (1 << 7 * width) - 1)
        return size != unknown and at + width + size > length
    if "avi" in kind:
        return 2**31 > int.from_bytes(start[4:8], "little") > length
    at = 0
    while lacks_frames and at + 8 <= length:  # an edit list may leave frames out too
        box = bytes_at(file, at, 16)
        size = int.from_bytes(box[:4], "big")
        at += (int.from_bytes(box[8:], "big") if size == 1 else size) or length - at
    return at > length
