"""Transforms as users write them."""

import random

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

FINISH = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.25, 0.3])]
CROP = [v2.RandomResizedCrop(40), v2.RandomHorizontalFlip()]

jitter = v2.Compose([*CROP, v2.ColorJitter(0.6, 0.6, 0.6), *FINISH, v2.RandomErasing()])
hue = v2.Compose([*CROP, v2.ColorJitter(0.4, 0.4, 0.4, 0.2), *FINISH, v2.RandomErasing(value="random")])
mild = v2.Compose([v2.RandomResizedCrop(40, (0.9, 1), (1, 1)), v2.RandomHorizontalFlip(), *FINISH])  # it seldom fits
oblong = v1.Compose([v1.Resize((24, 36)), v1.Grayscale(), v1.RandomVerticalFlip(), v1.ToTensor()])
boxes = v2.Compose(
    [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.Resize((32, 32)), v2.RandomHorizontalFlip(), *FINISH]
)
OWN_GENERATOR = random.SystemRandom()


def function(image):
    pixels = np.asarray(image.rotate(random.uniform(-30, 30)).resize((20, 20)), np.float32)
    return torch.from_numpy(pixels * np.float32(np.random.uniform(0.5, 1))).permute(2, 0, 1) / 255


def unseedable(image):
    return v1.ToTensor()(image.resize((20, 20))) * OWN_GENERATOR.uniform(0.5, 1)
