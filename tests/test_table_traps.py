"""Tables in which a plausible reading would lose rows, cut cells short, or make classes up."""

import csv
import io
import json
import tarfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from loaderbench.errors import UserError
from loaderkit.dataset.index import Unclear
from test_media_sources import read, write


def files(count, ending="jpg"):
    return {f"{number}.{ending}": "-" for number in range(count)}


def as_csv(folder, labels):
    table = "file,label\n" + "".join(f"{number}.jpg,{label}\n" for number, label in enumerate(labels))
    return write(folder, files(len(labels)) | {"labels.csv": table})


def as_json_lines(folder, labels):
    rows = (json.dumps({"file": f"{number}.wav", "label": label}) + "\n" for number, label in enumerate(labels))
    return write(folder, files(len(labels), "wav") | {"labels.jsonl": "".join(rows)})


def as_parquet(folder, labels):
    parquet.write_table(pa.table({"image": [b"-"] * len(labels), "label": labels}), folder / "a.parquet")
    return folder


def as_shards(folder, labels):
    for number, label in enumerate(labels):  # one class in each, so that no shard tells by itself
        with tarfile.open(folder / f"{number:03}.tar", "w") as archive:
            for name, data in ((f"{number}.jpg", b"-"), (f"{number}.cls", label.encode())):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return folder


def classes_of(path, **keys):
    """The class of each sample, and the warnings."""
    _, index, samples = read(path, **keys)
    places = index.relabel or range(len(index.classes))
    return [index.classes[places[each.target["label"]]] for each in samples], "\n".join(index.warnings)


LAYOUTS = pytest.mark.parametrize("layout", [as_csv, as_json_lines, as_parquet, as_shards])


@LAYOUTS
def test_na_among_regions_is_a_class(tmp_path, layout):
    labels = ["NA", "NA", "EU", "AS"]
    assert classes_of(layout(tmp_path, labels))[0] == labels


@LAYOUTS
@pytest.mark.parametrize("word", ["NA", "nan", "null", "N/A"])
def test_among_names_it_is_asked_about_and_both_answers_work(tmp_path, layout, word):
    with pytest.raises(Unclear, match=f"'{word}'.* may be a class.*`na: class`") as asked:
        classes_of(layout(tmp_path, [word, "cat", "dog"]))
    (kept, _), (rest, warnings) = (classes_of(tmp_path, **keys) for keys, _ in asked.value.readings)
    assert (kept, rest) == ([word, "cat", "dog"], ["cat", "dog"])
    assert "1 left out: no label" in warnings


@LAYOUTS
@pytest.mark.parametrize("labels", [["NA", "0", "", "1"], ["None", "0", "nan", "1"], ["#N/A", "0", "<NA>", "1"]])
def test_rows_with_no_label_are_warned_of(tmp_path, layout, labels):
    classes, warnings = classes_of(layout(tmp_path, labels))
    assert classes == ["0", "1"]
    assert "2 left out: no label" in warnings


def test_a_folder_or_a_column_of_that_name_is_a_class(tmp_path):
    table = "file,label,size\nnull/0.jpg,null,1\neins/1.jpg,eins,2\n"
    write(tmp_path / "a", {"l.csv": table, "null/0.jpg": "-", "eins/1.jpg": "-"})
    assert classes_of(tmp_path / "a", kind="table")[0] == ["null", "eins"]
    write(tmp_path / "b", files(2) | {"l.csv": "file,NA,Europe\n0.jpg,1,0\n1.jpg,0,1\n"})
    assert classes_of(tmp_path / "b")[0] == ["NA", "Europe"]


def test_validation_gets_trainings_verdict(tmp_path):
    tables = {"train.csv": "file,label\n0.jpg,NA\n1.jpg,EU\n", "val.csv": "file,label\n2.jpg,NA\n"}
    _, index, [sample] = read(write(tmp_path, files(3) | tables), split="val")
    assert (index.classes, sample.target) == (["EU", "NA"], {"label": 1})


def test_rows_with_no_transcript_are_warned_of(tmp_path):
    write(tmp_path, files(2, "wav") | {"all.csv": "file,text\n0.wav,one fish\n1.wav,\n"})
    assert read(tmp_path)[1].warnings == ["1 left out: rows with no transcript"]


