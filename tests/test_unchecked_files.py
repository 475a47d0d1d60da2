"""Loose files that are only listed beforehand, and are checked and converted as a loader reads them."""

import io
import json
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from loaderbench.study.entries import resolve_loader
from loaderkit.dataset import listing, loose_files, scanning, spot_checks
from loaderkit.dataset.faults import SharedNotes
from loaderkit.dataset.loose_files import FileDataset
from loaderkit.dataset.manifest import MANIFEST
from loaderkit.dataset.source import Source
from loaderkit.dataset.stores import Store
from loaderkit.errors import UserError
from loaderkit.feeding.request import Request
from loaderkit.layouts import coco, folder, table
from loaderkit.media.image import images
from loaderkit.media.image.conversion import Rules, examine
from loaderkit.media.image.decoding import decode, open_image
from loaderkit.media.image.headers import read_header
from loaderkit.media.transform import Transform
from standins import encoded, picture, write_files

PHOTO = picture(1, 48, 32)
JPEG = encoded(PHOTO)
CUT_OFF = JPEG[:-100]
# Its structure is regular, so that only decoding finds the fault: a colour names a quantisation table that isn't there.
UNDECODABLE = JPEG.replace(b"\x03\x11\x01\xff\xc4", b"\x03\x11\x03\xff\xc4")


class Pixels(Transform):
    """Gives a sample's pixels and target as they are, by the tuned recipes' decoder or by Pillow."""

    def __init__(self, tuned=False):
        self.tuned = tuned

    def for_recipe(self, tuned, options):
        return Pixels(tuned)

    def __call__(self, sample_id, source, target):
        pixels = decode(source) if self.tuned else np.asarray(open_image(source))
        return {"id": sample_id, "image": pixels, **target}


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(scanning, "cores", lambda: 1)
    monkeypatch.setattr(spot_checks, "cores", lambda: 1)


@pytest.fixture
def no_spot_checks(monkeypatch):
    """As for the files of a large dataset, nearly all of which the spot checks miss."""
    monkeypatch.setattr(listing, "SPOT_CHECKS", 0)


def store_of(root, layout=folder, max_unreadable=None, **keys):
    task = "detection" if layout is coco else "classification"
    kind = layout.__name__.rpartition(".")[2]
    source = Source(kind, task, 32, [0.5] * 3, [0.5] * 3, path=str(root), skip_unreadable=True, **keys)
    return Store(layout, source, root.with_name("stores"), max_unreadable)


def files_of(dataset, tuned=False, store="", transform=None, **options):
    request = Request(
        dataset=dataset,
        store=store,
        batch_size=4,
        workers=0,
        rank=0,
        ranks=1,
        device=torch.device("cpu"),
        seed=0,
        augment=False,
        filter=None,
        options={},
        scratch=Path(),
        tuned=tuned,
        given=transform or Pixels(),
    )
    return FileDataset(request, **options)


def examples_of(files):
    return [files[index] for index in range(len(files))]


def as_lists(examples):
    return [example | {"image": example["image"].tolist()} for example in examples]


def turned(tag, image=PHOTO, kind="JPEG"):
    exif = Image.Exif()
    exif[274] = tag
    return encoded(image, kind, exif=exif.tobytes())


