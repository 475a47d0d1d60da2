"""`inspect` finds samples in two splits or under two labels, and classes that a split lacks."""

import io
import json
import os
import random
import wave
from dataclasses import replace
from itertools import combinations

import pytest
from PIL import Image

import layouts
from layouts import image, tar
from loaderbench.inspect import opening
from loaderbench.inspect.checks.effort import EVERYTHING, QUICK
from loaderbench.inspect.checks.running import check_dataset
from loaderbench.inspect.checks.wording import checks_json, checks_text
from loaderbench.inspect.survey import survey
from standins import encoded, write_files

UNHURRIED = replace(QUICK, indexing_s=600, listing_s=600, reading_s=600)


@pytest.fixture(autouse=True)
def no_decoder_is_installed(monkeypatch):
    monkeypatch.setattr(opening, "make_importable", lambda medium: medium not in ("audio", "video"))


def check(root, effort=UNHURRIED, **keys):
    checked = check_dataset(survey(str(root), keys), effort)
    return json.loads(json.dumps(checks_json(checked, "image"))) | {"text": checks_text(checked, "image")}


def summary(result):
    return [(finding["code"], finding["splits"], finding["count"]) for finding in result["findings"]]


def statuses(result):
    return [outcome["status"] for outcome in result["checks"].values()]


def with_images(root, numbers_by_name):
    return write_files(root, {name: image(number) for name, number in numbers_by_name.items()})


def table(heading, *rows):
    return "\n".join([heading, *rows, ""]).encode()


def two_splits(root):
    names = ["train/cat/0.jpg", "train/dog/1.jpg", "val/cat/2.jpg", "val/dog/3.jpg"]
    return with_images(root, {name: number for number, name in enumerate(names)})


@pytest.mark.parametrize("name", [name for name in layouts.BY_NAME if name != "label_studio"])
def test_each_layout_is_clean_until_an_image_is_copied(tmp_path, monkeypatch, name):
    clean = check(layouts.BY_NAME[name](tmp_path / "clean"))
    assert clean["checks"]["in_two_splits"]["status"] == "passed"
    assert clean["coverage"]["compared"] == 54
    has_classes = layouts.KINDS[layouts.BY_NAME[name]] not in ("coco", "yolo") and name != "unlabelled"
    assert clean["checks"]["under_two_labels"]["status"] == ("passed" if has_classes else "not checked")
    lacking = [(finding["splits"], finding["classes"]) for finding in clean["findings"]]
    assert lacking == ([(["val"], ["cat"])] if has_classes else [])

    # Images 1 and 48 are dogs, 3 is a cat, and 5 is a red panda.
    monkeypatch.setattr(layouts, "image", lambda number: image({48: 1, 5: 3}.get(number, number)))
    faulty = summary(check(layouts.BY_NAME[name](tmp_path / "faulty")))
    assert ("in_two_splits", ["train", "val"], 1) in faulty
    assert (("under_two_labels", ["train"], 1) in faulty) == has_classes


@pytest.mark.parametrize("seed", range(25))
def test_it_agrees_with_plain_sets(tmp_path, seed):
    rng = random.Random(seed)
    # Many of these have the same size, or also the same start.
    contents = [image(rng.randrange(2)).ljust(rng.choice([3000, 9000]), b"\0") + bytes([end]) for end in range(30)]
    places = [("train", "a"), ("train", "b"), ("val", "a"), ("val", "b"), ("test", "a"), ("test", "b")]
    places += [(rng.choice(["train", "val", "test"]), rng.choice("abcd")) for _ in range(rng.randrange(20))]
    samples = []
    first_file = {}
    for number, (split, label) in enumerate(places):
        content = rng.choice(contents)
        file = tmp_path / split / label / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        link = rng.choice([None, None, os.link, os.symlink])
        if link and content in first_file:
            link(first_file[content], file)
        else:
            file.write_bytes(content)
            first_file[content] = file
        samples.append((split, label, content))

    expected = {}
    for pair in combinations(["test", "train", "val"], 2):
        one, other = ({content for split, _, content in samples if split == name} for name in pair)
        expected["in_two_splits", *pair] = len(one & other)
    for name in ("test", "train", "val"):
        present = {label for split, label, _ in samples if split == name}
        expected["class_missing", name] = len({label for _, label, _ in samples} - present)
    labelled = {(label, content) for _, label, content in samples}
    conflicts = {one[1] for one, other in combinations(labelled, 2) if one[1] == other[1]}
    expected["under_two_labels",] = len(conflicts)

    result = check(tmp_path, rng.choice([UNHURRIED, EVERYTHING]))
    actual = {}
    for code, splits, count in summary(result):
        actual[(code,) if code == "under_two_labels" else (code, *sorted(splits))] = count
    assert actual == {key: count for key, count in expected.items() if count}
    assert result["coverage"]["complete"]


