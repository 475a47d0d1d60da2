"""Datasets for the tests of loaderkit.DataLoader, and ways of using a loader that must give what torch's gives.

It needs no pytest, so that other envs can run all of the cases: python dataloader_cases.py FOLDER
"""

import io
import multiprocessing
import random
import sys
import warnings
from collections import OrderedDict, namedtuple
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import loaderkit

MEAN = (0.4, 0.5, 0.6)
STD = (0.25, 0.25, 0.25)
SIDE = 56  # so that one image as floats is large enough for a block
LEVEL = 1 / 255 / STD[0]  # one level of 255, after normalising
LARGE = 10_000  # floats, which are also enough for a block

Pair = namedtuple("Pair", "first second")


def picture(seed, width=96, height=80):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_photos(root, count=12):
    """Writes JPEGs of several sizes, and a PNG, into three classes' folders."""
    for number in range(count):
        suffix = "png" if number == 4 else "jpg"
        path = root / f"class {number % 3}" / f"{number:03d}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(number, width=90 + number % 7, height=70 + 3 * (number % 5)).save(path)
    return root


def augmentation(version=v1):
    steps = [version.RandomResizedCrop(SIDE), version.RandomHorizontalFlip()]
    if version is v1:
        steps += [v1.RandomChoice([v1.RandomVerticalFlip(), v1.RandomGrayscale(0.5)]), v1.ToTensor()]
    else:
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return version.Compose([*steps, version.Normalize(MEAN, STD), version.RandomErasing(value="random")])


def folder(root, **options):
    return datasets.ImageFolder(root, **{"transform": augmentation()} | options)


def cifar():
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the real files
    dataset.data = np.stack([np.asarray(picture(number, 32, 32)) for number in range(12)])
    dataset.targets = list(range(12))
    dataset.transform = v1.Compose([v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), v1.ToTensor()])
    dataset.target_transform = None
    return dataset


def draws():
    return torch.rand(1).item(), random.random(), np.random.rand()


def noisy_label(label):
    return label + sum(draws())


class Numbers(data.Dataset):
    """Each sample is a large tensor full of its index, and the index."""

    def __init__(self, count=12):
        self.count = count
        self.offset = 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.full((LARGE,), float(index + self.offset)), index


class Drawing(Numbers):
    def __getitem__(self, index):
        return *super().__getitem__(index), draws()


class Batched(Numbers):
    def __getitems__(self, indices):
        return [self[index] for index in sorted(indices)]


class Marked(torch.Tensor):
    pass


class OddTypes(Numbers):
    def __getitem__(self, index):
        large = torch.arange(3.0 * LARGE).view(100, 100, 3) + index
        return OrderedDict(
            named=Pair(f"text {index}", index / 2),
            bfloat16=[large.bfloat16(), torch.tensor([index], dtype=torch.bfloat16)],
            no_dimensions=torch.tensor(index),
            empty=torch.empty(0, 4),
            permuted=[large.permute(2, 0, 1), large[:4, :4].permute(2, 0, 1)],
            flags=large > 50,
            complex=torch.tensor([index + 1j]),
            mixed=large.double() if index % 2 else large.float(),
            array=large.numpy().copy(),  # torch frees the memory of a view when it sends `large`
            image=tv_tensors.Image(large.permute(2, 0, 1)),
            subclass=large.as_subclass(Marked),
        )


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        start = 0 if worker is None else worker.id
        for number in range(start, 7):
            yield torch.full((LARGE,), float(number)), draws()


class Slices(data.IterableDataset):
    """It sends the parts of one stacked tensor as several batches."""

    def __iter__(self):
        for chunk in range(3):
            yield from data.default_collate([torch.full((LARGE,), float(10 * chunk + row)) for row in range(4)])


class Nested(Numbers):
    def __getitem__(self, index):
        return next(iter(data.DataLoader(Numbers(), batch_size=2, shuffle=True)))


