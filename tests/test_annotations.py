"""Boxes arrive right, or are named: loose annotations, and images with a rotation tag."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import layouts
from loaderbench.errors import UserError
from scanning import scan
from standins import encoded, write_files

UNDO = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE"}
UNDO[8] = "ROTATE_270"


def coco(root, change, **keys):
    document = layouts.coco_document([1, 2, 4])
    change(document)
    files = {f"train/{index}.jpg": layouts.image(index) for index in (1, 2, 4)}
    write_files(root, files | {"annotations/instances_train.json": json.dumps(document).encode("utf-8-sig")})
    dataset, result = scan(root, kind="coco", **keys)
    return [list(zip(each.target["labels"], each.target["boxes"], strict=True)) for each in dataset.entries()], result


def changing(section, key, change, count=None):
    return lambda document: [each.update({key: change(each.get(key))}) for each in document[section][:count]]


@pytest.mark.parametrize(
    "change",
    [
        changing("annotations", "image_id", str),
        changing("images", "id", float),
        changing("annotations", "category_id", str),
        changing("images", "width", str),
        changing("images", "height", lambda _: None),
        changing("annotations", "bbox", lambda box: list(map(str, box))),
        changing("annotations", "bbox", str),
        changing("annotations", "iscrowd", lambda _: "0"),
        changing("annotations", "id", lambda _: 0),
        changing("images", "file_name", lambda name: f"/home/me/train/{name}"),
        lambda document: document["images"].reverse(),
    ],
)
def test_loose_annotations_give_the_same_boxes(tmp_path, change):
    assert coco(tmp_path / "data", change)[0] == [layouts.boxes_of(index) for index in (1, 2, 4)]


@pytest.mark.parametrize(
    ("key", "value", "why"),
    [
        *(("bbox", box, "not four numbers") for box in ([], None, [float("nan"), 1, 5, 5], [1, 1, "inf", 5], [1] * 5)),
        ("bbox", [9, 9, -5, 5], "no area"),
        ("image_id", 99, "of no image"),
        ("iscrowd", True, "crowd"),
    ],
)
def test_a_box_that_is_none_is_dropped_and_counted(tmp_path, key, value, why):
    boxes, result = coco(tmp_path / "data", changing("annotations", key, lambda _: value, 1))
    assert (boxes, result.tally[f"boxes dropped: {why}"]) == ([[], layouts.boxes_of(2), layouts.boxes_of(4)], 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changing("images", "id", lambda _: "2", 1), "image id 2 is repeated, for '1.jpg' and '2.jpg'"),
        (changing("categories", "id", lambda _: 1), "category id 1 is repeated"),
        (changing("annotations", "category_id", lambda _: 7, 1), "annotation 11 has the unlisted category 7"),
        (changing("annotations", "image_id", lambda value: f"{value}.jpg"), "4 boxes dropped: of no image"),
        (changing("annotations", "bbox", lambda box: [value / 48 for value in box]), "fractions"),
        (changing("images", "width", lambda _: 96, 1), r"1\.jpg \(it is \(48, 40\) pixels, annotated as \(96, 40\)"),
        (lambda document: document["annotations"][0].pop("category_id"), "lacks 'category_id'"),
    ],
)
def test_what_would_give_wrong_boxes_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        coco(tmp_path / "data", change)


def test_boxes_in_another_format_are_remarked_on(tmp_path):
    corners = changing("annotations", "bbox", lambda _: [20, 20, 40, 35])
    assert "4 of 4 boxes reach well past their image" in coco(tmp_path / "data", corners)[1].headline


def turned(root, tags, drawn_on, kind="JPEG", **keys):
    """Whether each image's box lies on its red rectangle, and the warnings."""
    marked = Image.new("RGB", (48, 40), "grey")
    marked.paste("red", (4, 8, 20, 16))
    document, files = layouts.coco_document(range(len(tags))), {}
    document["annotations"] = [{"image_id": i, "category_id": 1, "bbox": [4, 8, 16, 8]} for i in range(len(tags))]
    for index, tag in enumerate(tags):
        (exif := Image.Exif())[274] = tag
        stored = marked.transpose(Image.Transpose[UNDO[tag]]) if drawn_on == "upright" else marked
        files[f"{index}.jpg"] = encoded(stored, kind, exif=exif)
    dataset, result = scan(write_files(root, files | {"a.json": json.dumps(document).encode()}), kind="coco", **keys)
    insides = (Image.open(io.BytesIO(data)).crop(entry.target["boxes"][0]) for entry, data in dataset.samples())
    return [np.asarray(inside)[..., 0].mean() > 215 for inside in insides], " ".join(result.warnings)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
