"""Every kind of dataset, from its source to its manifest."""

import os
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import standins
from loaderbench.errors import UserError
from loaderbench.results.datasets import open_dataset
from loaderbench.results.records import read_record, write_record
from loaderbench.schema.records import DatasetResult, Record
from loaderbench.stages import dataset as dataset_stage
from loaderbench.stages import download as download_stage
from loaderkit.layouts.cifar10 import ArrayUnpickler
from madeup import MACHINE
from standins import encoded, picture, write_files


def build(space, **entry):
    plan = space.write({"e": {"dataset": "d", "loader": "pytorch"}}, datasets={"d": entry}).plan()
    stages = {"download": download_stage, "dataset": dataset_stage}
    for job in plan.jobs.values():
        if job.stage == "convert":
            return open_dataset(job.dataset), read_record(job.dataset.record, DatasetResult).result.tally
        write_record(space.folder / job.output, Record(provenance=MACHINE, result=stages[job.stage].run(job)))


def pixels(dataset):
    images = [Image.open(BytesIO(jpeg)) for _, jpeg in dataset.samples()]
    assert {image.format for image in images} <= {"JPEG", "PNG"}
    assert {(image.mode, image.getexif().get(274, 1)) for image in images} == {("RGB", 1)}
    return [np.asarray(image, float) for image in images]


