"""Each layout is recognised and read with the right labels, or the user is asked."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layouts
from layouts import CLASSES, SPLITS, TRAIN, image, index_of, tar
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from loaderbench.inspect.wording import survey_json, survey_text, unclear_text
from loaderkit.dataset.index import Unclear
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts.packed.indexing import index_of_packs
from loaderkit.layouts.packed.rows import Row
from loaderkit.layouts.packed.selection import Packs
from scanning import scan
from standins import write_files


def labels(dataset):
    return {index_of(data): dataset.classes[entry.target["label"]] for entry, data in dataset.samples()}


def with_images(root, *names):
    return write_files(root, {name: image(index) for index, name in enumerate(names)})


@pytest.mark.parametrize("name", layouts.BY_NAME)
def test_it_is_recognised_and_every_image_has_its_own_target_in_both_splits(tmp_path, name):
    root = layouts.BY_NAME[name](tmp_path / "my data")
    found, kind = survey_json(survey(str(root))), layouts.KINDS[layouts.BY_NAME[name]]
    boxes = sum(len(layouts.boxes_of(index)) for index in TRAIN) * (kind in ("coco", "yolo"))
    assert (found["kind"], found["samples"], found["boxes"], found["counted"]) == (kind, 48, boxes, "exactly")
    assert found["classes"] == CLASSES * (name != "unlabelled")
    for split, indices in list(SPLITS.items())[: 1 if name == "label_studio" else 2]:
        dataset, _ = scan(root, **found["entry"], **({"split": split} if split == "val" else {}))
        targets = {index_of(data): entry.target for entry, data in dataset.samples()}
        assert sorted(targets) == list(indices)
        for index, target in targets.items():
            if dataset.detection:
                assert list(zip(target["labels"], target["boxes"], strict=True)) == layouts.boxes_of(index)
            elif name == "shards":  # a split's names are all that it has to go by
                assert dataset.classes[target["label"]] == CLASSES[layouts.label_of(index)]
            else:
                assert target["label"] == (0 if name == "unlabelled" else layouts.label_of(index))


@pytest.mark.parametrize("name", ["kaggle", "roboflow", "ultralytics", "hugging_face"])
def test_a_study_that_calls_it_a_folder_is_told_its_kind(tmp_path, name):
    root = layouts.BY_NAME[name](tmp_path / "data")
    with pytest.raises(UserError, match=f"`kind: {layouts.KINDS[layouts.BY_NAME[name]]}`"):
        scan(root, kind="folder")
    assert scan(root, kind="folder", labels="none")[0].classes == ["unlabelled"]


@pytest.mark.parametrize(
    ("names", "classes", "said"),
    [
        (["train/1.jpg", "bus/2.jpg"], ["bus", "train"], ""),
        (["bullet_train/1.jpg", "freight train/2.jpg"], ["bullet_train", "freight train"], ""),
        (["a/b/c/cat/1.jpg", "a/b/c/dog/2.jpg", "cover.jpg"], ["cat", "dog"], "it entered a/b/c/"),
        (["seg_train/seg_train/x/1.jpg", "seg_train/seg_train/y/2.jpg", "seg_test/x/3.jpg"], ["x", "y"], "seg_test"),
        (
            ["Training/x/1.jpg", "Training/y/2.jpg", "Testing/3.jpg", "extra/4.jpg"],
            ["x", "y"],
            "Testing (1, no labels)",
        ),
        (["train/x/1.jpg", "val/x/2.jpg", "val/X/3.jpg"], ["x"], "in val, the training split lacks these classes: X"),
        (["train_data/train/x/1.jpg", "train_data/train/y/2.jpg", "train_data/test/x/3.jpg"], ["x", "y"], "test (1)"),
        (["train_data/train/1.jpg", "train_data/test/2.jpg"], ["unlabelled"], "test (1"),
        (["train_data/images/train/1.jpg", "train_data/images/test/2.jpg"], ["unlabelled"], "test (1"),
        (["train/train/1.jpg", "train/bus/2.jpg"], ["bus", "train"], ""),
        (["cat/1.jpg", "cat/more/2.jpg"], ["cat"], "only one class"),
        (["a/x/1.jpg", "a/y/2.jpg", "b/x/3.jpg", "b/y/4.jpg"], ["a", "b"], "a, b have the same subfolders"),
        (["images/1.jpg"], ["unlabelled"], "with no labels"),
        (["1.jpg", "2.png"], ["unlabelled"], "with no labels"),
    ],
)
def test_folders(tmp_path, names, classes, said):
    found = survey(str(with_images(tmp_path, *names)))
    assert found.source.classes == classes
    assert said in survey_text(found)


@pytest.mark.parametrize(
    ("names", "files", "flag"),
    [
        (["images/1.jpg", "masks/1.png"], {}, "--labels folders"),
        (["train/images/1.jpg", "train/labels/1.png"], {}, "--labels folders"),
        (["x/1.jpg", "y/2.jpg", "all/x/1.jpg", "all/y/2.jpg"], {}, "--labels folders"),
        (["train_1/x/1.jpg", "train_2/x/2.jpg", "val/x/3.jpg"], {}, "--split train_2"),
        (["1.jpg", "2.jpg"], {"l.csv": b"id,photo_id,label\n1,2,a\n2,1,b\n"}, "--image-column photo_id"),
        (["train/x/1.jpg", "train/y/2.jpg", "extra/3.jpg"], {}, "--split train"),
        (["x/train/1.jpg", "x/test/2.jpg", "y/train/3.jpg", "y/test/4.jpg"], {}, "--labels none"),
        ([*(f"{number}.jpg" for number in range(9)), "thumbs/1.jpg"], {}, "--labels none"),
        (["x/1.jpg", "y/2.jpg"], {"l.csv": b"file,label\nx/1.jpg,a\ny/2.jpg,b\n"}, "--kind table"),
        (["1.jpg", "2.jpg"], {"l.csv": b"file,age,sex\n1.jpg,3,f\n2.jpg,4,m\n"}, "--label-column sex"),
        ([], {"000.tar": tar({"1.jpg": image(1), "1.mask.png": image(2)})}, "--image-column mask.png"),
        ([], {f"{each}/000.tar": tar({"1.jpg": image(1)}) for each in ("big", "small")}, "--file '**/*.tar'"),
    ],
)
def test_what_is_not_clear_is_asked_and_each_answer_settles_it(tmp_path, names, files, flag):
    root = write_files(with_images(tmp_path, *names), files)
    with pytest.raises(Unclear) as raised:
        survey(str(root))
    assert flag in unclear_text(raised.value)
    for keys, _ in raised.value.readings:
        assert survey(keys.pop("path", str(root)), keys).samples


def test_a_name_that_fits_images_in_two_folders_is_asked_about(tmp_path):
    root = write_files(with_images(tmp_path / "data", "a/1.jpg", "b/1.jpg"), {"l.csv": b"file,label\n1.jpg,x\n"})
    with pytest.raises(Unclear, match="`images: a` or `images: b`"):
        scan(root, kind="table")
    assert labels(scan(root, kind="table", images="b")[0]) == {1: "x"}


def test_a_table_or_an_archive_that_only_repeats_the_class_folders_is_passed_over(tmp_path):
    root = with_images(tmp_path, "x/1.jpg", "y/2.jpg")
    write_files(
        root, {"list.csv": b"path,label\nx/1.jpg,x\ny/2.jpg,y\n", "all.tgz": tar({"x/1.jpg": image(0)}, "w:gz")}
    )
    assert "(kind: folder)\n  Layout   --kind table would read" in survey_text(survey(str(root)))


def test_a_path_may_name_the_table_the_annotations_or_some_shards(tmp_path):
    paths = {
        layouts.kaggle(tmp_path / "a") / "val.csv": 6,
        layouts.cvat(tmp_path / "b") / "annotations/instances_val.json": 6,
        layouts.shards(tmp_path / "c") / "train-{000..001}.tar": 25,
        tmp_path / "c" / "*-000.tar": 26,
        layouts.ultralytics(tmp_path / "d") / "data.yaml": 48,
    }
    assert {path: survey(str(path)).samples for path in paths} == paths
    with pytest.raises(UserError, match=r"lacks train-003\.tar"):
        survey(f"{tmp_path}/c/train-{{000..003}}.tar")


def test_a_split_whose_images_are_gone_does_not_borrow_anothers(tmp_path):
    root = with_images(tmp_path, "train/0.jpg", "val/other.jpg")
    write_files(root, {"annotations/instances_val.json": json.dumps(layouts.coco_document([0])).encode()})
    with pytest.raises(UserError, match=r"such as '0\.jpg', are not under"):
        scan(root, kind="coco", split="val")


def test_a_row_never_takes_another_folders_image(tmp_path):
    root = with_images(tmp_path / "a", *(f"images/{name}.jpg" for name in ("cat/0", "cat/1", "dog/2", "dog/3")))
    write_files(root, {"l.csv": b"file,label\ncat/0.jpg,c\ncat/1.jpg,c\ndog/2.jpg,d\ndog/3.jpg,d\ndog/0.jpg,d\n"})
    with pytest.raises(UserError, match=r"1 unreadable image\(s\): images/dog/0\.jpg"):
        scan(root, kind="table")
    root = write_files(with_images(tmp_path / "b", "0.jpg"), {"l.csv": b"file,label\ncat/0.jpg,c\ndog/0.jpg,d\n"})
    with pytest.raises(UserError, match=r"names both cat/0\.jpg and dog/0\.jpg"):
        scan(root, kind="table")
    root = write_files(with_images(tmp_path / "c", "test/0.jpg"), {"train.csv": b"file,label\n0.jpg,c\n"})
    with pytest.raises(UserError, match="only in another split's folder"):
        scan(root, kind="table")


def test_a_table_finds_images_that_lie_in_several_folders(tmp_path):
    root = with_images(tmp_path / "data", "part_1/a.jpg", "part_1/b.jpg", "part_2/c.jpg", "part_2/d.jpg")
    write_files(root, {"l.csv": b"image_id,label\na,0.0\nb,1.0\nc,2\nd,NA\n"})
    assert labels(scan(root, kind="table")[0]) == {0: "0", 1: "1", 2: "2"}


@pytest.mark.parametrize(
    ("names", "splits", "count"),
    [
        (
            ["train-00000-of-00001-3f2a9c0d", "train_aug-00000-of-00001", "extra-00000"],
            ["extra", "train", "train_aug"],
            1,
        ),
        (["dev_photos-train-0", "dev_photos-train-1", "dev_photos-val-0"], ["dev_photos-train", "dev_photos-val"], 2),
        (["train/0/shard_000", "train/1/shard_000", "val/shard_000"], ["train", "val"], 2),
        (["000", "001"], [], 2),
    ],
)
def test_the_splits_of_packs(tmp_path, names, splits, count):
    found = survey(str(write_files(tmp_path, {f"{name}.tar": tar({"1.jpg": image(1)}) for name in names})))
    assert (sorted(found.splits), found.samples) == (splits, count)


def test_numbered_shards_keep_their_numbers_and_may_be_compressed(tmp_path):
    members = {"a/1.png": image(1), "a/1.cls": b"4\n", "a/2.JPEG": image(2), "a/2.cls": b"2", "a/3.jpg": image(3)}
    dataset, result = scan(write_files(tmp_path / "data", {"0.tar.gz": tar(members, "w:gz")}), kind="shards")
    assert (dataset.classes, labels(dataset)) == (list("01234"), {1: "4", 2: "2"})
    assert result.tally == {"left out: no label": 1}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("0.tar", tar({"1.jpg": image(1), "1.cls": b"0"})[:900], r"0\.tar is cut off"),
        ("0.tar", tar({"1.jpg": image(1), "2.jpg": image(2), "1.cls": b"0", "2.cls": b"0"}), "not next to each other"),
        ("0.tar", tar({"1.jpg": image(1), "1.json": b'{"label": [1, 2]}'}), "one name or number"),
        ("0.parquet", b"version https://git-lfs", "git lfs pull"),
        ("0.parquet", layouts.parquet_bytes({"url": ["x"]}), "no column with the bytes of images; it has url"),
    ],
    ids=["cut", "unsorted", "several labels", "pointer", "no images"],
)
def test_a_bad_pack_is_named(tmp_path, name, data, message):
    with pytest.raises(UserError, match=message):
        scan(write_files(tmp_path / "data", {name: data}), kind="shards" if "tar" in name else "parquet")


def test_parquet_with_plain_bytes_and_a_test_split_with_no_labels(tmp_path):
    train = layouts.parquet_bytes({"jpg": [image(1), None, image(2)], "Class": ["b", "b", "a"], "size": [1, 2, 3]})
    test = layouts.parquet_bytes({"jpg": [image(3)], "Class": [-1]})
    root = write_files(tmp_path / "data", {"train/0.parquet": train, "test/0.parquet": test})
    dataset, result = scan(root, kind="parquet")
    assert (dataset.classes, labels(dataset), result.tally) == (["a", "b"], {1: "b", 2: "a"}, {"left out: no image": 1})
    assert scan(root, kind="parquet", split="test")[0].classes == ["unlabelled"]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12), st.integers(1, 200), st.integers(0, 9))
def test_a_sample_of_packs_has_its_size_and_only_first_rows(sizes, samples, seed):
    def rows_of(name):
        for row in range(sizes[int(name)]):
            yield Row(key=str(row), part="jpg", data=b"x", end=row + 1, label=str(row % 3))

    source = Source("shards", "classification", 8, [], [], samples=samples, seed=seed)
    index = index_of_packs(Tree("/nowhere"), source, Packs([*map(str, range(len(sizes)))], "", []), rows_of, "cls", [])
    taken = list(index.images())
    assert len(taken) == min(samples, sum(sizes))
    for name in {each.pack for each in taken}:
        keys = [int(each.key) for each in taken if each.pack == name]
        assert keys == list(range(len(keys)))
    assert all(index.classes[index.relabel[each.target["label"]]] == str(int(each.key) % 3) for each in taken)


@pytest.mark.parametrize("name", ["folder", "kaggle", "roboflow", "ultralytics"])
def test_a_sample_opens_no_other_image(tmp_path, monkeypatch, name):
    root, opened = layouts.BY_NAME[name](tmp_path / "data"), tmp_path / "opened"

    def noting(file, *arguments, **settings):  # in a file, as other processes do most of it
        with opened.open("a") as log:
            log.write(f"{file}\n" * str(file).endswith(".jpg"))
        return plain(file, *arguments, **settings)

    plain = open
    monkeypatch.setattr("builtins.open", noting)
    dataset, _ = scan(root, kind=layouts.KINDS[layouts.BY_NAME[name]], samples=5)
    assert (dataset.count, len(set(opened.read_text().splitlines()))) == (5, 5)


def test_a_sample_of_many_shards_opens_few(tmp_path):
    root = write_files(
        tmp_path / "data", {f"{n:03d}.tar": tar({"1.jpg": image(n), "2.jpg": image(1)}) for n in range(30)}
    )
    dataset, _ = scan(root, kind="shards", samples=16)
    assert len(json.loads((dataset.folder / "extents.json").read_text())) == 8
    with pytest.raises(UserError, match="`samples: 61` is more than the 60"):
        scan(root, kind="shards", samples=61)
    assert scan(root, kind="shards", max_samples=61)[0].count == 60


def test_the_commands(space):
    root = layouts.kaggle(space.folder / "my: #data")
    said = space.command("inspect", root.name, "--json", "found.json")
    assert "3: cat, dog, red panda" in said
    assert json.loads((space.folder / "found.json").read_text())["samples"] == 48
    assert space.command("init", "mine.yaml", "--from", root.name, "--split", "val").startswith(said.splitlines()[0])
    source = space.plan().jobs[next(name for name in space.plan().jobs if name.startswith("dataset"))].source
    assert (source.kind, source.path, source.split) == ("table", str(root), "val")

    shutil.rmtree(root)
    with_images(root, "images/1.jpg", "masks/1.png")
    assert "--labels none" in space.command("inspect", root, "--json", "found.json", status=1)
    assert json.loads((space.folder / "found.json").read_text())["kind"] is None
    assert "which is only read" in space.command("inspect", root, "--json", root / "found.json", status=2)


def test_listing_shows_a_sign_of_life(tmp_path):
    tree, beats = Tree(str(write_files(tmp_path, {f"a/{number}.jpg": b"" for number in range(9)}))), []
    tree.progress = lambda: beats.append(1)
    assert len(list(tree.walk())) == 9 <= len(beats)
