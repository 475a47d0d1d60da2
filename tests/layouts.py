"""One small set of images, in each layout that people have. Image i is picture(i), so its pixels tell its label."""

import io
import json
import tarfile

import numpy as np
import pyarrow
from PIL import Image
from pyarrow import parquet

from standins import encoded, picture, write_files

CLASSES = ["cat", "dog", "red panda"]
TRAIN, VAL = range(48), range(48, 54)
SPLITS = {"train": TRAIN, "val": VAL}


def label_of(index):
    """Validation has no cat."""
    return index % 3 if index in TRAIN else 1 + index % 2


def image(index):
    """One is greyscale, and so has to be converted."""
    return encoded(picture(index).convert("L" if index == 7 else "RGB"), quality=95)


def boxes_of(index):
    """Labels with left, top, right and bottom. Some images have none."""
    return [((index + more) % 3, [4 + more, 8, 28, 24 + 4 * more]) for more in range(index % 3)]


def index_of(data):
    grey = [np.asarray(picture(index).convert("L"), float) for index in range(VAL.stop)]
    return int(np.abs(grey - np.asarray(Image.open(io.BytesIO(data)).convert("L"))).mean((1, 2)).argmin())


def _text(lines):
    return "\n".join([*lines, ""]).encode()


def folder(root):
    names = {f"pets/{split}/{CLASSES[label_of(i)]}/{i}.jpg": i for split, own in SPLITS.items() for i in own}
    return write_files(root, {name: image(i) for name, i in names.items()})


def unlabelled(root):
    return write_files(root, {f"{split}/{i}.jpg": image(i) for split, own in SPLITS.items() for i in own})


def kaggle(root):
    files = {"sample_submission.csv": b"image_id,label\n0,cat\n", "test_images/000.jpg": image(50)}
    for split, own in SPLITS.items():
        files[f"{split}.csv"] = _text(["image_id,label", *(f"{i:03d},{CLASSES[label_of(i)]}" for i in own)])
        files |= {f"train_images/{i:03d}.jpg": image(i) for i in own}
    return write_files(root, files)


def hugging_face(root):
    files = {}
    for split, own in SPLITS.items():
        rows = ({"file_name": f"{i}.jpg", "text": "a pet", "label": CLASSES[label_of(i)]} for i in own)
        files |= {f"{split}/metadata.jsonl": _text(map(json.dumps, rows))} | {f"{split}/{i}.jpg": image(i) for i in own}
    return write_files(root, files)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _uneven_parts(split):
    own = SPLITS[split]
    return enumerate([own[:20], own[20:25], own[25:]] if split == "train" else [own])


def shards(root):
    def members(own):
        for i in own:
            meta = json.dumps({"label": CLASSES[label_of(i)], "source": "made up"}).encode()
            yield from [(f"s{i}.jpg", image(i)), (f"._s{i}.json", b"left by a Mac"), (f"s{i}.json", meta)]

    packs = {f"{split}-{number:03d}.tar": own for split in SPLITS for number, own in _uneven_parts(split)}
    return write_files(root, {name: tar(members(own)) for name, own in packs.items()})


def parquet_bytes(columns, features=None):
    table = pyarrow.table(columns)
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, buffer := io.BytesIO(), row_group_size=8)
    return buffer.getvalue()


def parquet_files(root):
    features, files = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}, {}
    for split in SPLITS:
        parts = list(_uneven_parts(split))
        for number, own in parts:
            columns = {"image": [{"bytes": image(i), "path": f"{i}.jpg"} for i in own], "label": [*map(label_of, own)]}
            files[f"data/{split}-{number:05d}-of-{len(parts):05d}.parquet"] = parquet_bytes(columns, features)
    return write_files(root, files | {"README.md": b"# Pets"})


def coco_document(indices, name="{}.jpg"):
    annotations = [
        {"id": 10 * i + label, "image_id": i, "category_id": label + 1, "bbox": [x, y, right - x, bottom - y]}
        for i in indices
        for label, (x, y, right, bottom) in boxes_of(i)
    ]
    return {
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)],
        "images": [{"id": i, "file_name": name.format(i), "width": 48, "height": 40} for i in indices],
        "annotations": annotations,
    }


def _coco(annotations, images, name="{}.jpg", splits=SPLITS):
    def write(root):
        for split, own in splits.items():
            document = json.dumps(coco_document(own, name)).encode()
            write_files(root, {annotations.format(split): document})
            write_files(root, {f"{images.format(split)}/{i}.jpg": image(i) for i in own})
        return root

    return write


roboflow = _coco("{}/_annotations.coco.json", "{}")
cvat = _coco("annotations/instances_{}.json", "images/{}")
fiftyone = _coco("{}/labels.json", "{}/data")
label_studio = _coco("result.json", "images", "images\\3\\{}.jpg", {"": TRAIN})


def _yolo(images, settings):
    def write(root):
        for split, own in SPLITS.items():
            for i in own:
                rows = (
                    f"{label} {(x + right) / 96} {(y + bottom) / 80} {(right - x) / 48} {(bottom - y) / 40}"
                    for label, (x, y, right, bottom) in boxes_of(i)
                )
                files = {f"{images.format(split)}/{i}.jpg": image(i)}
                files[f"{images.format(split).replace('images', 'labels')}/{i}.txt"] = _text(rows)
                write_files(root, files)
        return write_files(root, settings)

    return write


ultralytics = _yolo(
    "images/{}",
    {"data.yaml": b"path: /else\ntrain: images/train\nval: images/val\nnames: {0: cat, 1: dog, 2: red panda}"},
)
roboflow_yolo = _yolo(
    "{}/images", {"data.yaml": b"train: ../train/images\nval: ../val/images\nnc: 3\nnames: [cat, dog, red panda]"}
)
label_studio_yolo = _yolo("images/{}", {"classes.txt": _text(CLASSES)})

KINDS = {
    folder: "folder",
    unlabelled: "folder",
    **dict.fromkeys((kaggle, hugging_face), "table"),
    shards: "shards",
    parquet_files: "parquet",
    **dict.fromkeys((roboflow, cvat, fiftyone, label_studio), "coco"),
    **dict.fromkeys((ultralytics, roboflow_yolo, label_studio_yolo), "yolo"),
}
BY_NAME = {name: value for name, value in globals().items() if callable(value) and value in KINDS}
