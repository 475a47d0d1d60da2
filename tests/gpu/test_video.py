"""DALI's clips on the GPU, against PyAV's on the CPU."""

import ctypes
import io

import av
import material
import numpy as np
import pytest
import torch
from PIL import Image

from loaderkit.dataset.shrinking import Shrink
from loaderkit.dataset.source import Source
from loaderkit.errors import Unsupported
from loaderkit.libraries import dali
from loaderkit.media.video import videos
from loaderkit.media.video.presets.clip import Clip

SIDES = (192, 144)  # NVIDIA's decoder refuses much smaller ones
SOURCE = Source("video", "classification", material.SIZE, material.MEAN, material.STD)
# FFmpeg's numbers for a colour space and for a range.
COLOURS = {"bt601": (5, 1), "bt601_full": (5, 2), "bt709": (1, 1), "bt709_full": (1, 2), "bt2020": (9, 1)}


def pan(seed, colorspace, colour_range):
    """In VP9, which DALI decodes on both devices."""
    blots = np.random.default_rng(seed).choice(np.array([40, 215], np.uint8), (3, 4, 3))
    scene = np.asarray(Image.fromarray(blots).resize((SIDES[0] + 48, SIDES[1]), Image.Resampling.BILINEAR))
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libvpx-vp9", 30, {"deadline": "realtime", "crf": "10"})
        stream.width, stream.height = SIDES
        stream.codec_context.colorspace = colorspace
        stream.codec_context.color_range = colour_range
        for left in range(0, 48, 4):
            frame = av.VideoFrame.from_ndarray(scene[:, left : left + SIDES[0]].copy(), "rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range=colour_range)
            frame.pts = left // 4
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


@pytest.fixture
def dataset(tmp_path):
    samples = []
    for number, colours in enumerate(COLOURS.values()):
        data = pan(number, *colours)
        samples.append((data, SIDES, {"label": number % 3} | videos.Medium().check(data, None, SOURCE).facts))
    samples.append((samples[2][0], SIDES[::-1], samples[2][2] | {"turn": 1, "sides": SIDES[::-1]}))
    settings = {"frames": 4, "stride": 2}
    return material.write_dataset(tmp_path / "data", samples, medium="video", encoding="", settings=settings)


def feed_of(dataset, device, folder):
    request = material.request_for(dataset, device, folder / "scratch", "tuned", Clip(dataset), augment=False)
    return request.feed_from(dali.read)


def test_dali_clips_have_the_colours_of_the_cpu(dataset, gpu, tmp_path):
    plain = Clip(dataset, augment=False).for_recipe(False, {"decoder": "pyav"})
    expected = [plain(entry.id, data, entry.target) for entry, data in dataset.samples()]
    errors = {}
    for batch in material.as_steps_saw(feed_of(dataset, gpu, tmp_path).epoch(0), gpu):
        for sample_id, clip, label in zip(batch.ids.tolist(), batch.images, batch.labels, strict=True):
            assert label == expected[sample_id]["label"]
            difference = clip.flatten(1, 2) - torch.from_numpy(expected[sample_id]["image"])
            errors[[*COLOURS, "turned"][sample_id]] = material.in_levels(difference).mean().item()
    assert errors == pytest.approx(dict.fromkeys([*COLOURS, "turned"], 0), abs=2.5)


@pytest.mark.parametrize("is_shrunk", [False, True])
def test_dali_refuses_a_codec_that_the_gpu_lacks_before_it_decodes(dataset, gpu, tmp_path, is_shrunk):
    first = next(dataset.entries())
    mjpeg, size, target = videos.Medium().shrunk(dataset, first, Shrink.named("jpeg:144", "video"))
    if not is_shrunk:
        target = {"label": 0} | videos.Medium().check(mjpeg, None, SOURCE).facts
    samples = [(dataset.read(first), SIDES, first.target), (mjpeg, size, target)]
    mixed = material.write_dataset(tmp_path / "mixed", samples, medium="video", encoding="", settings=dataset.settings)
    with pytest.raises(Unsupported, match=r"1\.jpg is MJPEG"):
        feed_of(mixed, gpu, tmp_path)


def test_dali_without_the_video_decoder_is_unsupported(dataset, gpu, tmp_path, monkeypatch):
    def fail_to_load(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", fail_to_load)
    with pytest.raises(Unsupported, match=r"libnvcuvid\.so"):
        feed_of(dataset, gpu, tmp_path)
