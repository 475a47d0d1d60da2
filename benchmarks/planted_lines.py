"""python planted_lines.py PHOTO WORKERS. Ten Datasets that each decode a photo, and have one slow line of another kind.

A comment marks each planted line with its kind. The data that those lines read is generated. It prints the share
of each Dataset's time that is not the photo's, by its own stopwatch.
"""

import copy
import io
import json
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

SECONDS_EACH = 3
NAMES = [f"record-{number}" for number in range(900_000)]
FRAME = pd.DataFrame({"name": pd.Series(NAMES[:200_000], dtype=object), "label": range(200_000)})
TABLE = pa.table({"name": NAMES[:120_000]})
MATRIX = np.ones((200, 200), np.int64)
SETTINGS = {number: {"box": [1, 2, 3, 4]} for number in range(2000)}


def write_files() -> None:
    Path("many").mkdir(exist_ok=True)
    for number in range(10_000):
        Path(f"many/{number}.txt").touch()
    Path("annotations.json").write_text(json.dumps([{"id": number, "box": [1.5] * 4} for number in range(4000)]))
    with h5py.File("rows.h5", "w") as file:
        file.create_dataset("rows", data=np.random.rand(1000, 256), chunks=(500, 256), compression="gzip")
    with tarfile.open("all.tar", "w") as archive:
        for number in range(300):
            archive.addfile(tarfile.TarInfo(f"{number}.txt"), io.BytesIO())


def image() -> torch.Tensor:
    photo = Image.open(sys.argv[1]).convert("RGB")
    small = photo.resize((64, 64))
    return torch.from_numpy(np.array(small)).float() / 255


class Planted(Dataset):
    def __len__(self) -> int:
        return 100_000


class Search(Planted):
    def __getitem__(self, index: int) -> Any:
        is_known = f"record-{700_000 + index}" in NAMES  # planted: a linear search, by an operator
        noise = torch.randn(3)
        return image() + noise, is_known


class Glob(Planted):
    def __getitem__(self, index: int) -> Any:
        matches = list(Path("many").glob(f"{index}.*"))  # planted: a glob for each sample
        return image(), len(matches)


class Filter(Planted):
    def __getitem__(self, index: int) -> Any:
        rows = FRAME[FRAME["name"] == NAMES[index]]  # planted: a pandas filter
        return image(), len(rows)


class Chunks(Planted):
    def __getitem__(self, index: int) -> Any:
        with h5py.File("rows.h5") as file:
            row = file["rows"][index % 1000]  # planted: HDF5 chunks that don't fit shuffled reads
        return image(), row


class Column(Planted):
    def __getitem__(self, index: int) -> Any:
        names = [name.upper() for name in TABLE["name"].to_pylist()]  # planted: an Arrow column read whole
        return image(), names[index % len(names)]


class Annotations(Planted):
    def __getitem__(self, index: int) -> Any:
        text = Path("annotations.json").read_text()
        annotations = json.loads(text)  # planted: a JSON file parsed for each sample
        return image(), annotations[index % 4000]["id"]


class Archive(Planted):
    def __getitem__(self, index: int) -> Any:
        with tarfile.open("all.tar") as archive:
            member = archive.getmember(f"{index % 150}.txt")  # planted: an archive opened anew and scanned
        return image(), member.size


class Storage(Planted):
    def __getitem__(self, index: int) -> Any:
        pixels = image()
        time.sleep(0.005)  # planted: slow storage, emulated
        return pixels, index


class Product(Planted):
    def __getitem__(self, index: int) -> Any:
        product = MATRIX @ MATRIX  # planted: a product of integer matrices, by an operator
        return image(), int(product[0, 0])


class Copy(Planted):
    def __getitem__(self, index: int) -> Any:
        settings = copy.deepcopy(SETTINGS)  # planted: a deep copy, in pure Python
        return image(), len(settings)


def true_share(dataset: Any) -> float:
    whole_s = 0.0
    photo_s = 0.0
    for index in range(0, len(dataset), 5000):
        began = time.perf_counter()
        dataset[index]
        middle = time.perf_counter()
        image()
        whole_s += middle - began
        photo_s += time.perf_counter() - middle
    return 1 - photo_s / whole_s


def main() -> None:
    write_files()
    image()  # Pillow loads its plugins
    weight = torch.ones(1, requires_grad=True)
    for kind in Planted.__subclasses__():
        print(kind.__name__, true_share(kind()), flush=True)
        until = time.monotonic() + SECONDS_EACH
        for _ in DataLoader(kind(), batch_size=8, shuffle=True, num_workers=int(sys.argv[2])):
            weight.sum().backward()
            if time.monotonic() > until:
                break


if __name__ == "__main__":
    main()