def with_late_exif(png, tag):
    exif = Image.Exif()
    exif[274] = tag
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    return png[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[-12:]


def deep(top, dtype=np.uint16, kind="PNG"):
    return encoded(Image.fromarray(np.linspace(0, top, 64).reshape(8, 8).astype(dtype)), kind)


def odd_images():
    pillow_heif.register_heif_opener()
    clear = PHOTO.convert("RGBA")
    clear.putalpha(100)
    files = {
        "a first is grey.jpg": encoded(PHOTO.convert("L")),
        "plain.jpg": JPEG,
        "progressive.jpg": encoded(PHOTO, progressive=True),
        "cmyk.jpg": encoded(PHOTO.convert("CMYK")),
        "stray bytes.jpg": JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "really a png.jpg": encoded(clear, "PNG"),
        "really a jpeg.png": encoded(PHOTO.convert("L")),
        "plain.png": encoded(PHOTO, "PNG"),
        "palette.png": encoded(PHOTO.convert("P"), "PNG"),
        "late exif.png": with_late_exif(encoded(PHOTO, "PNG"), 6),
        "dark.png": deep(1000),
        "light.png": deep(4000),
        "float.tif": deep(3, np.float32, "TIFF"),
        "turned.tif": turned(8, kind="TIFF"),
        "phone.heic": turned(6, kind="HEIF"),
    }
    files |= {f"{kind}.{kind}": encoded(PHOTO, kind) for kind in ("webp", "bmp", "gif", "ppm")}
    files |= {f"turned {tag}.jpg": turned(tag) for tag in range(1, 9)}
    return {f"things/{name}": data for name, data in files.items()}


def photos(root, count, damaged=(), damage=CUT_OFF):
    """Each photo's label is its id's remainder by 2, and its width is 16 more than its id's remainder by 7."""
    rows = ["image,label"] + [f"{index:04d}.jpg,{index % 2}" for index in range(count)]
    kinds = [encoded(picture(0, 16 + extra, 16)) for extra in range(7)]
    files = {f"{index:04d}.jpg": damage if index in damaged else kinds[index % 7] for index in range(count)}
    return write_files(root / "data", files | {"labels.csv": "\n".join(rows).encode()})


def table_store(root, max_unreadable=None):
    return store_of(root, table, max_unreadable, own={"file": "labels.csv"})


def in_workers(files, indices):
    return list(DataLoader(files, batch_size=10, sampler=indices, num_workers=2, collate_fn=as_lists))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("keys", [{}, {"encoding": "png"}, {"own": {"exif": "ignore"}}], ids=str)
def test_odd_images_have_the_pixels_of_the_full_check_and_nothing_is_copied(tmp_path, no_spot_checks, tuned, keys):
    store = store_of(write_files(tmp_path / "data", odd_images()), **keys)
    listed = store.unchecked()
    assert not [path for path in listed.folder.iterdir() if path.is_dir()]
    expected = [np.asarray(Image.open(io.BytesIO(data))).tolist() for _, data in store.dataset.samples()]
    assert len(expected) == len(odd_images())
    files = files_of(listed, tuned)
    for reader in (files, files, pickle.loads(pickle.dumps(files))):  # the first read, a later one, a spawned worker's
        assert [example["image"].tolist() for example in examples_of(reader)] == expected
    assert [data for _, data in listed.samples()] == [data for _, data in store.dataset.samples()]
    assert listed.levels == store.dataset.levels == {"16-bit": [0, 4095], "float": [0, 4]}


def test_few_files_are_opened_beforehand_and_a_plain_one_is_examined_only_once(tmp_path, monkeypatch):
    examined = []
    monkeypatch.setattr(images, "examine", lambda *arguments: examined.append(1) or examine(*arguments))
    root = photos(tmp_path, 400)
    dataset = table_store(root).unchecked()
    assert len(examined) <= listing.SPOT_CHECKS + 1
    assert dataset.labels() == [index % 2 for index in range(400)]
    in_workers(files_of(dataset), range(400))
    examined.clear()
    examples_of(files_of(table_store(root).unchecked()))
    assert not examined


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["JPEG", "PNG", "late PNG", "WEBP", "TIFF"]),
    tag=st.integers(1, 8),
    size=st.sampled_from([(12, 8), (8, 8)]),
    stated=st.sampled_from([None, (12, 8), (8, 12)]),
    exif=st.sampled_from([None, "obey", "ignore"]),
)
def test_a_header_tells_what_decoding_would_or_nothing(kind, tag, size, stated, exif):
    image = picture(0, *size)
    data = with_late_exif(encoded(image, "PNG"), tag) if kind == "late PNG" else turned(tag, image, kind)
    rules = Rules(only_png=False, levels={}, exif=exif)
    header = read_header(io.BytesIO(data), rules, stated, exact_size=True)
    decoded = examine(data, rules, stated).content
    if header is None:
        assert kind != "JPEG"
    else:
        assert (header.size, header.turn) == (decoded.size, decoded.turn)


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_boxes_and_their_images_are_turned_as_by_the_full_check(tmp_path, no_spot_checks, drawn_upright):
    files = {"0.jpg": JPEG, "1.jpg": turned(6), "2.jpg": turned(3), "3.png": turned(8, kind="PNG")}
    sizes = [PHOTO.size[::-1] if drawn_upright and index % 2 else PHOTO.size for index in range(4)]
    annotations = {
        "images": [
            {"id": index, "file_name": name, "width": width, "height": height}
            for index, (name, (width, height)) in enumerate(zip(files, sizes, strict=True))
        ],
        "annotations": [{"id": at, "image_id": at, "category_id": 1, "bbox": [2, 3, 44, 44]} for at in range(4)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    root = write_files(tmp_path / "data", files | {"annotations.json": json.dumps(annotations).encode()})
    store = store_of(root, coco, own={"file": "annotations.json"})
    expected = [Pixels()(entry.id, data, entry.target) for entry, data in store.dataset.samples()]
    assert len(expected) == 4
    assert as_lists(examples_of(files_of(store.unchecked()))) == as_lists(expected)


def test_a_race_reads_the_users_own_files_too(tmp_path):
    dataset = store_of(write_files(tmp_path / "data", odd_images())).dataset
    expected = [Pixels()(entry.id, data, entry.target) for entry, data in dataset.samples()]
    (tmp_path / "links").mkdir()
    loose_files.write(dataset, tmp_path / "links", {"in_place": True})
    files = files_of(dataset, tuned=True, store=str(tmp_path / "links"))
    assert files.paths == [str(tmp_path / "data" / name) for name in sorted(odd_images())]
    assert as_lists(examples_of(files)) == as_lists(expected)
    assert set(files.paths) <= {str(link.resolve()) for link in (tmp_path / "links").rglob("*")}

    Path(files.paths[0]).write_bytes(CUT_OFF)
    with pytest.raises(UserError, match=r"a first is grey\.jpg can no longer be read"):
        files[0]


def test_an_env_without_the_heic_plugin_reads_the_converted_copy(tmp_path, monkeypatch):
    dataset = store_of(write_files(tmp_path / "data", odd_images())).dataset
    monkeypatch.setattr(images, "can_open", lambda name: name != "HEIF")
    files = files_of(dataset)
    [copy] = (index for index, path in enumerate(files.paths) if not path.startswith(str(tmp_path / "data")))
    assert sorted(odd_images())[copy] == "things/phone.heic"
    assert files[copy]["image"].shape == (48, 32, 3)


@pytest.mark.parametrize("damage", [CUT_OFF, UNDECODABLE, b"<html>"], ids=["cut off", "undecodable", "no image"])
@pytest.mark.parametrize("tuned", [False, True])
def test_another_sample_takes_an_unreadable_ones_place(tmp_path, no_spot_checks, capfd, damage, tuned):
    root = photos(tmp_path, 200, damaged={7, 150}, damage=damage)
    dataset = table_store(root).unchecked()
    manifest = (dataset.folder / MANIFEST).read_bytes()
    batches = in_workers(files_of(dataset, tuned), [*range(200), *range(200)])
    assert {len(batch) for batch in batches} == {10}
    examples = [example for batch in batches for example in batch]
    assert {example["id"] for example in examples} == set(range(200)) - {7, 150}
    for example in examples:
        assert (example["label"], len(example["image"][0])) == (example["id"] % 2, 16 + example["id"] % 7)
    said = capfd.readouterr().err
    assert (said.count("0007.jpg can't be read"), said.count("0150.jpg can't be read")) == (1, 1)

    restarted = table_store(root).unchecked()
    said = capfd.readouterr().err
    assert ("0007.jpg" in said, "0150.jpg" in said) == (True, True)
    assert (restarted.folder / MANIFEST).read_bytes() == manifest
    assert as_lists(examples_of(files_of(restarted, tuned))) == examples[:200]
    assert "can't be read" not in capfd.readouterr().err


def test_validation_leaves_it_out_and_counts_nothing_twice(tmp_path, no_spot_checks):
    files = files_of(table_store(photos(tmp_path, 200, damaged={7})).unchecked(), substitutes=False)
    (tmp_path / "data/0008.jpg").unlink()
    ids = [example["id"] for batch in in_workers(files, range(200)) for example in batch]
    assert ids == [index for index in range(200) if index not in (7, 8)]
    assert files.__getitems__([7, 8]) == []


def test_the_limit_holds_over_all_ranks_and_later_starts(tmp_path, no_spot_checks):
    root = photos(tmp_path, 200, damaged={10, 20})
    (root / "0199.jpg").write_bytes(b"")
    first, second = (files_of(table_store(root).unchecked()) for _ in range(2))
    assert first[10]["id"] != 10
    with pytest.raises(UserError, match=r"at least 3 of the 200 images .* 0010\.jpg .* 0020\.jpg .* 0199\.jpg"):
        second[20]
    with pytest.raises(UserError, match="at least 3 of the 200"):
        table_store(root).unchecked()
    assert table_store(root, max_unreadable=0.02).unchecked().count == 199


def test_a_file_is_remembered_as_others_change_until_it_is_mended(tmp_path, no_spot_checks, capfd):
    root = photos(tmp_path, 200, damaged={10})
    files_of(table_store(root).unchecked())[10]
    capfd.readouterr()
    for name, is_said in (("0011.jpg", True), ("0010.jpg", False)):
        (root / name).write_bytes(JPEG)
        store = table_store(root)
        store.unchecked()
        store.delete_outdated()
        assert ("0010.jpg" in capfd.readouterr().err) == is_said


@pytest.mark.parametrize("damage", [b"", CUT_OFF], ids=["empty", "cut off"])
def test_many_damaged_files_stop_it_before_the_first_batch(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(listing, "SPOT_CHECKS", 16)  # what these find is within the limit by itself
    root = photos(tmp_path, 400, damaged=range(200, 400), damage=damage)
    for _ in range(2):
        with pytest.raises(UserError, match="of the 400 images"):
            table_store(root, max_unreadable=0.1).unchecked()
    files = files_of(table_store(root, max_unreadable=0.5).unchecked())
    assert {example["id"] for example in examples_of(files)} == set(range(200))


def test_the_first_sample_is_always_readable(tmp_path, no_spot_checks):
    dataset = table_store(photos(tmp_path, 200, damaged={0, 1})).unchecked()
    entry, _ = next(dataset.samples())
    assert (entry.file, entry.width, dataset.count) == ("0002.jpg", 18, 198)


def test_a_transforms_own_error_is_not_taken_for_a_damaged_file(tmp_path, no_spot_checks):
    def failing(sample_id, source, target):
        raise OSError("the transform's own")

    failing.takes_paths = False
    dataset = store_of(write_files(tmp_path / "data", odd_images())).unchecked()
    files = files_of(dataset)
    files.transform = failing
    for index in [*range(len(files))] * 2:
        with pytest.raises(OSError, match="the transform's own"):
            files[index]
    assert not dataset.faults.unreadable.current()


@pytest.mark.parametrize("tuned", [False, True])
def test_a_file_that_is_cut_off_after_it_was_found_plain_is_noticed(tmp_path, no_spot_checks, tuned):
    files = files_of(table_store(photos(tmp_path, 20)).unchecked(), tuned)
    assert files[5]["id"] == 5
    (tmp_path / "data/0005.jpg").write_bytes(CUT_OFF)
    assert files[5]["id"] != 5


def test_a_deep_image_never_gets_a_range_of_its_own_and_clipping_is_said(tmp_path, no_spot_checks, capfd):
    root = write_files(tmp_path / "data", {"a/0.jpg": JPEG, "a/misnamed.jpg": deep(1000), "a/z.png": JPEG})
    with pytest.raises(UserError, match=r"misnamed\.jpg: it has 16-bit pixels"):
        files_of(store_of(root).unchecked())[1]

    levels = {"16-bit": [0, 500]}
    assert files_of(store_of(root, levels=levels).unchecked())[1]["image"][2, 0, 0] == round(253 * 255 / 500)
    assert "a/misnamed.jpg has values beyond black or white" in capfd.readouterr().err
    store_of(root, levels=levels).unchecked()
    assert "a/misnamed.jpg (has values beyond black or white" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("library", "recipe", "expected"),
    [
        ("pytorch", "default", True),
        ("torchdata", "tuned", True),
        ("spdl", "tuned", True),
        ("pytorch", "nvjpeg", False),
        ("dali", "tuned", False),
        ("lhotse", "default", False),
        ("webdataset", "tuned", False),
    ],
)
def test_no_other_decoder_than_ours_meets_an_unchecked_file(library, recipe, expected):
    loader = resolve_loader(library, {})
    assert loose_files.reads_unchecked(vars(loader.about), loader.options_for(recipe)) == expected


def test_notes_outlive_a_writer_that_was_killed_in_mid_line(tmp_path):
    notes = SharedNotes(tmp_path / "notes")
    notes.add("a", "first")
    with (tmp_path / "notes").open("ab") as file:
        file.write(b'["b", "ha')
    assert notes.add("c", "third") == (True, 2)
    assert SharedNotes(tmp_path / "notes").current() == {"a": "first", "c": "third"}


def test_a_layout_that_says_it_is_not_packed_has_loose_files(tmp_path, monkeypatch):
    monkeypatch.setitem(folder.ABOUT, "packed", False)
    root = tmp_path / "photos"
    write_files(root, {"cats/1.jpg": JPEG, "dogs/1.jpg": JPEG})
    assert store_of(root).unchecked().faults is not None