def test_links_are_told_from_copies(tmp_path):
    with_images(two_splits(tmp_path), {"val/cat/copy.jpg": 0})
    (tmp_path / "val/dog/link.jpg").symlink_to(tmp_path / "train/dog/1.jpg")
    result = check(tmp_path)
    assert result["findings"][0]["same_by"] == {"copy": 1, "link": 1}
    assert "train/cat/0.jpg (train) = val/cat/copy.jpg (val)" in result["text"]


def test_a_row_in_two_tables_or_in_two_splits_of_one(tmp_path):
    images = {f"images/{number}.jpg": image(number) for number in range(4)}
    tables = {
        "train.csv": table("image,label", "0.jpg,a", "1.jpg,b"),
        "val.csv": table("image,label", "1.jpg,a", "2.jpg,b"),
    }
    result = check(write_files(tmp_path / "two", images | tables))
    assert summary(result) == [("in_two_splits", ["train", "val"], 1), ("under_two_labels", ["train", "val"], 1)]
    assert result["findings"][0]["same_by"] == {"path": 1}
    rows = table("image,label,split", "0.jpg,a,train", "1.jpg,b,train", "1.jpg,b,test", "2.jpg,a,test")
    result = check(write_files(tmp_path / "one", images | {"labels.csv": rows}))
    assert summary(result) == [("in_two_splits", ["train", "test"], 1)]


@pytest.mark.parametrize(
    ("name", "numbers", "expected"),
    [
        ("trainval", range(4), []),
        ("train_small", range(2), []),
        ("validated", range(6), []),
        ("all", range(6), []),
        ("labels", range(6), ["list_repeats_split"] * 3),
        ("trainval", range(5), ["in_two_splits"]),
        ("holdout", range(2), ["in_two_splits"]),
    ],
)
def test_lists_that_hold_splits_on_purpose(tmp_path, name, numbers, expected):
    files = {f"images/{number}.jpg": image(number) for number in range(6)}
    for split, members in {"train": [0, 1], "val": [2, 3], "test": [4, 5], name: numbers}.items():
        files[f"{split}.csv"] = table("image,label", *(f"{number}.jpg,{'ab'[number % 2]}" for number in members))
    assert [code for code, *_ in summary(check(write_files(tmp_path, files)))] == expected


@pytest.mark.parametrize("folder", ["test", "test/unknown"])
def test_a_split_with_no_labels_lacks_no_class_but_may_leak(tmp_path, folder):
    with_images(two_splits(tmp_path), {f"{folder}/8.jpg": 8, f"{folder}/9.jpg": 0})
    result = check(tmp_path)
    assert summary(result) == [("in_two_splits", ["train", "test"], 1)]
    assert statuses(result) == ["found", "passed", "passed"]


def test_splits_with_their_own_classes_get_only_a_note(tmp_path):
    with_images(tmp_path, {"train/a/0.jpg": 0, "train/b/1.jpg": 1, "test/c/2.jpg": 2, "test/d/3.jpg": 3})
    assert {(finding["code"], finding["level"]) for finding in check(tmp_path)["findings"]} == {
        ("other_classes", "note")
    }


