"""An export trains on the right data or stops, whatever has happened to that data since the advice."""

import gzip
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import layouts
from exports import export
from loaderbench.advise import exporting
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from standins import encoded, photo_folder, picture, write_files
from starts import starter
from workspace import ROOT, Workspace

COUNT = "show(len(labels(make_loader())))"
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "<eos>": 1, "word": 2}},
}


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Runs some code as a new start of a training script."""
    space = Workspace(tmp_path_factory.mktemp("env")).write({"e": {"dataset": "noise", "loader": "pytorch"}})
    pythons = space.pythons()
    with starter(pythons["pytorch"], pythons["data"]) as start:
        yield start


@pytest.fixture(scope="module")
def start_on_text(tmp_path_factory):
    datasets = {"text": {"kind": "random", "medium": "text"}}
    space = Workspace(tmp_path_factory.mktemp("env"))
    pythons = space.write({"e": {"dataset": "text", "loader": "pytorch"}}, datasets=datasets).pythons()
    [data_python] = (python for name, python in pythons.items() if name.startswith("data"))
    [python] = (python for name, python in pythons.items() if name.startswith("pytorch"))
    with starter(python, data_python) as start:
        yield start


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def stored(out):
    return {path: path.stat().st_mtime_ns for path in (out / "stores").rglob("manifest.jsonl")}


def lose(root, word, keep_folders):
    """Deletes every file that has the word in its path."""
    for path in sorted(root.rglob("*"), reverse=True):
        if word in str(path.relative_to(root)):
            if path.is_file():
                path.unlink()
            elif not keep_folders:
                path.rmdir()


@pytest.mark.parametrize("layout", [name for name in layouts.BY_NAME if name != "label_studio"])
def test_it_never_trains_on_validation_when_the_training_split_is_gone(start, tmp_path, out, layout):
    root = layouts.BY_NAME[layout](tmp_path / "data")
    export(root, out, transform="paper")
    lose(root, "train", keep_folders=True)
    shutil.copytree(root, tmp_path / "copy")
    lose(tmp_path / "copy", "train", keep_folders=False)
    assert start(out, "make_loader()").refusal
    assert start(out, "make_loader('../copy')").refusal


def test_it_trains_on_validation_if_told_to_and_can_still_validate(start, tmp_path, out):
    export(root := layouts.folder(tmp_path / "data"), out)
    lose(root, "train", keep_folders=True)
    code = "show([labels(make_loader(train=False)), labels(make_loader(split='val'))])"
    assert start(out, code).shown == [sorted(map(layouts.label_of, layouts.VAL))] * 2


def test_a_training_table_never_takes_its_namesakes_from_validation(start, tmp_path, out):
    for split in ("train", "val"):
        table = "\n".join(["image,label", *(f"{index}.jpg,{'ab'[index % 2]}" for index in range(8))])
        images = {f"{split}_images/{index}.jpg": encoded(picture(index)) for index in range(8)}
        root = write_files(tmp_path / "data", images | {f"{split}.csv": table.encode()})
    export(root, out)
    for keep_folders in (True, False):
        lose(root, "train_images", keep_folders)
        assert "train.csv" in start(out, "make_loader()").refusal


def test_another_root_is_never_trained_on_if_only_held_out_data_is_left(start, tmp_path, out):
    photo_folder(tmp_path / "copy/cars/cars_test", count=6)
    export(photo_folder(tmp_path / "data", count=6), out)
    assert "only 'cars/cars_test'" in start(out, "make_loader('../copy')").refusal

    images = {f"images/{index}.jpg": encoded(picture(index)) for index in range(8)}
    rows = [
        "image,label,split",
        *(f"{index}.jpg,{'ab'[index % 2]},{'val' if index < 4 else 'train'}" for index in range(8)),
    ]
    write_files(tmp_path / "table", images | {"labels.csv": "\n".join([*rows, ""]).encode()})
    write_files(tmp_path / "cut", images | {"labels.csv": "\n".join([*rows[:5], ""]).encode()})
    export(tmp_path / "table/labels.csv", tmp_path / "second")
    assert "only 'val'" in start(tmp_path / "second", "make_loader('../cut')").refusal


def test_it_never_validates_on_training_when_the_validation_folder_is_empty(start, tmp_path, out):
    export(root := layouts.folder(tmp_path / "data"), out)
    lose(root, "val/", keep_folders=True)
    assert "pets/val has nothing to validate on" in start(out, "make_loader(train=False)").refusal


def test_it_stops_at_many_unreadable_images_and_keeps_the_good_store(start, tmp_path, out):
    originals = photo_folder(tmp_path / "disk", count=24)
    for place, path in enumerate(sorted(originals.rglob("*.jpg"))):
        link = tmp_path / "data" / path.relative_to(originals)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path) if place else shutil.copy(path, link)
    export(tmp_path / "data", out)
    assert start(out, COUNT).shown == 24
    good = stored(out)

    originals.rename(tmp_path / "unmounted")
    for _ in range(2):
        assert "23 of the 24 images" in start(out, COUNT).refusal
    assert stored(out) == good
    (tmp_path / "unmounted").rename(originals)
    assert start(out, COUNT).shown == 24
    assert stored(out) == good

    originals.rename(tmp_path / "unmounted")
    assert "make_loader(max_unreadable=0.96)" in start(out, COUNT).refusal
    assert start(out, "show(len(labels(make_loader(max_unreadable=0.96))))").shown == 1
    assert "23 of the 24 images" in start(out, COUNT).refusal


@pytest.mark.parametrize("layout", [layouts.folder, layouts.hugging_face, layouts.ultralytics, layouts.shards])
def test_a_stray_broken_link_of_another_split_stops_nothing(start, tmp_path, out, layout):
    root = layout(tmp_path / "data")
    (root / "test").symlink_to(tmp_path / "gone")
    export(root, out, transform="paper")
    assert start(out, "show(make_loader().dataset.count)").shown == len(layouts.TRAIN)


@pytest.mark.parametrize(
    ("layout", "link"),
    [(layouts.folder, "pets/train/cat/day2"), (layouts.ultralytics, "images/train/day2"), (layouts.shards, "more")],
)
def test_it_stops_at_a_broken_link_to_a_folder(start, tmp_path, out, layout, link):
    export(root := layout(tmp_path / "data"), out, transform="paper")
    (root / link).symlink_to(tmp_path / "unmounted")
    assert f"{link} (a broken link to a folder)" in start(out, "make_loader()").refusal
    assert any(link in warning for warning in survey(str(root)).warnings)


def test_files_that_are_simply_gone_are_missed(start, tmp_path, out):
    export(root := layouts.shards(tmp_path / "data"), out)
    assert start(out, COUNT).shown == 48
    [good] = stored(out)
    (root / "train-000.tar").unlink()
    for _ in range(2):
        started = start(out, COUNT)
        assert (started.shown, "has 28 images, and had 48" in started.stderr) == (28, True)
    (root / "train-002.tar").unlink()
    assert "has 5 images, and had" in start(out, COUNT).refusal
    assert good.exists()


def test_emptied_label_files_are_missed(start, tmp_path, out):
    export(root := layouts.ultralytics(tmp_path / "data"), out, transform="paper")
    assert start(out, "show(make_loader().dataset.count)").shown == 48
    for path in root.glob("labels/train/*"):
        path.write_text("")
    refusal = start(out, "make_loader()").refusal
    assert "has 0 boxes, and had 48" in refusal
    shutil.rmtree(refusal.rpartition(", ")[2])
    assert start(out, "show(make_loader().dataset.count)").shown == 48


def test_it_says_what_is_left_out_at_every_start(start, tmp_path, out):
    root = write_files(photo_folder(tmp_path / "data", count=24), {"cats/cut.jpg": encoded(picture(0))[:700]})
    export(root, out)
    for _ in range(2):
        started = start(out, COUNT)
        assert (started.shown, "cats/cut.jpg" in started.stderr) == (24, True)
    assert "cats/cut.jpg" in start(out, "make_loader(max_unreadable=0)").refusal


def export_text(root, out):
    (tokenizer := root.with_name("tokenizer.json")).write_text(json.dumps(TOKENIZER))
    what = export(root, out, transform="tokenise")
    own = what.source.own | {"tokenizer": str(tokenizer), "window": 16}
    exporting.export(replace(what, source=replace(what.source, own=own)), out)


def documents(count):
    return "".join(
        json.dumps({"text": f"{'word ' * (1 + index % 7)}{index}"}) + "\n" for index in range(count)
    ).encode()


@pytest.mark.slow
def test_it_stops_at_a_cut_off_file_of_documents(start_on_text, tmp_path, out):
    whole = gzip.compress(documents(5000))
    export_text(root := write_files(tmp_path / "data", {"train.jsonl.gz": whole}), out)
    assert start_on_text(out, "show(make_loader().dataset.count)").shown == 5000
    good = stored(out)
    write_files(root, {"train.jsonl.gz": whole[: len(whole) // 2]})
    assert "train.jsonl.gz" in start_on_text(out, "make_loader()").refusal
    assert stored(out) == good


@pytest.mark.slow
@pytest.mark.parametrize("shrink", ["none", "tokens"])
def test_short_documents_take_little_room_and_arrive_whole(start_on_text, tmp_path, out, shrink):
    export_text(write_files(tmp_path / "data", {"train.jsonl": documents(3000)}), out)
    code = f"""
        loader = make_loader(shrink={shrink!r})
        show([loader.dataset.units, sum(int((tokens == 2).sum()) for tokens, _ in loader)])
    """
    tokens, words = start_on_text(out, code).shown
    written = sum(1 + index % 7 for index in range(3000))
    assert tokens == written + 2 * 3000  # each document's number and its end
    assert 0.99 * written < words <= written  # the last window isn't full
    assert sum(path.stat().st_blocks * 512 for path in (out / "stores").rglob("*")) < 3000 * 500


def test_labels_keep_their_meaning_as_classes_go_and_come(start, tmp_path, out):
    root = photo_folder(tmp_path / "data", ("bats", "cats", "dogs"), 6)
    export(root, out)
    code = "show([(loader := make_loader()).classes, labels(loader), labels(make_loader(train=False))])"
    lose(root, "bats/", keep_folders=True)
    for _ in range(2):
        started = start(out, code)
        assert started.shown == [["bats", "cats", "dogs"], *[[1, 1, 2, 2]] * 2]
        assert "gone, and keep their labels: bats" in started.stderr

    shutil.copytree(root, tmp_path / "copy")
    assert start(out, "show(labels(make_loader('../copy')))").shown == [1, 1, 2, 2]

    photo_folder(root, ("eels",), 1)
    assert start(out, code).shown == [["bats", "cats", "dogs", "eels"], *[[1, 1, 2, 2, 3]] * 2]
    photo_folder(root, ("ants",), 1)
    assert start(out, code).shown[0] == ["bats", "cats", "dogs", "eels", "ants"]
    assert start(out, "show(make_loader(train=False).classes)").shown == ["bats", "cats", "dogs", "eels", "ants"]


def test_other_data_has_its_own_labels_and_keeps_them(start, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=6), out)
    other = photo_folder(tmp_path / "other", ("ants", "bees", "cats"), 3)
    assert start(out, "show(labels(make_loader('../other')))").shown == [0, 1, 2]
    lose(other, "ants", keep_folders=False)
    assert start(out, "show(labels(make_loader('../other')))").shown == [1, 2]
    (out / "loading/classes.json").write_text('["cats", "dogs", "red pandas", "eels"]')
    assert start(out, "show(labels(make_loader('../other')))").shown == [1, 2]


def test_validation_of_a_copy_has_the_new_classes_of_that_copy(start, tmp_path, out):
    export(root := layouts.folder(tmp_path / "data"), out)
    shutil.copytree(root, tmp_path / "copy")
    for split in ("train", "val"):
        photo_folder(tmp_path / "copy/pets" / split, ("ant",), 1)
    assert start(out, "show(make_loader('../copy', train=False).classes)").shown == [*layouts.CLASSES, "ant"]


def test_a_class_keeps_its_label_when_a_mac_respells_it(start, tmp_path, out):
    export(root := photo_folder(tmp_path / "data", ("caf\u00e9", "cafz"), 2), out)
    (root / "caf\u00e9").rename(root / "cafe\u0301")
    assert start(out, "show(make_loader().classes)").shown == ["cafz", "caf\u00e9"]


@pytest.mark.slow
def test_an_ascii_locale_changes_nothing(torch_python, tmp_path, out):
    export(photo_folder(tmp_path / "bilder f\u00fcr", ("b\u00e4r", "\u732b"), 4), out)
    with starter(torch_python, torch_python, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0") as start:
        code = "show([(loader := make_loader()).classes, labels(loader)])"
        assert start(out, code).shown == [["b\u00e4r", "\u732b"], [0, 0, 1, 1]]


def test_lost_yolo_labels_never_pass_for_backgrounds_unsaid(start, tmp_path, out):
    export(root := layouts.ultralytics(tmp_path / "data"), out, transform="paper")
    (root / "labels/train/1.txt").unlink()
    for _ in range(2):
        started = start(out, "show(make_loader().dataset.count)")
        assert (started.shown, "labels/train/1.txt" in started.stderr) == (48, True)
    lose(root, "labels/train/2", keep_folders=True)
    assert "12 of 48 images" in start(out, "make_loader()").refusal
    with pytest.raises(UserError, match="missing_labels: background"):
        survey(str(root))
    assert survey(str(root), {"missing_labels": "background"}).samples == 48


def test_yolo_settings_may_spell_validation_out(start, tmp_path, out):
    root = layouts.ultralytics(tmp_path / "data")
    (root / "data.yaml").write_text((root / "data.yaml").read_text().replace("val:", "validation:"))
    export(root, out, transform="paper")
    assert start(out, "show(make_loader(train=False).dataset.count)").shown == len(layouts.VAL)


def test_no_pixel_changes(start, tmp_path, out):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    files = {f"{index}.jpg": encoded(noise) for index in range(6)}
    files |= {f"{kind}.{kind}": encoded(noise, kind) for kind in ("png", "webp", "bmp", "gif", "tiff")}
    files |= {f"{mode}.jpg": encoded(noise.convert(mode)) for mode in ("L", "CMYK")}
    files |= {f"{mode}.png": encoded(noise.convert(mode), "PNG") for mode in ("L", "P", "RGBA")}
    export(write_files(tmp_path / "data", files), out)
    code = "show([pixels(make_loader(train=train, transform=as_it_is)) for train in (True, False)])"
    expected = [np.asarray(Image.open(io.BytesIO(files[name])).convert("RGB")).tolist() for name in sorted(files)]
    assert start(out, code).shown == [expected, expected]


def deep_images(root, *levels):
    flat = (Image.fromarray(np.full((8, 8), level, np.uint16)) for level in levels)
    return write_files(root, {f"scans/{place}.png": encoded(image, "PNG") for place, image in enumerate(flat)})


@pytest.mark.parametrize(
    "steps",
    [
        "make_loader(); validation = validate()",
        "validation = validate(); make_loader()",
        "validation = validate()",
        "validation = validate(); list(validation); make_loader()",
    ],
)
def test_deep_validation_images_have_the_scale_of_training(start, tmp_path, out, steps):
    deep_images(tmp_path / "data/train", 1000, 65535)
    deep_images(tmp_path / "data/val", 1000)
    export(tmp_path / "data", out)
    code = f"validate = lambda: make_loader(train=False, transform=as_it_is); {steps}; show(pixels(validation))"
    assert np.unique(start(out, code).shown) == [4]
    versions = [path.parents[1].name for path in stored(out)]
    assert len(set(versions)) == len(versions), "stores of different scales would share a URL in a bucket"


def test_deep_validation_images_follow_training_on_another_root_and_are_never_guessed(start, tmp_path, out):
    export(deep_images(tmp_path / "data", 255), out)
    deep_images(tmp_path / "other", 65535)
    deep_images(tmp_path / "held", 1000)
    shutil.rmtree(tmp_path / "data")
    first = "validation = make_loader('../held', train=False, transform=as_it_is)"
    assert np.unique(start(out, f"{first}; make_loader('../other'); show(pixels(validation))").shown) == [4]
    assert "set LEVELS" in start(out, f"{first}; list(validation)").refusal


def test_the_store_outlives_edits_that_cannot_change_it(start, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=6), out)
    assert start(out, COUNT).shown == 6
    good = stored(out)
    for path in (out / "loaderkit").rglob("*.py"):
        text = path.read_text().replace('"""', '"""Reworded. ', 1)
        path.write_text(f"# Our licence\n{text}\n", newline="\r\n")
    with (out / "loaderkit/media/image/presets/imagenet.py").open("a") as transform:
        transform.write("OURS = 1\n")
    (out / "load_data.py").write_text((out / "load_data.py").read_text().replace("STD = 32,", "STD = 8,"))
    assert start(out, "show(next(iter(make_loader()))[0].shape[-1])").shown == 8
    assert stored(out) == good

    with (out / "loaderkit/media/image/images.py").open("a") as conversion:
        conversion.write("BLANK = 5\n")
    assert "Checking the images" in start(out, COUNT).stderr


def test_a_folder_that_cannot_be_written_is_named(start, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=3), out)
    before = """
        import ctypes, os
        libc, here = ctypes.CDLL(None), os.getcwd().encode()
        assert libc.unshare(0x20000 if os.geteuid() == 0 else 0x10020000) == 0  # a mount namespace of its own
        assert libc.mount(None, b"/", None, 0x44000, None) == 0  # private
        assert libc.mount(here, here, None, 0x1000, None) == 0  # bound
        assert libc.mount(None, here, None, 0x1021, None) == 0  # and read-only
    """
    assert "(Read-only file system); set STORES" in start(out, "make_loader()", before).refusal


GPUS = """
import threading, torch
chosen = threading.local()
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: {count}
torch.cuda.current_device = lambda: getattr(chosen, "index", 0)
torch.cuda.set_device = lambda device: setattr(chosen, "index", getattr(device, "index", device))
"""


@pytest.mark.parametrize(
    ("local_rank", "count", "steps", "expected"),
    [
        (None, 4, "torch.cuda.set_device(2); loader = make_loader()", 2),
        (None, 4, "loader = make_loader(); torch.cuda.set_device(2)", 2),
        (1, 4, "loader = make_loader()", 1),
        (1, 4, "torch.cuda.set_device(3); loader = make_loader()", 3),
        (1, 4, "make_loader(); torch.cuda.set_device(0); loader = make_loader()", 0),
        (1, 1, "loader = make_loader()", 0),
    ],
)
def test_batches_go_to_the_gpu_that_the_script_chose(start, tmp_path, out, local_rank, count, steps, expected):
    export(photo_folder(tmp_path / "data", count=3), out)
    before = GPUS.format(count=count)
    if local_rank is not None:
        before += f"import os; os.environ['LOCAL_RANK'] = '{local_rank}'"
    code = f"""
        {steps}
        seen = [loader.device.index, torch.cuda.current_device()]
        (thread := threading.Thread(target=lambda: seen.append(loader.device.index))).start()
        thread.join()
        show(seen)
    """
    assert start(out, code, before).shown == [expected] * 3


def test_asking_for_the_length_before_joining_the_ranks_does_not_give_each_all_the_data(start, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=16), out)
    code = """
        len(loader := make_loader())
        os.environ.update(RANK="1", WORLD_SIZE="2")
        show([len(loader), len(labels(loader))])
    """
    assert start(out, code).shown == [1, 8]


@pytest.mark.slow
def test_a_state_that_the_release_saved_goes_on_though_images_are_converted_otherwise(space, out):
    python = space.write({"e": {"dataset": "noise", "loader": "torchdata"}}).pythons()["torchdata"]
    released = ROOT / "tests/released/exported"
    export(released / "photos", out, "torchdata")
    code = f"""
        load_data.RECIPE.workers = 2
        loader = make_loader(batch_size=2)
        loader.load_state_dict(torch.load({str(released / "state.pt")!r}, weights_only=False))
        show([batch.ids.tolist() for batch in loader.batches()])
    """
    with starter(python, python) as start:
        assert start(out, code).shown == json.loads((released / "rest.json").read_text())
