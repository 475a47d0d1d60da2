"""Prints, as JSON, what becomes of each of these training transforms for validation."""

import json
import sys
import types

import torch
from PIL import ImageOps
from torchvision.transforms import v2

from loaderkit.dataset.manifest import Entry, UserError
from loaderkit.media.image.validation import without_augmentation

CROP, FLIP, NORMALISE = v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), v2.Normalize([0.5] * 3, [0.2] * 3)
SCALE = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
TRANSFORMS = {
    "usual": v2.Compose([CROP, FLIP, v2.RandAugment(), v2.ColorJitter(0.4), SCALE, NORMALISE, v2.RandomErasing()]),
    "padded crop": v2.Compose([v2.RandomCrop(32, padding=4), FLIP, SCALE, NORMALISE]),
    "random scale": v2.Compose([v2.RandomResize(80, 120), v2.RandomCrop(64), SCALE, NORMALISE]),
    "turned": v2.Compose([v2.RandomRotation(180, expand=True), v2.CenterCrop(64), SCALE, NORMALISE]),
    "nested": v2.Compose([v2.Resize((64, 64)), SCALE, torch.nn.Sequential(FLIP, NORMALISE)]),
    "normalises in a random step": v2.Compose([CROP, SCALE, lambda image: NORMALISE(FLIP(image))]),
    "function": lambda image: NORMALISE(SCALE(FLIP(CROP(image)))),
    "stretches the contrast": lambda image: SCALE(ImageOps.autocontrast(CROP(image))),
    "standardises": lambda image: (pixels := SCALE(CROP(image))) - pixels.mean((1, 2), keepdim=True),
}


def steps_of(transform):
    dataset = types.SimpleNamespace(
        detection=False, entries=lambda: iter([Entry(0, "", False, "", 90, 70, {"label": 0})])
    )
    try:
        steps = without_augmentation(transform, dataset).transforms
    except UserError:
        return "asks"
    return " ".join(type(step).__name__ + (f"({step.size[0]})" if hasattr(step, "size") else "") for step in steps)


def pipelines():
    import albumentations as A

    finish = [A.HorizontalFlip(), A.Normalize()]
    return {
        "usual": A.Compose([A.RandomResizedCrop((64, 64)), A.ColorJitter(p=1), *finish]),
        "fixed scale": A.Compose([A.SmallestMaxSize(80), A.RandomCrop(64, 64), *finish]),
        "random scale": A.Compose([A.SmallestMaxSize([80, 100, 120]), A.CenterCrop(64, 64), *finish]),
        "tiles": A.Compose([A.D4(), A.RandomScale(0.1, p=1), A.RandomCrop(48, 48), *finish]),
        "always shrinks": A.Compose([A.RandomScale((-0.6, -0.4), p=1), A.RandomCrop(16, 16), *finish]),
    }


torch.manual_seed(0)
print(json.dumps({name: steps_of(each) for name, each in (pipelines() if sys.argv[1:] else TRANSFORMS).items()}))
