"""The transform for validation is the training transform without its randomness."""

from types import SimpleNamespace

import pytest
import torch
from PIL import ImageOps
from torchvision.transforms import v2

from loaderkit.dataset.manifest import Entry
from loaderkit.errors import UserError
from loaderkit.media.image.validation import without_augmentation

DATASET = SimpleNamespace(detection=False, entries=lambda: iter([Entry(0, "", False, "", 90, 70, {"label": 0})]))
CROP = v2.RandomResizedCrop(64)
FLIP = v2.RandomHorizontalFlip()
SCALE = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
NORMALISE = v2.Normalize([0.5] * 3, [0.2] * 3)

# Each training transform, and the steps that validation has before it scales and normalises.
DERIVED = {
    "usual": (
        v2.Compose([CROP, FLIP, v2.RandAugment(), v2.ColorJitter(0.4), SCALE, NORMALISE, v2.RandomErasing()]),
        "Resize(73) CenterCrop(64)",
    ),
    "padded crop": (v2.Compose([v2.RandomCrop(32, padding=4), FLIP, SCALE, NORMALISE]), "CenterCrop(32)"),
    "random scale": (
        v2.Compose([v2.RandomResize(80, 120), v2.RandomCrop(64), SCALE, NORMALISE]),
        "Resize(73) CenterCrop(64)",
    ),
    "turned": (
        v2.Compose([v2.RandomRotation(180, expand=True), v2.CenterCrop(64), SCALE, NORMALISE]),
        "CenterCrop(64)",
    ),
    "nested": (v2.Compose([v2.Resize((64, 64)), SCALE, torch.nn.Sequential(FLIP, NORMALISE)]), "Resize(64)"),
    "function": (lambda image: NORMALISE(SCALE(FLIP(CROP(image)))), "Resize(73) CenterCrop(64)"),
}


def standardise(image):
    pixels = SCALE(CROP(image))
    return pixels - pixels.mean((1, 2), keepdim=True)


UNCLEAR = {
    "normalises in a random step": v2.Compose([CROP, SCALE, lambda image: NORMALISE(FLIP(image))]),
    "stretches the contrast": lambda image: SCALE(ImageOps.autocontrast(CROP(image))),
    "standardises": standardise,
}


def describe(step):
    name = type(step).__name__
    return f"{name}({step.size[0]})" if hasattr(step, "size") else name


@pytest.mark.parametrize("name", DERIVED)
def test_only_the_randomness_is_dropped(name):
    training, first_steps = DERIVED[name]
    torch.manual_seed(0)
    steps = without_augmentation(training, DATASET).transforms
    assert " ".join(map(describe, steps)) == f"{first_steps} ToImage ToDtype Normalize"


@pytest.mark.parametrize("name", UNCLEAR)
def test_the_user_is_asked_where_a_guess_would_change_the_values(name):
    torch.manual_seed(0)
    with pytest.raises(UserError):
        without_augmentation(UNCLEAR[name], DATASET)