SAID = st.lists(st.text('ab "\t\n', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6)
COLUMNS = st.sampled_from([("path", "sentence"), ("path", "sentence", "votes"), ("votes", "sentence", "path")])


def rows_of(said, columns):
    rows = ({"path": f"{number}.wav", "sentence": text, "votes": "2"} for number, text in enumerate(said))
    return [columns, *([row[name] for name in columns] for row in rows)]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write(tmp_path_factory.mktemp("clips"), files(6, "wav"))


def transcripts(folder, table):
    return [each.target["text"] for each in read(write(folder, {"all.tsv": table}), kind="audio")[2]]


@given(SAID, COLUMNS)
def test_quoted_cells_come_back_whole(clips, said, columns):
    csv.writer(table := io.StringIO(), delimiter="\t").writerows(rows_of(said, columns))
    assert transcripts(clips, table.getvalue()) == said


@given(st.lists(st.sampled_from(['"Yes', 'no"', '"Well," he said', '"All of it"', "plain"]), max_size=5), COLUMNS)
def test_quotes_that_are_plain_text_stay(clips, said, columns):
    said = ["first", *said]
    assert transcripts(clips, "".join("\t".join(row) + "\n" for row in rows_of(said, columns))) == said


def test_such_quotes_beside_the_labels_of_images_swallow_no_rows(tmp_path):
    table = 'file\tlabel\ttext\n0.jpg\tcat\t"A cat\n1.jpg\tdog\t"Rex" at home\n2.jpg\tcat\t"So\n3.jpg\tdog\tit is"\n'
    assert classes_of(write(tmp_path, files(4) | {"l.tsv": table}))[0] == ["cat", "dog", "cat", "dog"]


BODY = "0.jpg,ann,cat\n1.jpg,bob,dog\n2.jpg,ann,dog\n"


@pytest.mark.parametrize("ending", ["jpg", "wav"])
@pytest.mark.parametrize(
    "heading",
    [
        "Image,Label,\nfile,annotator,class",
        "image,label,label\nfile,annotator,species",
        "file,Label,\n,annotator,class",
        "Details,,Values\nfile,annotator,label",
        "file,annotator,label\nname of the photo,who,what it shows",
        "x,label,label\ny,annotator,class\nfile,,",
    ],
)
def test_a_heading_of_two_rows(tmp_path, heading, ending):
    write(tmp_path, files(3, ending) | {"l.csv": f"{heading}\n{BODY.replace('jpg', ending)}"})
    assert classes_of(tmp_path)[0] == ["cat", "dog", "dog"]


@pytest.mark.parametrize("heading", ["image,label,\nfile,annotator,animal", "image,label,more\nfile,annotator,class"])
def test_one_that_leaves_the_labels_open_is_asked_about(tmp_path, heading):
    with pytest.raises(Unclear, match="which column") as asked:
        read(write(tmp_path, files(3) | {"l.csv": f"{heading}\n{BODY}"}))
    assert classes_of(tmp_path, **asked.value.readings[1][0])[0] == ["cat", "dog", "dog"]


@pytest.mark.parametrize("end", ["30.jp", "30.jpg,sca", "30.jpg," + "\0" * 99 + "scab\n"])
def test_a_table_that_is_cut_off(tmp_path, end):
    table = "file,label\n" + "".join(f"{number}.jpg,scab\n" for number in range(30))
    assert len(read(write(tmp_path, files(31) | {"l.csv": table.rstrip()}))[2]) == 30
    with pytest.raises(UserError, match=r"line 32: .*(cut off|damaged)"):
        read(write(tmp_path, {"l.csv": table + end}))


def test_a_class_that_is_typed_in_two_ways(tmp_path):
    classes, warnings = classes_of(as_csv(tmp_path, ["cat", "cat\0", "cat.", "ｃａｔ"]))
    assert classes == ["cat", "cat", "cat.", "ｃａｔ"]
    assert "'cat.' and 'cat', 'ｃａｔ' and 'cat'" in warnings