class WithPaths(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), self.samples[index][0]


class FewerClasses(datasets.ImageFolder):
    def find_classes(self, directory):
        return ["class 2", "class 0"], {"class 2": 0, "class 0": 1}


class TwoViews(data.Dataset):
    def __init__(self, root):
        self.photos = datasets.ImageFolder(root)
        self.views = (augmentation(v1), augmentation(v2))

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, index):
        image, label = self.photos[index]
        return [view(image) for view in self.views], label


def open_mirrored(path):
    return Image.open(path).convert("RGB").transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def collate_views(samples):
    values, labels = data.default_collate(samples)
    parts = [values[1:], values.t(), values[0, :3], values.view(torch.int32), values[:, :1].expand(-1, 3)]
    return [values, values, *parts, labels[::2], values.numpy(), torch.from_numpy(values.numpy()[1:])]


def set_offset(worker):
    data.get_worker_info().dataset.offset = 100 * (worker + 1)


def set_transform(worker):
    data.get_worker_info().dataset.transform = v1.Compose([v1.CenterCrop(20 + worker), v1.ToTensor()])


def seeded(seed):
    return torch.Generator().manual_seed(seed)


# Each takes the photos' folder, and returns a Dataset and the loader's other arguments. Each runs with 0 and 2 workers.
CASES = {
    "v1": lambda root: (folder(root), {}),
    "v2": lambda root: (folder(root, transform=augmentation(v2)), {}),
    "generator": lambda root: (folder(root), {"generator": seeded(5)}),
    "drop_last": lambda root: (folder(root), {"drop_last": True}),
    "sampler": lambda root: (folder(root), {"shuffle": None, "sampler": data.WeightedRandomSampler([1] * 12, 7)}),
    "batch_sampler": lambda root: (folder(root), {"batch_size": 1, "shuffle": None, "batch_sampler": [[3], [0, -1]]}),
    "no batches": lambda root: (folder(root), {"batch_size": None}),
    "target_transform": lambda root: (folder(root, target_transform=noisy_label), {}),
    "own loader": lambda root: (folder(root, loader=open_mirrored), {}),
    "own collate_fn": lambda root: (folder(root), {"collate_fn": tuple}),
    "no transform": lambda root: (folder(root, transform=None), {"collate_fn": list}),
    "subset": lambda root: (data.Subset(folder(root), torch.tensor([7, 1, 1, 4, 9, 2])), {}),
    "concatenation": lambda root: (folder(root) + data.Subset(folder(root, transform=augmentation(v2)), [0, 5]), {}),
    "subclass with __getitem__": lambda root: (WithPaths(root, augmentation()), {}),
    "subclass with classes": lambda root: (FewerClasses(root, augmentation()), {}),
    "wrapper": lambda root: (TwoViews(root), {}),
    "cifar": lambda root: (cifar(), {}),
    "own draws": lambda root: (Drawing(), {}),
    "__getitems__": lambda root: (data.Subset(Batched(), range(9)), {}),
    "odd types": lambda root: (OddTypes(), {"batch_size": 4, "shuffle": False}),
    "odd types, no batches": lambda root: (OddTypes(3), {"batch_size": None}),
    "views": lambda root: (Numbers(), {"collate_fn": collate_views}),
    "stream": lambda root: (Stream(), {"shuffle": None, "batch_size": 2}),
    "stream, drop_last": lambda root: (Stream(), {"shuffle": None, "batch_size": 2, "drop_last": True}),
    "slices": lambda root: (Slices(), {"shuffle": None, "batch_size": None}),
    "nested loader": lambda root: (Nested(), {}),
    "worker_init_fn": lambda root: (Numbers(), {"worker_init_fn": set_offset}),
    "worker_init_fn sets a transform": lambda root: (folder(root), {"worker_init_fn": set_transform}),
}


