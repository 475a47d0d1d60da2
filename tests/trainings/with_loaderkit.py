"""Loops over loaderkit.DataLoader, which print a digest of their batches: with_loaderkit.py [CASE ...]"""

import hashlib
import itertools
import time

import numpy as np
import torch
from common import COUNT, WEIGHT, Indexed, Stream, everything, own_part, run_cases, sample
from PIL import Image
from torch.utils.data import default_collate
from torchvision import datasets, transforms

from loaderkit import DataLoader

AUGMENT = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ColorJitter(0.4), transforms.ToTensor()])
FILES = datasets.ImageFolder("photos").samples
STEP_S = 0.005


def train(loader, epochs=3):
    """Also prints what watching must not change: the batches, how many workers were started, and the generator."""
    digest = hashlib.sha256()
    workers = set()
    for _ in range(epochs):
        iterator = iter(loader)
        workers.update(worker.pid for worker in getattr(iterator, "_workers", []))
        for batch in iterator:
            WEIGHT.sum().backward()
            for tensor in batch:
                digest.update(str(tensor.shape).encode() if tensor.is_meta else tensor.numpy().tobytes())
            time.sleep(STEP_S)
    print(f"digest {digest.hexdigest()}, {len(workers)} workers, {torch.rand(1).item()}", flush=True)


def folder():
    return datasets.ImageFolder("photos", AUGMENT)


class Photos(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = AUGMENT

    def __len__(self):
        return len(FILES)

    def __getitem__(self, index):
        path, label = FILES[index]
        return self.transform(Image.open(path).convert("RGB")), label


class IgnoringItsIndex(Photos):
    """Only what goes into the transform tells its samples apart."""

    def __init__(self):
        super().__init__()
        self.images = itertools.cycle([Image.open(path).convert("RGB") for path, _ in FILES])

    def __getitem__(self, index):
        return self.transform(next(self.images)), 0


def fine_folder_on_threads():
    torch.set_num_threads(2)
    loader = DataLoader(folder(), 12, shuffle=True)
    train(loader)
    assert iter(loader)._dataset_fetcher.collate_fn is default_collate  # or the batch would not be filled directly


def fine_folder_with_kept_workers():
    train(DataLoader(folder(), 12, shuffle=True, num_workers=2))


def fine_folder_with_a_cache():
    train(DataLoader(folder(), 12, shuffle=True, cache="50MB", device="cpu"))


def fine_folder_sent_as_bytes():
    train(DataLoader(folder(), 12, shuffle=True, num_workers=2, cache="50MB", device="meta"))


def fine_folder_with_a_collate_fn():
    train(DataLoader(folder(), 12, shuffle=True, collate_fn=lambda samples: default_collate(samples)))


def fine_own_dataset():
    train(DataLoader(Photos(), 12, shuffle=True))


def fine_own_dataset_in_workers():
    train(DataLoader(Photos(), 12, shuffle=True, num_workers=2, persistent_workers=True, device="cpu"))


def fine_split_stream():
    train(DataLoader(Stream(lambda epoch: own_part(everything(epoch))), 16, num_workers=2), epochs=1)


def poorly_shuffled():
    train(DataLoader(folder(), 12, num_workers=2))


def duplicates_across_workers():
    train(DataLoader(Stream(everything), 16, num_workers=2), epochs=1)


def duplicates_across_workers__by_ignoring_the_index():
    train(DataLoader(IgnoringItsIndex(), 12, shuffle=True, num_workers=2), epochs=1)


def same_randomness_across_workers():
    generator = np.random.default_rng(0)
    noisy = Indexed(lambda index: (sample(index)[0] + generator.random(), index), COUNT)
    train(DataLoader(noisy, 16, shuffle=True, num_workers=2), epochs=1)


if __name__ == "__main__":
    torch.manual_seed(0)
    run_cases(globals())
