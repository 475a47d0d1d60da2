"""Prints, as JSON, what becomes of some Albumentations pipelines for validation. It needs an env with that library."""

import json
from types import SimpleNamespace

import albumentations as A
import torch

from loaderkit.dataset.manifest import Entry
from loaderkit.errors import UserError
from loaderkit.media.image.validation import without_augmentation

FINISH = [A.HorizontalFlip(), A.Normalize()]
PIPELINES = {
    "usual": A.Compose([A.RandomResizedCrop((64, 64)), A.ColorJitter(p=1), *FINISH]),
    "fixed scale": A.Compose([A.SmallestMaxSize(80), A.RandomCrop(64, 64), *FINISH]),
    "random scale": A.Compose([A.SmallestMaxSize([80, 100, 120]), A.CenterCrop(64, 64), *FINISH]),
    "tiles": A.Compose([A.D4(), A.RandomScale(0.1, p=1), A.RandomCrop(48, 48), *FINISH]),
    "always shrinks": A.Compose([A.RandomScale((-0.6, -0.4), p=1), A.RandomCrop(16, 16), *FINISH]),
}
DATASET = SimpleNamespace(detection=False, entries=lambda: iter([Entry(0, "", False, "", 90, 70, {"label": 0})]))


def steps_for_validation(pipeline):
    try:
        steps = without_augmentation(pipeline, DATASET).transforms
    except UserError:
        return "asks"
    return " ".join(type(step).__name__ for step in steps)


torch.manual_seed(0)
print(json.dumps({name: steps_for_validation(pipeline) for name, pipeline in PIPELINES.items()}))