@pytest.fixture
def mirror(space):
    """Serves the workspace's files. It can cut a transfer short, and can refuse ranges."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = space.folder / self.path[1:].partition("?")[0]
            if not path.exists():
                return self.send_error(404)
            data, asked = path.read_bytes(), self.headers.get("Range", "bytes=0-")
            start = int(asked[6:-1]) if server.ranges else 0
            server.starts.append(start)
            self.send_response(416 if start >= len(data) else 206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.send_header("Content-Length", str(len(data) - start))
            self.end_headers()
            self.wfile.write(data[start : server.cuts.pop() if server.cuts else None])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.starts, server.cuts, server.ranges = [], [], True
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.shutdown()


def test_random_is_seeded_and_labelled_as_in_the_paper(space):
    first, again, other = (
        list(build(space, kind="random", samples=45, size=24, seed=s)[0].samples()) for s in (1, 1, 2)
    )
    assert first == again
    assert not {jpeg for _, jpeg in first} & {jpeg for _, jpeg in other}
    assert [entry.target["label"] for entry, _ in first] == [index % 20 for index in range(45)]
    assert {(entry.width, entry.height) for entry, _ in first} == {(24, 24)}


def test_odd_images_become_the_same_picture(space):
    image = picture(1, 96, 64)
    grey, exif = image.convert("L"), Image.Exif()
    exif[274] = 6
    clear = image.convert("RGBA")
    clear.putalpha(0)
    cases = {
        "a plain.jpg": (encoded(image, quality=95), image),
        "b 猫.JPG": (encoded(image, quality=95), image),
        "c really a jpeg.png": (encoded(image, quality=95), image),
        "d grey.jpg": (encoded(grey), grey),
        "e cmyk.jpg": (encoded(image.convert("CMYK"), quality=95), image),
        "f really a png.jpg": (encoded(image, "PNG"), image),
        "g.webp": (encoded(image, "WEBP", lossless=True), image),
        "h alpha.png": (encoded(clear, "PNG"), Image.new("RGB", image.size, "white")),
        "i rotated.jpg": (encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif, quality=95), image),
        "j 16 bit.png": (encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG"), grey),
        "k/nested, no extension": (encoded(image, "BMP"), image),
        os.fsdecode(b"l latin-1 \xe9.jpeg"): (encoded(image, quality=95), image),
    }
    files = {f"tür & $co/{name}": data for name, (data, _) in cases.items()}
    files |= {"tür & $co/._a.jpg": b"x", ".git/a.jpg": b"x", "__MACOSX/a.jpg": b"x", "tür & $co/notes.txt": b"x"}
    root = write_files(space.folder / "my photos", files | {"cover.jpg": encoded(image)})
    (root / "tür & $co" / "loop").symlink_to(root / "tür & $co")
    (root / "empty").mkdir()
    before = {path: path.stat().st_ctime_ns for path in root.rglob("*")}

    dataset, tally = build(space, kind="folder", path="my photos")
    assert dataset.classes == ["tür & $co"]
    for found, (name, (_, expected)) in zip(pixels(dataset), cases.items(), strict=True):
        assert np.abs(found - np.asarray(expected.convert("RGB"))).mean() < 4, name
    assert [jpeg for _, jpeg in dataset.samples()][:3] == [cases["a plain.jpg"][0]] * 3
    assert tally == {
        **{f"converted: {reason}": 1 for reason in ("greyscale", "CMYK", "WEBP", "EXIF-rotated", "BMP")},
        "converted: not 8-bit RGB": 2,
        "converted: extension only": 3,
        "passed over: hidden": 3,
        "passed over: not an image": 1,
        "passed over: outside the class folders": 1,
    }
    assert before == {path: path.stat().st_ctime_ns for path in root.rglob("*")}


@pytest.mark.parametrize("flaw", ["stray bytes", "no end"])
def test_a_jpeg_that_only_pillow_forgives_is_encoded_again(space, flaw):
    whole = encoded(picture(0))
    odd = whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) if flaw == "stray bytes" else whole[:-2] + bytes(64)
    write_files(space.folder / "photos", {"a/odd.jpg": odd, "a/plain.jpg": whole})
    assert build(space, kind="folder", path="photos")[1] == {"converted: irregular JPEG": 1}


def test_unreadable_images_are_all_named_or_left_out(space):
    whole = encoded(picture(0, 200, 200))
    bad = {"a/cut.jpg": whole[:1500], "a/empty.png": b"", "b/text.jpg": b"hello"}
    root = write_files(space.folder / "photos", bad | {"a/good.jpg": whole})
    (root / "b" / "dangling.jpg").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"4 unreadable.*skip_unreadable") as error:
        build(space, kind="folder", path="photos")
    assert all(name in str(error.value) for name in [*bad, "b/dangling.jpg"])
    dataset, tally = build(space, kind="folder", path="photos", skip_unreadable=True)
    assert (dataset.count, tally) == (1, {"left out: unreadable": 4})


def test_samples_takes_a_seeded_subset(space):
    standins.photo_folder(space.folder / "photos")
    subsets = [
        [entry.file for entry in build(space, kind="folder", path="photos", samples=20, seed=seed)[0].entries()]
        for seed in (0, 0, 1)
    ]
    assert subsets[0] == subsets[1] != subsets[2]
    assert len(set(subsets[0])) == 20
    with pytest.raises(UserError, match="`samples: 68` is more than the 67"):
        build(space, kind="folder", path="photos", samples=68)


def test_an_image_changed_after_the_scan_is_noticed(space):
    root = standins.photo_folder(space.folder / "photos")
    dataset, _ = build(space, kind="folder", path="photos")
    (root / "cats/000.jpg").write_bytes(encoded(picture(99)))
    with pytest.raises(UserError, match=r"000\.jpg changed"):
        list(dataset.samples())


def test_cifar10_download_resumes(space, mirror):
    archive = standins.cifar10_archive(space.folder / "cifar.tar.gz")
    mirror.cuts = [9000, 4000]
    dataset, _ = build(space, kind="cifar10", url=f"{mirror.url}/cifar.tar.gz", checksum=standins.md5(archive))
    assert mirror.starts == [0, 4000, 9000]
    assert [entry.target["label"] for entry in dataset.entries()] == [index % 10 for index in range(50)]
    assert np.abs(pixels(dataset)[17] - np.asarray(picture(17, 32, 32))).mean() < 10


def test_imagenette_from_a_server_that_cannot_resume(space, mirror):
    archive = standins.imagenette_archive(space.folder / "imagenette.tgz")
    mirror.cuts, mirror.ranges = [4000], False
    dataset, tally = build(space, kind="imagenette", url=f"{mirror.url}/imagenette.tgz", checksum=standins.md5(archive))
    assert [entry.target["label"] for entry in dataset.entries()] == [index // 3 for index in range(30)]
    assert tally == {"converted: greyscale": 1}


def test_a_download_that_was_killed_when_complete_finishes(space, mirror):
    archive = standins.cifar10_archive(space.folder / "cifar.tar.gz")
    write_files(space.folder, {f"resources/archives/md5-{standins.md5(archive)}.partial": archive.read_bytes()})
    assert build(space, kind="cifar10", url=f"{mirror.url}/cifar.tar.gz", checksum=standins.md5(archive))[0].count == 50


@pytest.mark.parametrize(("name", "message"), [("cifar.tar.gz", "not md5:c58f3010"), ("absent", "404")])
def test_a_bad_download_is_named_and_not_kept(space, mirror, name, message):
    standins.cifar10_archive(space.folder / "cifar.tar.gz")
    with pytest.raises(UserError, match=message) as error:
        build(space, kind="cifar10", url=f"{mirror.url}/{name}?token=hunter2")
    assert "hunter2" not in str(error.value)
    assert not any(path.stat().st_size for path in (space.folder / "resources/archives").iterdir())


def test_a_local_archive_is_checked_and_left_alone(space):
    archive = standins.cifar10_archive(space.folder / "cifar.tar.gz")
    with pytest.raises(UserError, match="has checksum"):
        build(space, kind="cifar10", url="cifar.tar.gz")
    assert build(space, kind="cifar10", url=archive.as_uri(), checksum=standins.md5(archive), samples=7)[0].count == 7


def test_a_cifar_archive_can_only_hold_arrays():
    with pytest.raises(UserError, match="not image data"):
        ArrayUnpickler(BytesIO(pickle.dumps(os.getcwd))).load()


def test_coco_boxes_follow_one_rule_from_a_folder_or_a_download(space, mirror):
    standins.coco_folder(space.folder / "coco")
    local, tally = build(space, kind="coco", path="coco", split="val2017")
    assert tally == {"boxes dropped: crowd": 1, "boxes dropped: no area": 1, "kept: images with no box": 6}
    targets = [entry.target for entry in local.entries()]
    assert targets[0] == {"labels": [], "boxes": []}
    assert [local.classes[label] for label in targets[1]["labels"]] == ["cat", "person"]
    assert targets[1]["boxes"][1] == [100, 0, 107, 20]

    images, annotations = standins.coco_archives(space.folder, "val2017")
    entry = {"url": f"{mirror.url}/{images.name}", "checksum": standins.md5(images)}
    entry |= {"annotations_url": f"{mirror.url}/{annotations.name}", "annotations_checksum": standins.md5(annotations)}
    fetched, _ = build(space, kind="coco", split="val2017", **entry)
    assert [(each.hash, each.target) for each in fetched.entries()] == [
        (each.hash, each.target) for each in local.entries()
    ]
