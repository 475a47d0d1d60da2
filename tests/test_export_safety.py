"""An export trains on the right data or stops, whatever has happened to that data since the advice."""

import gc
import gzip
import io
import json
import shutil
import threading
import wave
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import layouts
from exports import allow_any_loaderkit, export, imported, install_wheel, write_export
from loaderbench.advise import exporting
from loaderbench.inspect.survey import survey
from loaderkit.dataset import listing, scanning
from loaderkit.errors import UserError
from standins import encoded, photo_folder, picture, write_files
from starts import starter
from workspace import ROOT, Workspace

TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "<eos>": 1, "word": 2}},
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def start(out, monkeypatch):
    """Returns `make_loader` as a new start of a training script has it."""
    monkeypatch.setattr(scanning, "cores", lambda: 1)  # forking this process takes longer than these scans

    def start(folder=out):
        gc.collect()  # or the last start's loaders would still keep their stores from being deleted
        script = imported(folder)
        script.RECIPE.num_workers = 0
        return script.make_loader

    return start


@pytest.fixture(scope="module")
def start_outside(torch_python):
    """Runs some code as a new start of a training script, in a process of its own."""
    with starter(torch_python, torch_python) as start:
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


def refusal(function, *arguments, **settings):
    """Returns the message of the UserError that the call raises."""
    with pytest.raises(UserError) as raised:
        function(*arguments, **settings)
    return str(raised.value)


def labels(loader):
    return sorted(label for _, batch_labels in loader for label in batch_labels.tolist())


