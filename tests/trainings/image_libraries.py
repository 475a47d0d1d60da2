"""Loaders with the transforms or the shards of other libraries. Each function with a `_` in its name is one case.

With arguments such as `timm_randaugment=file.py`, it says whether that file's transform gives the case's pixels.
"""

import os
import random
import runpy
import sys
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations
import numpy as np
import timm.data
import torch
import webdataset
from albumentations.pytorch import ToTensorV2
from image_work import FILES, NORMALISE, read, train
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

TIMM = {"input_size": (3, 96, 96), "is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1"}
PIPELINE = [
    albumentations.RandomResizedCrop((160, 160), scale=(0.3, 1)),
    albumentations.HorizontalFlip(),
    albumentations.OneOf([albumentations.GaussianBlur(), albumentations.ColorJitter(), albumentations.Affine(0.9)]),
    albumentations.CoarseDropout(p=0.3),
    albumentations.Normalize(),
    ToTensorV2(),
]
TRANSFORMS = {
    "timm_randaugment": timm.data.create_transform(**TIMM, interpolation="random", re_prob=0.25, re_mode="pixel"),
    "timm_prefetcher": timm.data.create_transform(**TIMM, interpolation="bicubic", use_prefetcher=True),
    "with_albumentations": albumentations.Compose(PIPELINE, seed=1),
}


def timm_randaugment():
    train(DataLoader(timm.data.ImageDataset("photos", transform=TRANSFORMS["timm_randaugment"]), 8, shuffle=True))


def timm_prefetcher():
    dataset = timm.data.ImageDataset("photos", transform=TRANSFORMS["timm_prefetcher"])
    train(DataLoader(dataset, 8, shuffle=True, num_workers=1, collate_fn=timm.data.loader.fast_collate))


def with_albumentations():
    dataset = datasets.ImageFolder("photos", lambda image: apply(TRANSFORMS["with_albumentations"], image))
    train(DataLoader(dataset, 8, shuffle=True))


def from_shards():
    Path("shards").mkdir(exist_ok=True)
    with webdataset.ShardWriter("shards/train-%03d.tar", maxcount=len(FILES) // 3, verbose=0) as writer:
        for number, file in enumerate(FILES):
            writer.write({"__key__": str(number), "jpg": file.read_bytes(), "cls": number % 3})
    steps = [transforms.RandomResizedCrop(96), transforms.RandomHorizontalFlip(), transforms.ToTensor(), NORMALISE]
    samples = webdataset.WebDataset("shards/train-{000..002}.tar", shardshuffle=3).shuffle(20).decode("pil")
    train(DataLoader(samples.to_tuple("jpg", "cls").map_tuple(transforms.Compose(steps), int), 8))


def apply(transform, image):
    if isinstance(transform, albumentations.Compose):
        return transform(image=np.array(image))["image"]
    return transform(image)


def outputs(transform):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if isinstance(transform, albumentations.Compose):
        transform.set_random_seed(0)
    return torch.stack([apply(transform, read(file)) for file in FILES[:40]])


if __name__ == "__main__":
    torch.set_num_threads(1)
    for argument in sys.argv[1:]:
        name, file = argument.split("=")
        print("same" if torch.equal(outputs(runpy.run_path(file)["transform"]), outputs(TRANSFORMS[name])) else "other")
    if not sys.argv[1:]:
        for case in (timm_randaugment, timm_prefetcher, with_albumentations, from_shards):
            case()
