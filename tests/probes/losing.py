"""Transforms through which what shrinking loses is measured."""

import numpy as np
from torchvision import transforms

cropped = transforms.Compose([transforms.RandomResizedCrop(32, (0.25, 0.25), (1, 1)), transforms.ToTensor()])
own_scale = transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()])


def function(image):
    return 10 * cropped(image) - 3


def unseedable(image):
    return cropped(image) + np.random.default_rng().random()
