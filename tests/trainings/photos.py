"""A small model and a folder of photos, for each kind of script: SCRIPT FOLDER EPOCHS"""

import sys

import torch
from torchvision import datasets, transforms

FOLDER, EPOCHS = sys.argv[1], int(sys.argv[2])


def photos(train):
    crop = (
        [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip()] if train else [transforms.CenterCrop(64)]
    )
    found = datasets.ImageFolder(FOLDER, transforms.Compose([*crop, transforms.ToTensor()]))
    return torch.utils.data.Subset(found, [index for index in range(len(found)) if bool(index % 5) == train])


def network():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU(), torch.nn.Dropout(), torch.nn.AdaptiveAvgPool2d(1)
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8, 5))
