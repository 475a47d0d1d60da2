"""Loaders whose work on images `advise` can race, and others. The arguments name the cases to run."""

import sys
import time
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import datasets, transforms

CASE_S = 2  # each case takes as long, as a loader with little of the script's time is never the bottleneck
FILES = sorted(Path("photos").glob("*/*.jpg"))
NORMALISE = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CROP = transforms.Compose([transforms.RandomResizedCrop(160), transforms.ColorJitter(0.4), transforms.ToTensor()])


class Files(Dataset):
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return len(FILES)

    def __getitem__(self, index):
        return self.load(FILES[index]), index


def read(file):
    return Image.open(file).convert("RGB")


def train(loader, step_s=0.0):
    weight = torch.ones(1, requires_grad=True)
    deadline = time.monotonic() + CASE_S
    while time.monotonic() < deadline:
        for number, (images, _) in enumerate(loader):
            (weight * images.flatten()[0]).backward()
            time.sleep(step_s)
            if number >= 5 and time.monotonic() > deadline:
                return


def small_preset():
    steps = [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip(), transforms.ToTensor(), NORMALISE]
    train(DataLoader(datasets.ImageFolder("photos", transforms.Compose(steps)), 8, shuffle=True, num_workers=1))


def hand_written():
    train(DataLoader(Files(lambda file: CROP(read(file))), 8, shuffle=True))


def not_waited_for():
    train(DataLoader(Subset(Files(lambda file: CROP(read(file))), range(6)), 1, shuffle=True), 0.4)


def slow_own_line():
    train(DataLoader(Subset(Files(lambda file: time.sleep(0.1) or CROP(read(file))), range(24)), 4, shuffle=True))


def with_masks():
    def load(file):
        read(FILES[FILES.index(file) - 1])
        return CROP(read(file))

    train(DataLoader(Files(load), 8, shuffle=True))


def two_views():
    def load(file):
        image = read(file)
        return torch.cat([CROP(image), CROP(image)])

    train(DataLoader(Files(load), 8, shuffle=True))


def with_lambda():
    transform = transforms.Compose([CROP, transforms.Lambda(lambda image: image * 2)])
    train(DataLoader(datasets.ImageFolder("photos", transform), 8, shuffle=True))


def in_memory():
    image = Image.new("RGB", (1200, 900))
    train(DataLoader(Files(lambda _: CROP(image)), 8, shuffle=True))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        globals()[name]()