def as_it_is(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def pixels(loader):
    """Returns each image's H×W×3 values, in the order of the ids."""
    by_id = {}
    for batch in loader.batches():
        by_id.update(zip(batch.ids.tolist(), batch.images.permute(0, 2, 3, 1).tolist(), strict=True))
    return [by_id[sample_id] for sample_id in sorted(by_id)]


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
    write_export(root, out, transform="paper")
    lose(root, "train", keep_folders=True)
    shutil.copytree(root, tmp_path / "copy")
    lose(tmp_path / "copy", "train", keep_folders=False)
    make_loader = start()
    assert refusal(make_loader)
    assert refusal(make_loader, tmp_path / "copy")


def test_it_trains_on_validation_if_told_to_and_can_still_validate(start, tmp_path, out):
    root = layouts.folder(tmp_path / "data")
    write_export(root, out)
    lose(root, "train", keep_folders=True)
    make_loader = start()
    expected = sorted(map(layouts.label_of, layouts.VAL))
    assert labels(make_loader(train=False)) == expected
    assert labels(make_loader(split="val")) == expected


def test_a_training_table_never_takes_its_namesakes_from_validation(start, tmp_path, out):
    for split in ("train", "val"):
        table = "\n".join(["image,label", *(f"{index}.jpg,{'ab'[index % 2]}" for index in range(8))])
        images = {f"{split}_images/{index}.jpg": encoded(picture(index)) for index in range(8)}
        root = write_files(tmp_path / "data", images | {f"{split}.csv": table.encode()})
    write_export(root, out)
    for keep_folders in (True, False):
        lose(root, "train_images", keep_folders)
        assert "train.csv" in refusal(start())


def test_another_root_is_never_trained_on_if_only_held_out_data_is_left(start, tmp_path, out):
    photo_folder(tmp_path / "copy/cars/cars_test", count=6)
    write_export(photo_folder(tmp_path / "data", count=6), out)
    assert "only 'cars/cars_test'" in refusal(start(), tmp_path / "copy")

    images = {f"images/{index}.jpg": encoded(picture(index)) for index in range(8)}
    rows = [
        "image,label,split",
        *(f"{index}.jpg,{'ab'[index % 2]},{'val' if index < 4 else 'train'}" for index in range(8)),
    ]
    write_files(tmp_path / "table", images | {"labels.csv": "\n".join([*rows, ""]).encode()})
    write_files(tmp_path / "cut", images | {"labels.csv": "\n".join([*rows[:5], ""]).encode()})
    write_export(tmp_path / "table/labels.csv", tmp_path / "second")
    assert "only 'val'" in refusal(start(tmp_path / "second"), tmp_path / "cut")


def test_it_never_validates_on_training_when_the_validation_folder_is_empty(start, tmp_path, out):
    root = layouts.folder(tmp_path / "data")
    write_export(root, out)
    lose(root, "val/", keep_folders=True)
    assert "pets/val has nothing to validate on" in refusal(start(), train=False)


def test_it_stops_at_many_unreadable_images_and_keeps_the_good_store(start, tmp_path, out):
    originals = photo_folder(tmp_path / "disk", count=24)
    for place, path in enumerate(sorted(originals.rglob("*.jpg"))):
        link = tmp_path / "data" / path.relative_to(originals)
        link.parent.mkdir(parents=True, exist_ok=True)
        if place == 0:
            shutil.copy(path, link)
        else:
            link.symlink_to(path)
    write_export(tmp_path / "data", out)
    assert len(labels(start()())) == 24
    good = stored(out)

    originals.rename(tmp_path / "unmounted")
    for _ in range(2):
        assert "23 of the 24 images" in refusal(start())
    assert stored(out) == good
    (tmp_path / "unmounted").rename(originals)
    assert len(labels(start()())) == 24
    assert stored(out) == good

    originals.rename(tmp_path / "unmounted")
    assert "make_loader(max_unreadable=0.96)" in refusal(start())
    assert len(labels(start()(max_unreadable=0.96))) == 1
    assert "23 of the 24 images" in refusal(start())


def test_an_outdated_store_is_deleted(start, tmp_path, out):
    root = photo_folder(tmp_path / "data", count=6)
    write_export(root, out)
    assert len(labels(start()())) == 6
    [outdated] = stored(out)
    write_files(root, {"cats/new.jpg": encoded(picture(0))})
    assert len(labels(start()())) == 7
    assert not outdated.exists()


@pytest.mark.parametrize("layout", [layouts.folder, layouts.hugging_face, layouts.ultralytics, layouts.shards])
def test_a_stray_broken_link_of_another_split_stops_nothing(start, tmp_path, out, layout):
    root = layout(tmp_path / "data")
    (root / "test").symlink_to(tmp_path / "gone")
    write_export(root, out, transform="paper")
    assert len(start()().dataset) == len(layouts.TRAIN)


@pytest.mark.parametrize(
    ("layout", "link"),
    [(layouts.folder, "pets/train/cat/day2"), (layouts.ultralytics, "images/train/day2"), (layouts.shards, "more")],
)
def test_it_stops_at_a_broken_link_to_a_folder(start, tmp_path, out, layout, link):
    root = layout(tmp_path / "data")
    write_export(root, out, transform="paper")
    (root / link).symlink_to(tmp_path / "unmounted")
    assert f"{link} (a broken link to a folder)" in refusal(start())
    assert any(link in warning for warning in survey(str(root)).warnings)


def test_files_that_are_simply_gone_are_missed(start, tmp_path, out, capfd):
    root = layouts.shards(tmp_path / "data")
    write_export(root, out)
    assert len(labels(start()())) == 48
    [good] = stored(out)
    (root / "train-000.tar").unlink()
    for _ in range(2):
        assert len(labels(start()())) == 28
        assert "has 28 images, and had 48" in capfd.readouterr().err
    (root / "train-002.tar").unlink()
    assert "has 5 images, and had" in refusal(start())
    assert good.exists()


def test_emptied_label_files_are_missed(start, tmp_path, out):
    root = layouts.ultralytics(tmp_path / "data")
    write_export(root, out, transform="paper")
    assert len(start()().dataset) == 48
    for path in root.glob("labels/train/*"):
        path.write_text("")
    message = refusal(start())
    assert "has 0 boxes, and had 48" in message
    shutil.rmtree(message.rpartition(", ")[2])
    assert len(start()().dataset) == 48


def test_it_says_what_is_left_out_at_every_start(start, tmp_path, out, capfd):
    root = write_files(photo_folder(tmp_path / "data", count=24), {"cats/cut.jpg": encoded(picture(0))[:700]})
    write_export(root, out)
    for _ in range(2):
        capfd.readouterr()
        assert len(labels(start()())) == 24
        assert "cats/cut.jpg" in capfd.readouterr().err
    assert "cats/cut.jpg" in refusal(start(), max_unreadable=0)


@pytest.fixture
def damaged_unseen(tmp_path, monkeypatch):
    """Returns 24 photos, of which the fourth is cut off. The spot checks miss it, as in a large dataset."""
    monkeypatch.setattr(listing, "SPOT_CHECKS", 0)
    root = photo_folder(tmp_path / "data", count=24)
    sorted(root.rglob("*.jpg"))[3].write_bytes(encoded(picture(0))[:700])
    return root


def test_a_file_that_a_worker_finds_unreadable_is_named_once_and_ranks_stay_in_step(
    start, out, damaged_unseen, monkeypatch, capfd
):
    write_export(damaged_unseen, out)
    name = sorted(damaged_unseen.rglob("*.jpg"))[3].name
    monkeypatch.setenv("WORLD_SIZE", "2")
    capfd.readouterr()
    loaders = [start()(batch_size=4, num_workers=2) for _ in range(2)]
    trained = []
    for rank, loader in enumerate(loaders):
        monkeypatch.setenv("RANK", str(rank))
        batches = list(loader.batches())
        assert [len(batch.ids) for batch in batches] == [4] * len(loader) == [4] * 3
        for batch in batches:
            assert batch.labels.tolist() == [loader.dataset.targets[sample_id] for sample_id in batch.ids]
            trained += batch.ids.tolist()
        loader.close()
    assert set(trained) == set(range(24)) - {3}
    assert capfd.readouterr().err.count(name) == 1

    validated = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        validated += [int(batch.ids) for batch in start()(train=False, batch_size=1).batches()]
        assert name in capfd.readouterr().err
    assert sorted(validated) == [sample_id for sample_id in range(24) if sample_id != 3]


def test_a_disk_that_goes_away_in_mid_epoch_stops_the_run_until_it_is_back(start, tmp_path, out):
    root = photo_folder(tmp_path / "data", count=24)
    write_export(root, out)
    batches = iter(start()(batch_size=4))
    next(batches)
    root.rename(tmp_path / "unmounted")
    assert "at least 2 of the 24 images" in refusal(next, batches)
    (tmp_path / "unmounted").rename(root)
    assert len(labels(start()(max_unreadable=0))) == 24


def export_text(root, out):
    tokenizer = root.with_name("tokenizer.json")
    tokenizer.write_text(json.dumps(TOKENIZER))
    settings = write_export(root, out, transform="tokenise")
    keys = settings.source.own | {"tokenizer": str(tokenizer), "window": 16}
    exporting.export(replace(settings, source=replace(settings.source, own=keys)), out)
    install_wheel(out)


def documents(count):
    return "".join(
        json.dumps({"text": f"{'word ' * (1 + index % 7)}{index}"}) + "\n" for index in range(count)
    ).encode()


@pytest.mark.slow
def test_it_stops_at_a_cut_off_file_of_documents(start_on_text, tmp_path, out):
    whole = gzip.compress(documents(5000))
    root = write_files(tmp_path / "data", {"train.jsonl.gz": whole})
    export_text(root, out)
    assert start_on_text(out, "show(make_loader().dataset.manifest.count)").shown == 5000
    good = stored(out)
    write_files(root, {"train.jsonl.gz": whole[: len(whole) // 2]})
    assert "train.jsonl.gz" in start_on_text(out, "make_loader()").refusal
    assert stored(out) == good


@pytest.mark.slow
@pytest.mark.parametrize("shrink", [pytest.param("none", marks=pytest.mark.release), "tokens"])
def test_short_documents_take_little_room_and_arrive_whole(start_on_text, tmp_path, out, shrink):
    export_text(write_files(tmp_path / "data", {"train.jsonl": documents(3000)}), out)
    code = f"""
        loader = make_loader(shrink={shrink!r})
        show([loader.dataset.manifest.units, sum(int((tokens == 2).sum()) for tokens, _ in loader)])
    """
    tokens, words = start_on_text(out, code).shown
    written = sum(1 + index % 7 for index in range(3000))
    assert tokens == written + 2 * 3000  # each document's number and its end
    assert 0.99 * written < words <= written  # the last window isn't full
    assert sum(path.stat().st_blocks * 512 for path in (out / "stores").rglob("*")) < 3000 * 500


def test_labels_keep_their_meaning_as_classes_go_and_come(start, tmp_path, out, capfd):
    def classes_and_labels():
        make_loader = start()
        training = make_loader()
        assert labels(make_loader(train=False)) == labels(training)
        return training.classes, labels(training)

    root = photo_folder(tmp_path / "data", ("bats", "cats", "dogs"), 6)
    write_export(root, out)
    lose(root, "bats/", keep_folders=True)
    for _ in range(2):
        assert classes_and_labels() == (["bats", "cats", "dogs"], [1, 1, 2, 2])
        assert "gone, and keep their labels: bats" in capfd.readouterr().err

    shutil.copytree(root, tmp_path / "copy")
    assert labels(start()(tmp_path / "copy")) == [1, 1, 2, 2]

    photo_folder(root, ("eels",), 1)
    assert classes_and_labels() == (["bats", "cats", "dogs", "eels"], [1, 1, 2, 2, 3])
    photo_folder(root, ("ants",), 1)
    assert classes_and_labels()[0] == ["bats", "cats", "dogs", "eels", "ants"]
    assert start()(train=False).classes == ["bats", "cats", "dogs", "eels", "ants"]


def test_other_data_has_its_own_labels_and_keeps_them(start, tmp_path, out):
    write_export(photo_folder(tmp_path / "data", count=6), out)
    other = photo_folder(tmp_path / "other", ("ants", "bees", "cats"), 3)
    assert labels(start()(other)) == [0, 1, 2]
    lose(other, "ants", keep_folders=False)
    assert labels(start()(other)) == [1, 2]
    (out / "loading/classes.json").write_text('["cats", "dogs", "red pandas", "eels"]')
    assert labels(start()(other)) == [1, 2]


def test_validation_of_a_copy_has_the_new_classes_of_that_copy(start, tmp_path, out):
    root = layouts.folder(tmp_path / "data")
    write_export(root, out)
    shutil.copytree(root, tmp_path / "copy")
    for split in ("train", "val"):
        photo_folder(tmp_path / "copy/pets" / split, ("ant",), 1)
    assert start()(tmp_path / "copy", train=False).classes == [*layouts.CLASSES, "ant"]


def test_a_class_keeps_its_label_when_a_mac_respells_it(start, tmp_path, out):
    root = photo_folder(tmp_path / "data", ("caf\u00e9", "cafz"), 2)
    write_export(root, out)
    (root / "caf\u00e9").rename(root / "cafe\u0301")
    assert start()().classes == ["cafz", "caf\u00e9"]


@pytest.mark.release
def test_an_ascii_locale_changes_nothing(torch_python, tmp_path, out):
    export(photo_folder(tmp_path / "bilder f\u00fcr", ("b\u00e4r", "\u732b"), 4), out)
    with starter(torch_python, torch_python, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0") as start:
        code = "show([(loader := make_loader()).classes, labels(loader)])"
        assert start(out, code).shown == [["b\u00e4r", "\u732b"], [0, 0, 1, 1]]


def test_lost_yolo_labels_never_pass_for_backgrounds_unsaid(start, tmp_path, out, capfd):
    root = layouts.ultralytics(tmp_path / "data")
    write_export(root, out, transform="paper")
    (root / "labels/train/1.txt").unlink()
    for _ in range(2):
        assert len(start()().dataset) == 48
        assert "labels/train/1.txt" in capfd.readouterr().err
    lose(root, "labels/train/2", keep_folders=True)
    assert "12 of 48 images" in refusal(start())
    assert "missing_labels: background" in refusal(survey, str(root))
    assert survey(str(root), {"missing_labels": "background"}).samples == 48


def test_yolo_settings_may_spell_validation_out(start, tmp_path, out):
    root = layouts.ultralytics(tmp_path / "data")
    (root / "data.yaml").write_text((root / "data.yaml").read_text().replace("val:", "validation:"))
    write_export(root, out, transform="paper")
    assert len(start()(train=False).dataset) == len(layouts.VAL)


def test_no_pixel_changes_and_no_image_is_copied(start, tmp_path, out):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))
    files = {f"{index}.jpg": encoded(noise) for index in range(6)}
    files |= {f"{kind}.{kind}": encoded(noise, kind) for kind in ("png", "webp", "bmp", "gif", "tiff")}
    files |= {f"{mode}.jpg": encoded(noise.convert(mode)) for mode in ("L", "CMYK")}
    files |= {f"{mode}.png": encoded(noise.convert(mode), "PNG") for mode in ("L", "P", "RGBA")}
    write_export(write_files(tmp_path / "data", files), out)
    expected = [np.asarray(Image.open(io.BytesIO(files[name])).convert("RGB")).tolist() for name in sorted(files)]
    make_loader = start()
    for train in (True, False):
        assert pixels(make_loader(train=train, transform=as_it_is)) == expected
    assert not list((out / "stores").rglob("*.jpg"))


def deep_images(root, *levels):
    flat = (Image.fromarray(np.full((8, 8), level, np.uint16)) for level in levels)
    return write_files(root, {f"scans/{place}.png": encoded(image, "PNG") for place, image in enumerate(flat)})


@pytest.mark.parametrize(
    "steps", [("train", "validate"), ("validate", "train"), ("validate",), ("validate", "read", "train")], ids=str
)
def test_deep_validation_images_have_the_scale_of_training(start, tmp_path, out, monkeypatch, steps):
    monkeypatch.setattr(listing, "SPOT_CHECKS", 0)
    deep_images(tmp_path / "data/train", 1000, 65535)
    deep_images(tmp_path / "data/val", 1000)
    write_export(tmp_path / "data", out)
    make_loader = start()
    for step in steps:
        if step == "train":
            make_loader()
        elif step == "validate":
            validation = make_loader(train=False, transform=as_it_is)
        else:
            list(validation)
    assert np.unique(pixels(validation)) == [4]
    versions = [path.parents[1].name for path in stored(out)]
    assert len(set(versions)) == len(versions), "stores of different scales would share a URL in a bucket"


def test_deep_validation_images_follow_training_on_another_root_and_are_never_guessed(start, tmp_path, out):
    write_export(deep_images(tmp_path / "data", 255), out)
    other = deep_images(tmp_path / "other", 65535)
    held = deep_images(tmp_path / "held", 1000)
    shutil.rmtree(tmp_path / "data")
    make_loader = start()
    validation = make_loader(held, train=False, transform=as_it_is)
    make_loader(other)
    assert np.unique(pixels(validation)) == [4]
    assert "set LEVELS" in refusal(list, start()(held, train=False, transform=as_it_is))


def test_the_store_outlives_edits_that_cannot_change_it(start_outside, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=6), out)
    allow_any_loaderkit(out)
    count = "show(len(labels(make_loader())))"
    assert start_outside(out, count).shown == 6
    good = stored(out)
    for path in (out / "loaderkit").rglob("*.py"):
        text = path.read_text().replace('"""', '"""Reworded. ', 1)
        path.write_text(f"# Our licence\n{text}\n", newline="\r\n")
    with (out / "loaderkit/media/image/presets/imagenet.py").open("a") as transform:
        transform.write("OURS = 1\n")
    (out / "load_data.py").write_text((out / "load_data.py").read_text().replace("SIZE = 32", "SIZE = 8"))
    assert start_outside(out, "show(next(iter(make_loader()))[0].shape[-1])").shown == 8
    assert stored(out) == good

    with (out / "loaderkit/media/image/conversion.py").open("a") as conversion:
        conversion.write("BLANK = 5\n")
    assert "Listing the images" in start_outside(out, count).stderr


def test_a_folder_that_cannot_be_written_is_named(start_outside, tmp_path, out):
    export(photo_folder(tmp_path / "data", count=3), out)
    before = """
        import ctypes, os
        libc, here = ctypes.CDLL(None), os.getcwd().encode()
        assert libc.unshare(0x20000 if os.geteuid() == 0 else 0x10020000) == 0  # a mount namespace of its own
        assert libc.mount(None, b"/", None, 0x44000, None) == 0  # private
        assert libc.mount(here, here, None, 0x1000, None) == 0  # bound
        assert libc.mount(None, here, None, 0x1021, None) == 0  # and read-only
    """
    assert "(Read-only file system); set STORES" in start_outside(out, "make_loader()", before).refusal


def pretend_gpus(monkeypatch, count):
    """Gives each thread a current GPU of its own, as CUDA does."""
    chosen = threading.local()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(chosen, "index", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda to: setattr(chosen, "index", getattr(to, "index", to)))


@pytest.mark.parametrize(
    ("local_rank", "count", "steps", "expected"),
    [
        (None, 4, [2, "make"], 2),
        (None, 4, ["make", 2], 2),
        (1, 4, ["make"], 1),
        (1, 4, [3, "make"], 3),
        (1, 4, ["make", 0, "make"], 0),
        (1, 1, ["make"], 0),
    ],
)
def test_batches_go_to_the_gpu_that_the_script_chose(
    start, tmp_path, out, monkeypatch, local_rank, count, steps, expected
):
    """A step makes a loader, or chooses the GPU of that number."""
    write_export(photo_folder(tmp_path / "data", count=3), out)
    pretend_gpus(monkeypatch, count)
    if local_rank is not None:
        monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    make_loader = start()
    for step in steps:
        if step == "make":
            loader = make_loader()
        else:
            torch.cuda.set_device(step)
    seen = [loader.device.index, torch.cuda.current_device()]
    thread = threading.Thread(target=lambda: seen.append(loader.device.index))
    thread.start()
    thread.join()
    assert seen == [expected] * 3


def test_asking_for_the_length_before_joining_the_ranks_does_not_give_each_all_the_data(
    start, tmp_path, out, monkeypatch
):
    write_export(photo_folder(tmp_path / "data", count=16), out)
    loader = start()()
    assert len(loader) == 2
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (len(loader), len(labels(loader))) == (1, 8)


@pytest.fixture(scope="module")
def start_in_torchdata(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("env"))
    python = space.write({"e": {"dataset": "noise", "loader": "torchdata"}}).pythons()["torchdata"]
    with starter(python, python) as start:
        yield start


@pytest.mark.slow
@pytest.mark.parametrize("has_damaged_file", [False, True])
def test_a_state_that_the_release_saved_goes_on(start_in_torchdata, tmp_path, out, has_damaged_file):
    """That release converted images otherwise, and left every damaged file out before it started."""
    released = ROOT / "tests/released/exported"
    root = shutil.copytree(released / "photos", tmp_path / "photos")
    export(root, out, "torchdata")
    if has_damaged_file:
        write_files(root, {"cats/1 cut off.jpg": encoded(picture(0))[:700]})
    code = f"""
        import loaderkit.dataset.listing
        loaderkit.dataset.listing.SPOT_CHECKS = 0
        loader = make_loader(batch_size=2, num_workers=2)
        loader.load_state_dict(torch.load({str(released / "state.pt")!r}, weights_only=False))
        show([batch.ids.tolist() for batch in loader.batches()])
    """
    assert start_in_torchdata(out, code).shown == json.loads((released / "rest.json").read_text())


@pytest.mark.slow
def test_a_file_that_was_found_unreadable_does_not_disturb_a_resumed_run(start_in_torchdata, out, damaged_unseen):
    export(damaged_unseen, out, "torchdata")
    beginning = """
        import loaderkit.dataset.listing
        loaderkit.dataset.listing.SPOT_CHECKS = 0
        loader = make_loader(batch_size=2, num_workers=2)
    """
    code = """
        ids = []
        for batch in loader.batches():
            ids.append(batch.ids.tolist())
            if len(ids) == 1:
                torch.save(loader.state_dict(), "state.pt")
        show(ids)
    """
    whole = start_in_torchdata(out, beginning + code)
    assert whole.stderr.count("so another sample takes its place") == 1
    code = """
        loader.load_state_dict(torch.load("state.pt", weights_only=False))
        show([batch.ids.tolist() for batch in loader.batches()])
    """
    resumed = start_in_torchdata(out, beginning + code)
    assert resumed.shown == whole.shown[1:]
    assert "found unreadable" in resumed.stderr


@pytest.mark.slow
def test_spdl_goes_on_past_one_unreadable_file_and_stops_at_many(space, out, damaged_unseen):
    """It has threads and a sampler of its own, and by default it skips a sample that fails."""
    python = space.write({"e": {"dataset": "noise", "loader": "spdl"}}).pythons()["spdl"]
    export(damaged_unseen, out, "spdl")
    code = """
        import loaderkit.dataset.listing
        loaderkit.dataset.listing.SPOT_CHECKS = 0
        show([sample_id for batch in make_loader(num_workers=2).batches() for sample_id in batch.ids.tolist()])
    """
    with starter(python, python) as start:
        ids = start(out, code).shown
        assert (len(ids), set(ids)) == (24, set(range(24)) - {3})
        sorted(damaged_unseen.rglob("*.jpg"))[9].write_bytes(b"<html>")
        stopped = start(out, code)
    assert stopped.status != 0
    assert "at least 2 of the 24 images" in stopped.stderr


def recording(level):
    """Returns a WAV file of 800 samples of one level."""
    file = io.BytesIO()
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, 16_000, 0, "NONE", ""))
        wav.writeframes(np.full(800, level, np.int16).tobytes())
    return file.getvalue()


