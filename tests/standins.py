"""Small generated datasets in the real archives' and folders' layouts."""

import hashlib
import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
from PIL import Image

from loaderbench.locations import STUDIES
from loaderbench.study.downloads import COCO_CLASSES
from loaderbench.study.yaml_files import read_yaml
from loaderkit.layouts import imagenette


def picture(seed, width=48, height=40):
    """Smooth and colourful like a photo, and unlike its mirror image."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def photo_folder(root, classes=("cats", "dogs", "red pandas"), count=67):
    sizes = [(48, 40), (90, 61), (33, 70), (24, 24)]
    files = {
        f"{classes[index * len(classes) // count]}/{index:03d}.jpg": encoded(picture(index, *sizes[index % 4]))
        for index in range(count)
    }
    return write_files(root, files)


def _tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def _zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def cifar10_archive(path, per_batch=10):
    """Image i is picture(i), with label i mod 10."""
    files = {}
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        indices = range(number * per_batch, (number + 1) * per_batch)
        planes = np.stack([np.asarray(picture(i, 32, 32)).transpose(2, 0, 1).reshape(-1) for i in indices])
        batch = {b"data": planes, b"labels": [index % 10 for index in indices]}
        files[f"cifar-10-batches-py/{name}"] = pickle.dumps(batch, protocol=2)
    return _tar(path, dict(reversed(files.items())))  # the real archive's batches are out of order too


def imagenette_archive(path):
    """Three training images a class, the first of all in greyscale, and one for validation."""
    files = {"imagenette2-320/noisy_imagenette.csv": b"path,label\n"}
    for label, name in enumerate(imagenette.ABOUT["defaults"]["classes"]):
        for index, split in enumerate(("train", "train", "train", "val")):
            image = picture(4 * label + index).convert("RGB" if label or index else "L")
            files[f"imagenette2-320/{split}/{name}/{name}_{index}.JPEG"] = encoded(image)
    return _tar(path, files)


def coco_files(split="val2017", count=23):
    """Image i has i mod 4 boxes. Image 1 also has a crowd box, one of no width and one past its edge."""
    generator = np.random.default_rng(0)
    categories = [{"id": 2 * label + 1, "name": name} for label, name in enumerate(COCO_CLASSES)]
    used = [2 * COCO_CLASSES.index(name) + 1 for name in ("person", "cat", "pizza", "couch", "dog")]
    files, images, annotations = {}, [], []
    for index in range(count):
        width, height, image_id = 100 + 7 * (index % 9), 140 - 5 * (index % 11), 1000 + 3 * index
        images.append({"id": image_id, "file_name": f"{image_id:012d}.jpg", "width": width, "height": height})
        files[f"{split}/{image_id:012d}.jpg"] = encoded(picture(index, width, height))
        for number in range(index % 4):
            box = [*generator.uniform(5, 45, 2).round(2), *generator.uniform(4, 35, 2).round(2)]
            category = used[(index + number) % len(used)]
            annotations.append({"image_id": image_id, "category_id": category, "bbox": box, "iscrowd": 0})
    for box, crowd in (([1, 1, 50, 50], 1), ([10, 10, 0, 20], 0), ([100, -5, 30, 25], 0)):
        annotations.append({"image_id": 1003, "category_id": 1, "bbox": box, "iscrowd": crowd, "segmentation": []})
    document = {"images": images, "annotations": annotations, "categories": categories}
    return files, {f"annotations/instances_{split}.json": json.dumps(document).encode()}


def coco_folder(root):
    images, annotations = coco_files()
    return write_files(root, images | annotations)


def coco_archives(folder, split, count=23):
    images, annotations = coco_files(split, count)
    return _zip(folder / f"{split}.zip", images), _zip(folder / "annotations.zip", annotations)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def paper_on_standins(folder, **only):
    """The `paper` study with small local archives for its downloads, and short runs."""
    cifar10 = cifar10_archive(folder / "cifar10.tar.gz", per_batch=64)
    images, annotations = coco_archives(folder, "train2017")
    coco = {"url": str(images), "checksum": md5(images)}
    coco |= {"annotations_url": str(annotations), "annotations_checksum": md5(annotations)}
    datasets = {
        "random": {"kind": "random", "samples": 200, "size": 32},
        "cifar10": {"kind": "cifar10", "url": str(cifar10), "checksum": md5(cifar10)},
        "coco": {"kind": "coco", **coco},
    }
    short = {"repeats": 1, "seconds": 1, "warm_up_seconds": 0, "fasterrcnn_size": 64, "ceilings": False}
    grids = read_yaml(STUDIES / "paper.yaml")["experiments"]
    brief = {name: grid | {"batches": 3} for name, grid in grids.items() if grid.get("consumer") == "fasterrcnn"}
    return {"extends": "paper", "datasets": datasets, "experiments": brief, "only": only, **short}


def odd_photo_folder(root):
    """A photo folder with each kind of file that a loader could read otherwise than the race did."""
    photo_folder(root, count=60)
    image, exif = picture(100), Image.Exif()
    exif[274] = 6
    clear, whole = image.convert("RGBA"), encoded(picture(101, 200, 200))
    clear.putalpha(picture(102).convert("L"))
    odd = {
        "cats/turned.jpg": encoded(image, exif=exif),
        "cats/clear.png": encoded(clear, "PNG"),
        "cats/cut.jpg": whole[:1500],
        "dogs/moving.gif": encoded(image, "GIF"),
        "dogs/cmyk.jpg": encoded(image.convert("CMYK")),
        "dogs/stray bytes.jpg": whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "bats/16 bits.tif": encoded(Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257), "TIFF"),
        ".thumbnails/0.jpg": b"",
    }
    write_files(root, odd)
    (root / "cats" / "more").symlink_to(write_files(root.with_name("elsewhere"), {"linked.jpg": whole}))
    return root


def odd_coco_folder(root):
    """With a box whose numbers are text, and a box of no image."""
    images, annotations = coco_files(count=43)
    [(name, document)] = ((name, json.loads(text)) for name, text in annotations.items())
    document["annotations"][0]["bbox"] = [str(value) for value in document["annotations"][0]["bbox"]]
    document["annotations"].append({"image_id": 5, "category_id": 1, "bbox": [1, 1, 9, 9]})
    return write_files(root, images | {name: json.dumps(document).encode()})
