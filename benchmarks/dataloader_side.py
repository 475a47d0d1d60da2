"""One side of dataloader.py: a training script with one loader, which reads epochs when it is told to.

Its argument is the case as JSON. It prints the seconds to its first batch, and then each turn's samples per second.
"""

import gc
import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as T

STD = 0.225
FINISH = [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [STD] * 3)]
CROP = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
JITTER = T.ColorJitter(0.4, 0.4, 0.4, 0.1)
STEPS = {
    "crop": CROP,
    "jitter": [*CROP, JITTER],
    "randaugment": [*CROP, T.RandAugment()],
    "trivial": [*CROP, T.TrivialAugmentWide()],
    "views": [*CROP, T.RandomApply([JITTER], 0.8), T.RandomGrayscale(0.2), T.RandomApply([T.GaussianBlur(23)], 0.5)],
    "validation": [T.Resize(256), T.CenterCrop(224)],
    "cifar": [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()],
}
ARRAYS = 50_000


class TwoViews(torch.utils.data.Dataset):
    def __init__(self, root: str, transform: Any) -> None:
        self.paths = sorted(Path(root).glob("*/*.jpg"))
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), self.transform(image)


class Cifar(datasets.CIFAR10):
    """torchvision's class, filled with small copies of the photos."""

    def __init__(self, root: str, transform: Any) -> None:
        photos = datasets.ImageFolder(root, T.Resize((32, 32)))
        small = [np.asarray(photos[index][0]) for index in range(min(len(photos), 400))]
        self.data = np.resize(small, (ARRAYS, 32, 32, 3))
        self.targets = [index % 10 for index in range(ARRAYS)]
        self.transform = transform
        self.target_transform = None


class OwnArrays(Cifar):
    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.fromarray(self.data[index])), self.targets[index]


class Unknown(TwoViews):
    """It does all its work with Pillow and NumPy."""

    def __getitem__(self, index: int) -> Any:
        image = Image.open(self.paths[index]).convert("RGB").resize((128, 128))
        return np.asarray(image, np.float32) / (255 * STD), index


class Tokens(torch.utils.data.Dataset):
    """It does next to no work, so the loader's own cost shows."""

    def __init__(self, root: str, transform: Any) -> None:
        self.tokens = torch.arange(ARRAYS * 128).view(ARRAYS, 128)

    def __len__(self) -> int:
        return ARRAYS

    def __getitem__(self, index: int) -> Any:
        return self.tokens[index], index


DATASETS = {kind.__name__: kind for kind in (datasets.ImageFolder, TwoViews, Cifar, OwnArrays, Unknown, Tokens)}


def main() -> None:
    case = json.loads(sys.argv[1])
    dataset = DATASETS[case["dataset"]](case["root"], T.Compose([*STEPS[case["steps"]], *FINISH]))
    torch.manual_seed(0)
    random.seed(0)
    gc.collect()

    started = time.perf_counter()
    settings = {"batch_size": case["batch_size"], "shuffle": True, "num_workers": case["workers"]}
    if case["side"] == "loaderkit":
        from loaderkit import DataLoader

        loader: Any = DataLoader(dataset, **settings, cache=case["cache"])
    else:
        loader = torch.utils.data.DataLoader(dataset, **settings)
    batches = iter(loader)
    first, _ = next(batches)
    first_batch_s = time.perf_counter() - started
    np.save(f"{case['side']}.npy", first.numpy() * 255 * STD)  # in levels
    del first
    for _ in batches:  # the rest of the first epoch is warm-up, and fills a cache
        pass
    del batches
    print(first_batch_s, flush=True)

    for line in sys.stdin:
        for _ in loader:  # warm-up, as the other side has had the cores meanwhile
            pass
        samples = 0
        started = time.perf_counter()
        while time.perf_counter() - started < float(line):
            samples += sum(len(images) for images, _ in loader)
        print(samples / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main()