def seed_everything(seed=0):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def two_epochs(loader):
    """Returns the epochs' batches, and what the script's generators give after each batch."""
    return [[(batch, draws()) for batch in loader] for _ in range(2)]


def outcome(loader_class, build, script=two_epochs, **options):
    """Returns what a seeded script makes of a loader. `build` returns its Dataset and some of its arguments."""
    seed_everything()
    dataset, arguments = build()
    loader = loader_class(dataset, **{"batch_size": 5, "shuffle": True} | arguments | options)
    return script(loader), draws()


def assert_like_torch(build, script=two_epochs, only_ours=None, **options):
    expected = outcome(data.DataLoader, build, script, **options)
    assert_same(outcome(loaderkit.DataLoader, build, script, **options | (only_ours or {})), expected, LEVEL)


def assert_same(actual, expected, tolerance=0.0):
    """Compares types and values throughout. Only float32 images may differ, by so much on average."""
    assert type(actual) is type(expected), (type(actual), type(expected))
    if isinstance(expected, torch.Tensor):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.is_contiguous() or not expected.is_contiguous()
        if tolerance and expected.dtype is torch.float32 and expected.ndim >= 3 and expected.numel():
            assert (actual - expected).abs().mean(dim=(-1, -2, -3)).max() < tolerance
        else:
            assert torch.equal(actual, expected)
    elif isinstance(expected, Image.Image):
        assert (actual.mode, actual.info) == (expected.mode, expected.info)
        assert np.array_equal(actual, expected)
    elif isinstance(expected, np.ndarray):
        assert actual.dtype == expected.dtype
        assert np.array_equal(actual, expected)
    elif isinstance(expected, Mapping):
        assert_same(list(actual.items()), list(expected.items()), tolerance)
    elif isinstance(expected, list | tuple):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            assert_same(actual_part, expected_part, tolerance)
    else:
        assert actual == expected, (actual, expected)


def _array_of_a_sent_batch(values):
    array = values.numpy()
    values.share_memory_()  # as sending it to another process does
    return array, values


# Each takes a batch's tensor, and returns what a script holds of it and a function that reads one value from that.
WAYS_TO_HOLD = {
    "tensor": (lambda values: values, lambda held: held[0, 0]),
    "view": (lambda values: values[0, 5:], lambda held: held[0]),
    "detached": (lambda values: values.detach(), lambda held: held[0, 0]),
    "array": (lambda values: values.numpy()[0], lambda held: held[0]),
    "dlpack": (np.from_dlpack, lambda held: held[0, 0]),
    "array of a sent batch": (_array_of_a_sent_batch, lambda held: held[0][0, 0]),
}


def assert_held_batches_stay(way):
    hold, read = WAYS_TO_HOLD[way]
    dataset = Numbers(50)
    held = {}
    for epoch in range(2):
        dataset.offset = 100 * epoch
        for values, [index] in loaderkit.DataLoader(dataset, num_workers=1):
            if index % 5 == 0:
                held[int(index) + dataset.offset] = hold(values)
    assert [float(read(kept)) for kept in held.values()] == list(held)


def worker_ids():
    return {process.pid for process in multiprocessing.active_children()}


def shared_memory(name):
    """Returns the inodes of loaderkit's files in memory that this process maps. `name` is "batch" or "cache"."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {int(line.split()[4]) for line in lines if f"loaderkit-{name}" in line}


def main(root):
    warnings.filterwarnings("ignore", "This DataLoader will create")
    write_photos(root)
    for name, case in CASES.items():
        for workers in (0, 2):
            print(name, workers, flush=True)
            assert_like_torch(lambda case=case: case(root), num_workers=workers)
    assert_like_torch(lambda: (folder(root), {}), num_workers=2, persistent_workers=True, only_ours={"cache": "9MB"})
    for way in WAYS_TO_HOLD:
        assert_held_batches_stay(way)
    print("All cases passed on", torch.__version__)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
