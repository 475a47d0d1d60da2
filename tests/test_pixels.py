"""Pixels arrive right, or are named."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from loaderkit.media.image.depth import KINDS, usual_range
from loaderkit.media.image.jpeg import is_regular
from scanning import scan
from standins import encoded, picture, write_files

RAMP = np.tile(np.linspace(0, 1, 64), (16, 1))


def read(root, files, **keys):
    dataset, result = scan(write_files(root / "data", files), kind="folder", **keys)
    return [np.asarray(Image.open(io.BytesIO(data)), float) for _, data in dataset.samples()], result


def deep(values, dtype, kind="TIFF", **options):
    return encoded(Image.fromarray(values.astype(dtype)), kind, **options)


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def deep_png(*channels):
    """In colour, or grey with alpha, which Pillow can't write with 16 bits."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.dstack(channels))
    heading = struct.pack(">IIBBBBB", *RAMP.shape[::-1], 16, 2 if len(channels) == 3 else 4, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", heading) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


RAMPS = {
    "12 bits.png": deep(RAMP * 4095, np.uint16, "PNG"),
    "16 bits.tif": deep(RAMP * 65535, np.uint16, compression="tiff_lzw"),
    "12 bits of colour.png": deep_png(*[RAMP * 4095] * 3),
    "with alpha.png": deep_png(RAMP * 1023, RAMP * 0 + 65535),
    "colour.ppm": b"P6 64 16 65535\n" + np.dstack([RAMP * 1023] * 3).astype(">u2").tobytes(),
    "8 bits in 32.tif": deep(RAMP * 255, np.int32),
    "signed.tif": deep(RAMP * 2047 - 1024, np.int32),
    "float.tif": deep(RAMP, np.float32),
    "float levels.tif": deep(RAMP * 255, np.float32),
    "with NaN.tif": deep(np.where(RAMP == 0, np.nan, RAMP), np.float32),
}


@pytest.mark.parametrize("name", RAMPS)
def test_a_ramp_still_runs_from_dark_to_light(tmp_path, name):
    [found], result = read(tmp_path, {name: RAMPS[name]})
    assert np.abs(found - 255 * RAMP[..., None]).max() < 3
    assert "scaled to 8 bits" in result.headline


def test_one_rule_holds_for_the_dataset_and_what_it_flattens_is_named(tmp_path):
    files = {f"{top}.png": deep(RAMP * top, np.uint16, "PNG") for top in (1023, 20, 4095)}
    images, result = read(tmp_path, files)
    assert [each.max() for each in images] == pytest.approx([64, 1, 255], abs=1.5)
    assert result.dataset.levels == {"16-bit": [0, 4095]}
    assert "come out blank, though they are not: 20.png;" in result.headline

    images, result = read(tmp_path, files, levels=[0, 1023])
    assert [each.max() for each in images] == pytest.approx([255, 5, 255], abs=1.5)
    assert "which are clipped: 4095.png;" in result.headline


def test_white_on_nothing_is_named_and_a_blank_image_is_not(tmp_path):
    logo = Image.new("RGBA", (64, 16), "white")
    logo.putalpha(Image.fromarray((RAMP * 255).astype(np.uint8)))
    files = {"logo.png": encoded(logo, "PNG"), "blank.png": deep(RAMP * 0, np.uint16, "PNG")}
    assert "though they are not: logo.png;" in read(tmp_path, files)[1].headline


@given(st.sampled_from(KINDS), st.integers(-(2**31), 2**31), st.integers(0, 2**31))
def test_the_usual_range_holds_the_values_and_is_less_than_twice_too_wide(kind, lowest, span):
    black, white = usual_range(kind, lowest, lowest + span)
    assert min(2 * lowest, 0) <= black <= lowest <= lowest + span <= white <= max(2 * (lowest + span), 255)


@pytest.mark.parametrize(("name", "kind"), [("x.avif", "AVIF"), ("IMG_1.HEIC", "HEIF"), ("no ending", "HEIF")])
def test_what_phones_save_is_upright(tmp_path, name, kind):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[274] = 6
    stored = picture(1, 96, 64).transpose(Image.Transpose.ROTATE_90)
    [found], result = read(tmp_path, {name: encoded(stored, kind, quality=90, exif=exif.tobytes())})
    assert np.abs(found - np.asarray(picture(1, 96, 64))).mean() < 4
    assert result.converted == {kind: 1}


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"optimize": True}, {"subsampling": 1}, {"restart_marker_blocks": 1}]
)
def test_an_ordinary_jpeg_is_regular_even_with_something_after_its_end(options):
    assert is_regular(encoded(picture(0, 200, 100), **options) + b"a phone's video")


def test_what_only_pillow_forgives_is_not():
    whole = encoded(picture(0))
    restarting = encoded(picture(0), restart_marker_blocks=1)
    last_table = whole.rindex(b"\xff\xc4")
    scan_start = whole.index(b"\xff\xda")
    odd = [
        whole[: whole.index(b"\xff\xc4")] + whole[scan_start:],
        whole[:last_table] + whole[scan_start:],
        whole[:-2],
        encoded(picture(0), progressive=True).replace(b"\xff\xda\x00\x0c", b"\xff\xda\x00\x03"),
        whole[:scan_start] + b"\0" + whole[scan_start:],
        whole[:-30] + b"\xff\x02" + whole[-30:],
        restarting.replace(b"\xff\xd1", b"\xff\xd3"),
        encoded(picture(0), keep_rgb=True),
    ]
    assert [is_regular(each) for each in odd] == [False] * len(odd)


PNG = encoded(picture(0), "PNG")
PNG_HEADER, PNG_REST = PNG[:33], PNG[33:]
PNGS = {
    "as written": (PNG, {}),
    "something after its end": (PNG + b"a phone's video", {}),
    "an unknown chunk that may be skipped": (PNG_HEADER + chunk(b"abCd", b"x") + PNG_REST, {}),
    "an unknown critical chunk": (PNG_HEADER + chunk(b"ABCD", b"x") + PNG_REST, {"irregular PNG": 1}),
    "a chunk with a digit": (PNG_HEADER + chunk(b"abC1", b"x") + PNG_REST, {"irregular PNG": 1}),
    "no end": (PNG[:-12], {"irregular PNG": 1}),
    "a wrong checksum of its pixels": (PNG[:-13] + bytes([PNG[-13] ^ 1]) + PNG[-12:], {"irregular PNG": 1}),
}


@pytest.mark.parametrize("case", PNGS)
def test_a_png_is_converted_if_only_pillow_forgives_it(tmp_path, case):
    data, converted = PNGS[case]
    [found], result = read(tmp_path, {"a/0.png": data})
    assert result.converted == converted
    assert np.array_equal(found, picture(0))