def recording(frames):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(frames)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "blank", "of_number"),
    [
        ("jpg", encoded(Image.new("RGB", (300, 200), "white")), image),
        ("jpg", b"", image),
        ("wav", recording(bytes(16_000)), lambda number: recording(random.Random(number).randbytes(16_000))),
        ("mp4", b"", lambda number: random.Random(number).randbytes(1_500_000)),
    ],
    ids=["white", "empty", "silence", "video"],
)
def test_blanks_are_no_leak_in_any_medium(tmp_path, suffix, blank, of_number):
    files = {"train/a/0": of_number(0), "train/b/1": of_number(1), "val/a/2": of_number(0), "val/b/3": of_number(3)}
    files |= {"train/a/blank": blank, "train/b/blank": blank, "val/a/blank": blank}
    result = check(write_files(tmp_path, {f"{name}.{suffix}": data for name, data in files.items()}))
    assert summary(result) == [("in_two_splits", ["train", "val"], 1), ("blank_repeats", ["train", "val"], 1)]
    assert "3 empty, tiny or blank" in result["text"]


def test_documents(tmp_path):
    def lines(*texts):
        return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()

    long = [f"Document {number} has many words. " * 9 for number in range(4)]
    files = {"train.jsonl": lines(long[0], long[1], "Yes."), "val.jsonl": lines(long[2], long[1], "Yes.")}
    result = check(write_files(tmp_path, files))
    assert summary(result) == [("in_two_splits", ["train", "val"], 1), ("blank_repeats", ["train", "val"], 1)]
    assert "train.jsonl: 2 (train) = val.jsonl: 2 (val)" in result["text"]
    assert statuses(result) == ["found", "not checked", "not checked"]


def test_a_part_never_passes_for_the_whole(tmp_path):
    folders = layouts.folder(tmp_path / "folders")
    result = check(folders, replace(UNHURRIED, most_samples=10))
    assert statuses(result) == ["partly checked", "partly checked", "found"]
    assert "16 of 54 images were compared (20.8% of train, 100% of val); --check-all" in result["text"]

    # The shards' labels are numbered as they come, and their names aren't known before the end.
    result = check(layouts.shards(tmp_path / "shards"), replace(UNHURRIED, most_samples=4))
    assert (statuses(result), result["findings"]) == (["partly checked", "partly checked", "not checked"], [])

    copied = with_images(two_splits(tmp_path / "copied"), {"val/cat/copy.jpg": 0})
    result = check(copied, replace(UNHURRIED, reading_s=0))
    assert (statuses(result)[0], result["coverage"]["complete"]) == ("partly checked", False)


def test_what_cannot_be_read_is_not_passed(tmp_path):
    root = two_splits(tmp_path / "folders")
    (root / "val/cat/gone.jpg").symlink_to("nowhere")
    with_images(root, {"val/cat/odd\udcff\x1b.jpg": 1})
    result = check(root, EVERYTHING)
    assert (result["coverage"]["unreadable"], result["coverage"]["complete"]) == (1, False)
    assert r"odd\udcff\x1b.jpg" in result["text"]

    shards = {"train-000.tar": tar({"a.jpg": image(0), "a.cls": b"0"}), "val-000.tar": b"no tar"}
    result = check(write_files(tmp_path / "shards", shards))
    assert statuses(result) == ["not checked", "partly checked", "not checked"]
    assert "is no tar file" in result["coverage"]["unchecked_splits"]["val"]


def test_the_command(space):
    root = with_images(two_splits(space.folder / "data"), {"val/dog/copy.jpg": 0})
    before = sorted(root.rglob("*"))
    said = space.command("inspect", root, "--check-all", "--json", "found.json")
    assert "all 5 images were compared" in said
    assert "train/cat/0.jpg (cat) = val/dog/copy.jpg (dog)" in said
    written = json.loads((space.folder / "found.json").read_text())
    assert (written["samples"], statuses(written)) == (2, ["found", "found", "passed"])
    assert sorted(root.rglob("*")) == before
