"""Batches for training and validation. `exporting` fills in the imports and the settings."""

import json
import os
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from loaderkit.dataset.manifest import Dataset, Source
from loaderkit.layouts import folder as reader
from loaderkit.media.image.presets import imagenet as preset
from loaderkit.training.loader import Loader
from loaderkit.training.recipe import Call, Recipe

DATA = Path("photos")
KIND, TASK, SPLIT, ENCODING = "folder", "classification", "", "jpeg"
READING: dict[str, Any] = {}  # how DATA is read, where that isn't clear: the keys of a study's dataset
LEVELS: dict[str, list[float]] = {}  # black and white, of images with more than 8 bits
SIZE, MEAN, STD = 224, [0.5] * 3, [0.5] * 3  # for a preset transform
BATCH_SIZE, WORKERS, TUNED = 64, 2, True
SHRINK = "none"  # "none" trains on the originals; "jpeg:256" or "raw:256" on a smaller copy; "tokens" for text
OPTIONS: dict[str, Any] = {}
VARIABLES: dict[str, str] = {}  # that the library reads at import
STORES = Path(__file__).resolve().with_name("stores")  # converted data, and the labels of classes not in CLASSES
STORAGE = "source"  # read DATA where it lies if the library can; "local" copies a bucket; or a URL to keep stores at
DEVICE = None  # or "cpu" or "cuda:1"; None is the script's current GPU, the one of LOCAL_RANK, or else the CPU


def library() -> ModuleType:
    os.environ.update(VARIABLES)
    from loaderkit.libraries import pytorch as module

    return module


def measured_transform(dataset: Dataset) -> Any:
    return preset.build(dataset)


CLASSES = json.loads((Path(__file__).with_name("loading") / "classes.json").read_bytes())
SETTINGS: dict[str, Any] = {"skip_unreadable": True, "encoding": ENCODING, "levels": LEVELS, "own": READING}
SOURCE = Source(KIND, TASK, SIZE, MEAN, STD, CLASSES, str(DATA), SPLIT, **SETTINGS)
RECIPE = Recipe(library, reader, SOURCE, measured_transform, TUNED, WORKERS, OPTIONS, STORES, DEVICE, STORAGE)


def make_loader(
    root: Path | str = DATA,
    train: bool = True,
    transform: Any = None,
    batch_size: int | None = None,
    split: str | None = None,
    seed: int = 0,
    classes: list[str] | None = None,
    shrink: str | None = None,
    max_unreadable: float | None = None,
) -> Loader:
    """None is as measured. Without `train`: the validation split in order, unaugmented, with training's labels.

    It stops if more than 1% of the samples can't be read, or more than the share `max_unreadable`.
    """
    call = Call(
        root=str(root),
        split=split,
        transform=transform,
        batch_size=batch_size or BATCH_SIZE,
        seed=seed,
        classes=classes,
        shrink=shrink or SHRINK,
        max_unreadable=max_unreadable,
    )
    return RECIPE.loader(call, train)


if __name__ == "__main__":
    loader, traits = make_loader(), SOURCE.traits
    for number in range(2):
        started = time.perf_counter()
        units = sum(batch.units for batch in loader.batches()) / traits.counted_in
        rate = units / (time.perf_counter() - started)
        print(f"epoch {number + 1}: {units:.0f} {traits.rate.removesuffix('/s')}, {rate:,.0f} a second")
