"""A table gives the same dataset however it was saved, or a message that names the cause."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layouts import image
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from loaderbench.study.datasets import resolve_source
from loaderkit.layouts.common.unicode import decode_text
from loaderkit.layouts.tabular.parsing import read_table
from standins import write_files

CLEAN = "image_id,label\n007.jpg,rust\nb.jpg,blé\nc d.jpg,scab\ne.jpg,rust\n"
RIGHT = [("images/007.jpg", "rust"), ("images/b.jpg", "blé"), ("images/c d.jpg", "scab"), ("images/e.jpg", "rust")]


def read(root, text, name="labels.csv", **keys):
    write_files(root, {file: image(0) for file, _ in RIGHT} | {name: text.encode() if isinstance(text, str) else text})
    index = resolve_source(survey(str(root), keys).entry).index
    return [(each.name, index.classes[each.target["label"]]) for each in index.images()], index


def per_line(pattern, heading=None):
    lines = [pattern.format(*line.split(","), n=number) for number, line in enumerate(CLEAN.splitlines())]
    return "\n".join([heading or lines[0], *lines[1:]])


SAVED = {
    "clean": CLEAN,
    **{f"separated by {each!r}": CLEAN.replace(",", each) for each in (";", "\t", "|", ", ", " ; ")},
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")},
    **{f"ends {each!r}": CLEAN.replace("\n", each) for each in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n", "\n \n")},
    "heading's case": CLEAN.replace("image_id,label", "Image ID,LABEL"),
    "names' case": CLEAN.replace("b.jpg", "B.JPG"),
    "labels' case": CLEAN.replace("e.jpg,rust", "e.jpg,Rust"),
    "empty rows first": "\n,\n" + CLEAN,
    "a title": "Leaves of 2024,\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": per_line('"{0}","{1}"'),
    "swapped": per_line("{1},{0}"),
    "with an index": per_line("{n},{0},{1}", ",image_id,label"),
    "with a caption": per_line('{0},"one; two,\nthree",{1}', "image_id,text,label"),
    "no heading": CLEAN.partition("\n")[2],
    "two joined": CLEAN.replace("c d", "image_id,label\nc d"),
    "a row twice": CLEAN + "b.jpg,blé\n",
    "no endings or zeros": CLEAN.replace(".jpg", "").replace("007", "7"),
    "from Windows": per_line("C:\\Users\\me\\images\\{0},{1}", "image_id,label"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "one column a class": "filename, blé, rust, scab\n007.jpg,0,1,0\nb.jpg,1,0,0\nc d.jpg,0,0,1\ne.jpg,0,1,0",
}


@pytest.mark.parametrize("how", SAVED)
def test_it_is_the_same_however_it_was_saved(tmp_path, how):
    rows, index = read(tmp_path, SAVED[how])
    assert (rows, index.classes) == (RIGHT, ["blé", "rust", "scab"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "line 3: this is not UTF-8"),
        (CLEAN + "b.jpg,scab\n", "line 6: b.jpg is 'scab' here, and 'blé' above"),
        (CLEAN + "f.jpg,rust,or scab\n", "line 6: it has more cells than the heading"),
        (CLEAN.replace("b.jpg", '"b.jpg'), "line 3: a quotation mark"),
        ("image_id,label\nx.jpg,rust\n", "such as 'x.jpg', are not under"),
        ("filename,class,xmin,ymin,xmax,ymax\nb.jpg,rust,1,1,5,5\n", "has boxes"),
        ("image_id,label,label\nb.jpg,rust,scab\n", "several columns called 'label'"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_columns_can_be_named_and_numbers_are_in_order(tmp_path):
    text = "photo,mask,grade,label\nb.jpg,e.jpg,10,x\ne.jpg,b.jpg,9,x\n007.jpg,007.jpg,,x\n"
    rows, index = read(tmp_path, text, image_column="Mask", label_column="GRADE")
    assert (rows, index.classes) == ([("images/e.jpg", "10"), ("images/b.jpg", "9")], ["9", "10"])
    assert index.tally == {"left out: no label": 1}
    with pytest.raises(UserError, match="no column 'grad'; it has 'mask', 'grade', 'label'"):
        read(tmp_path, text, image_column="photo", label_column="grad")


def test_a_column_of_splits_and_a_table_of_captions(tmp_path):
    text = "file,split,label\nb.jpg,train,y\ne.jpg,test,y\nc d.jpg,,z\n007.jpg,Train,x\n"
    rows, index = read(tmp_path / "a", text, split="test")
    assert (rows, index.classes, index.splits) == ([("images/e.jpg", "y")], ["x", "y"], ["none", "test", "train"])
    captions = '{"file_name": "images/b.jpg", "text": "a leaf"}\n\n'
    assert read(tmp_path / "b", captions, "metadata.jsonl")[0] == [("images/b.jpg", "unlabelled")]


CELL = st.text('ab1 ,;"\n|\té', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t"), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_any_cells_come_back(rows, separator, encoding):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("file", "label"), *rows])
    table = read_table(decode_text(text.getvalue().encode(encoding), "t.csv"), "t.csv")
    assert (table.columns, [tuple(cells) for _, cells in table.rows]) == (["file", "label"], rows)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_byte_that_is_not_utf8_is_blamed_on_its_own_line(mark):
    with pytest.raises(UserError, match=r"t\.csv, line 2: "):
        decode_text(mark + b"file,label\n\xe9.jpg,cat\n", "t.csv")
