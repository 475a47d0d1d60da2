"""One table for the folders of several splits."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaderkit.dataset.index import Unclear
from test_corpora import empty, lines
from test_media_sources import read, write

CELLS = {
    "path": str,
    "elsewhere": lambda file: f"C:/dev/my data/{file}".replace("/", "\\"),
    "end": lambda file: "/".join(file.split("/")[-2:]),
    "name": lambda file: Path(file).name,
    "stem": lambda file: Path(file).stem,
}


def files_in(ending="jpg", **counts):
    return [f"{folder}/{folder[:2]}{number}.{ending}" for folder, count in counts.items() for number in range(count)]


def labelled(folder, files, cell="path", others=()):
    table = lines(["file,label", *(f"{CELLS[cell](file)},{number % 2}" for number, file in enumerate(files))])
    return write(folder, {"metadata.csv": table} | empty(*files, *others))


def names(folder, **keys):
    return [each.name for each in read(folder, **keys)[2]]


@given(
    st.sampled_from(["", "images/", "training_data/"]),
    st.sampled_from(
        [("train", "val"), ("train", "dev", "test"), ("TrainImages", "TestImages"), ("cars_train", "cars_test")]
    ),
    st.sampled_from(
        [("",), ("cat/", "dog/"), ("train/", "bus/"), ("valid/", "invalid/"), ("bullet_train/", "test_tube/")]
    ),
    st.sampled_from(sorted(CELLS)),
    st.sampled_from(["jpg", "wav", "mp4"]),
    st.randoms(use_true_random=False),
)
def test_each_split_has_the_files_of_its_folder_with_their_labels(wrapper, splits, classes, cell, ending, random):
    folders = [f"{wrapper}{split}/{name}" for split in splits for name in classes] * 2
    files = [f"{folder}x{number}.{ending}" for number, folder in enumerate(folders)]
    random.shuffle(files)
    kind = {"jpg": "table", "wav": "audio", "mp4": "video"}[ending]
    with tempfile.TemporaryDirectory() as root:
        labelled(Path(root), files, cell)
        for wanted, split in [({}, splits[0]), *(({"split": each}, each) for each in splits)]:
            _, index, samples = read(root, kind=kind, **wanted)
            own = [(file, str(n % 2)) for n, file in enumerate(files) if file.startswith(f"{wrapper}{split}/")]
            assert [(each.name, index.classes[each.target["label"]]) for each in samples] == own
            assert index.splits == sorted(splits)


@pytest.mark.parametrize("ending", ["wav", "mp4", "jpg"])
def test_one_table_in_such_a_folder_keeps_its_splits_apart(tmp_path, ending):
    names = [f"{split}/{split[:2]}{label}.{ending}" for split in ("train", "test") for label in "ab"]
    table = lines(["file,label", *(f"{name},{name[-5]}" for name in names)])
    _, index, samples = read(write(tmp_path / "training_data", {"metadata.csv": table} | empty(*names)).parent)
    assert ([each.name for each in samples], index.warnings) == ([f"training_data/{name}" for name in names[:2]], [])


@pytest.mark.parametrize("row", ["{name} 而 对 {name}", "wav/{split}/S1/{name}.wav|而 对 {name}"])
def test_one_table_for_the_folders_of_all_splits(tmp_path, row):
    rows = [{"split": split, "name": f"B{split[:2]}{n}"} for split in ("dev", "test", "train") for n in range(3)]
    write(tmp_path, empty(*("wav/{split}/S1/{name}.wav".format_map(each) for each in rows)))
    write(tmp_path, {"transcript/all.txt": lines(map(row.format_map, rows))})
    for keys, split in (({}, "train"), ({"split": "val"}, "dev")):
        _, index, samples = read(tmp_path, **keys)
        assert (index.split, index.splits) == (split, ["dev", "test", "train"])
        assert {each.name: each.target["text"] for each in samples} == {
            f"wav/{split}/S1/B{split[:2]}{n}.wav": f"而 对 B{split[:2]}{n}" for n in range(3)
        }


@pytest.mark.parametrize("cell", sorted(CELLS))
@pytest.mark.parametrize("missing", [[], [1]])
def test_unlabelled_test_images_with_the_same_names_take_no_row(tmp_path, missing, cell):
    files = [f"train/{number}.jpg" for number in range(9)]
    labelled(tmp_path, files, cell, [f"test/{number}.jpg" for number in range(4)])
    for number in missing:
        (tmp_path / files[number]).unlink()
    assert (names(tmp_path), read(tmp_path)[1].splits) == (files, [])


@pytest.mark.parametrize(("copies", "count"), [("test", 12), ("previews", 8)])
def test_nor_do_they_take_the_rows_of_validation(tmp_path, copies, count):
    files = [f"{'train' if number < 6 else 'val'}/{number}.jpg" for number in range(9)]
    labelled(tmp_path, files, "stem", [f"{copies}/{number}.jpg" for number in range(count)])
    assert (names(tmp_path), names(tmp_path, split="val")) == (files[:6], files[6:])


def test_folders_that_are_the_classes_are_no_splits(tmp_path):
    files = files_in(bus=2, train=2, test=2)
    write(tmp_path, {"metadata.csv": lines(["file,label", *(f"{file},{Path(file).parent}" for file in files)])})
    _, index, samples = read(write(tmp_path, empty(*files)), kind="table")
    assert (index.classes, len(samples)) == (["bus", "test", "train"], 6)


@pytest.mark.parametrize("ending", ["jpg", "wav"])
def test_rows_in_no_splits_folder_are_not_dropped_unsaid(tmp_path, ending):
    few, many = (files_in(ending, train=2, extra=count, test=1) for count in (1, 3))
    _, index, samples = read(labelled(tmp_path / "few", few))
    assert (len(samples), index.splits) == (2, ["none", "test", "train"])
    assert index.warnings[-1].startswith("1 file(s) that metadata.csv names lie in no split's folder")
    with pytest.raises(Unclear, match="3 file") as asked:
        read(labelled(tmp_path / "many", many))
    assert [names(tmp_path / "many", **keys) for keys, _ in asked.value.readings] == [many[:2], many]


def test_another_table_beside_it_hides_no_split(tmp_path):
    files = files_in(train=3, val=2, test=1)
    write(labelled(tmp_path, files[:5], others=files), {"test.csv": f"file\n{files[5]}\n"})
    read_as = {split: names(tmp_path, split=split) for split in ("train", "metadata", "val", "test")}
    assert read_as == {"train": files[:3], "metadata": files[:5], "val": files[3:5], "test": files[5:]}
    assert "val/va0.jpg is named for another split" in read(tmp_path, split="metadata")[1].warnings[0]


@pytest.mark.parametrize("other", ["val", "test"])
def test_a_table_that_is_named_for_both_splits(tmp_path, other):
    files = files_in(train=3, **{other: 2})
    (labelled(tmp_path, files) / "metadata.csv").rename(tmp_path / f"train_{other}_labels.csv")
    assert (names(tmp_path), names(tmp_path, split=other)) == (files[:3], files[3:])