@pytest.mark.slow
def test_a_cut_off_recording_is_found_when_it_is_read_and_is_not_taken_for_a_short_one(space, tmp_path, out):
    datasets = {"audio": {"kind": "random", "medium": "audio"}}
    pythons = space.write({"e": {"dataset": "audio", "loader": "pytorch"}}, datasets=datasets).pythons()
    [python] = (python for name, python in pythons.items() if name.startswith("pytorch"))
    root = write_files(tmp_path / "data", {f"{'ab'[at // 6]}/{at:02d}.wav": recording(256 * at) for at in range(12)})
    export(root, out, transform="waveform")
    write_files(root, {"a/03.wav": recording(256 * 3)[:900]})
    code = """
        import loaderkit.dataset.listing
        loaderkit.dataset.listing.SPOT_CHECKS = 0
        def rows(loader):
            return [
                [round(128 * float(waveform[0])), int(length), int(label)]
                for batch in loader for waveform, length, label in zip(*batch)
            ]
        show([rows(make_loader(train=train)) for train in (True, False)])
    """
    with starter(python, python) as start:
        started = start(out, code)
    training, validation = started.shown
    assert validation == [[at, 800, at // 6] for at in range(12) if at != 3]
    assert len(training) == 12
    assert set(map(tuple, training)) == set(map(tuple, validation))
    assert started.stderr.count("a/03.wav can't be read (it is cut off)") == 1