@pytest.mark.parametrize("tag", UNDO)
def test_boxes_that_were_drawn_on_the_upright_picture(tmp_path, tag, kind):
    on_red, warning = turned(tmp_path / "data", [tag], "upright", kind)
    assert (on_red, "nothing shows which way up" in warning) == ([True], tag < 5)


def test_boxes_that_were_drawn_on_the_stored_pixels(tmp_path):
    on_red, warning = turned(tmp_path / "shown", [3, 6], "stored")  # the second one's size tells for both
    assert (on_red, "the EXIF tag of 0.jpg, 1.jpg is ignored" in warning) == ([True, True], True)
    assert turned(tmp_path / "told", [3, 6, 8], "stored", "TIFF", exif="ignore")[0] == [True] * 3


def yolo(root, rows, settings="train: images\nnames: [no, 1e3]"):
    files = {
        "images/1.jpg": layouts.image(1),
        "labels/1.txt": rows.encode("utf-8-sig"),
        "images/2.jpg": layouts.image(2),
    }
    return scan(write_files(root, files | {"data.yaml": settings.encode()}), kind="yolo")


def test_yolo_outlines_confidences_and_names_that_yaml_would_change(tmp_path):
    rows = "1 .5 .5 .5 .5\r\n\r\n0.0\t0.5 0.5 1 1 0.93\n1 0.25 0.25 0.75 0.5 0.5 1\n0 nan .5 .1 .1"
    dataset, result = yolo(tmp_path / "data", rows)
    assert dataset.classes == ["no", "1e3"]
    assert [each.target for each in dataset.entries()] == [
        {"labels": [1, 0, 1], "boxes": [[12, 10, 36, 30], [0, 0, 48, 40], [12, 10, 36, 40]]},
        {"labels": [], "boxes": []},
    ]
    assert (result.tally["boxes dropped: not four numbers"], result.tally["kept: images with no label file"]) == (1, 1)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ("2 .5 .5 .5 .5", "train: images\nnc: 2", r"1\.txt, line 1: there is no class 2"),
        ("0 24 20 10 10", "train: images\nnc: 2", "24 is not a fraction"),
        ("0 0,5 0,5 0,1 0,1", "train: images\nnc: 2", "expected a class and four numbers"),
        ("", "train: images\nnc: 2\nnames: [a]", "`nc` is 2, and `names` has 1"),
        ("", "train: images\nnames: {1: a}", "numbered from 0"),
        ("", "train: photos/train\nval: images\nnc: 1", r"`train` \(photos/train\)"),
    ],
)
def test_bad_yolo_labels_are_named(tmp_path, rows, settings, message):
    with pytest.raises(UserError, match=message):
        yolo(tmp_path / "data", rows, settings)


@pytest.mark.parametrize("keypoints", [".7 .7 .72 .75", ".7 .7 2 0 0 0"])
def test_yolo_keypoints_are_not_taken_for_an_outline(tmp_path, keypoints):
    files = {"images/1.jpg": layouts.image(1), "labels/1.txt": f"0 .75 .75 .25 .25 {keypoints}".encode()}
    with pytest.raises(UserError, match="kpt_shape"):
        scan(write_files(tmp_path / "pose" / "data", files), kind="yolo")
    files["labels/1.txt"] = b"0 .5 .5 .75 .5 .75 .75 .5 .75"
    dataset, _ = scan(write_files(tmp_path / "outline" / "data", files), kind="yolo")
    assert next(iter(dataset.entries())).target["boxes"] == [[24, 20, 36, 30]]
