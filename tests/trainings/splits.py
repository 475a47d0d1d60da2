"""Pairs of a training and a validation loader, named as common.py says. A `noted_` one gets a note and no fault."""

import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
import torch
from common import WEIGHT, Indexed, Stream, run_cases
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, SubsetRandomSampler, TensorDataset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

FILES = sorted(Path("pictures").glob("*/*.png"))
CLASSES = sorted({file.parent.name for file in FILES})
HELD_OUT = FILES[::3]
REST = [file for file in FILES if file not in HELD_OUT]
PIXELS = np.random.default_rng(0).random((120, 3, 8, 8), np.float32)
LABELS = np.arange(120) % 3
KEPT = []  # `profile` keeps only a few of the loaders that a script has dropped


def fit(training, *validations, passes=1):
    KEPT.append((training, validations))
    for _ in range(2):
        for _ in training:
            WEIGHT.sum().backward()
            time.sleep(0.015)  # so that no loader is the bottleneck, and no change is tried
        with torch.no_grad():
            for loader in validations * passes:
                list(loader)


def shuffled(dataset):
    return {"dataset": dataset, "batch_size": 16, "shuffle": True}


def halves(dataset, seed=0):
    return random_split(dataset, [0.7, 0.3], torch.Generator().manual_seed(seed))


def linked(name, files, link=os.symlink):
    for file in files:
        Path(name, file.parent.name).mkdir(parents=True, exist_ok=True)
        if not Path(name, file.parent.name, file.name).exists():
            link(file.absolute(), Path(name, file.parent.name, file.name))
    return name


class Photos(Dataset):
    def __init__(self, files, train=False, classes=CLASSES):
        self.files = files
        self.train = train
        self.names = classes

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        pixels = np.asarray(Image.open(self.files[index]), np.float32) / 255
        if self.train and random.random() < 0.5:
            pixels = pixels[:, ::-1].copy()
        return {"image": pixels, "label": self.names.index(self.files[index].parent.name), "index": index}


class Arrays(Dataset):
    def __init__(self, chosen, noise=0.0):
        self.pixels = PIXELS[chosen]
        self.labels = LABELS[chosen]
        self.noise = noise

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        pixels = self.pixels[index]
        return pixels + np.float32(np.random.normal(0, self.noise)) if self.noise else pixels, self.labels[index]


class Switching(Arrays):
    def set_split(self, chosen):
        self.pixels = PIXELS[chosen]
        self.labels = LABELS[chosen]


class Table(Dataset):
    def __init__(self, rows, class_to_idx):
        self.rows = rows
        self.class_to_idx = class_to_idx

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return PIXELS[self.rows[index]].ravel(), self.class_to_idx[CLASSES[LABELS[self.rows[index]]]]


class Forgetful(Arrays):
    def __init__(self, chosen, transform):
        super().__init__(chosen)
        self.transform = transform


class Discarding(Forgetful):
    def __getitem__(self, index):
        image = torch.from_numpy(self.pixels[index])
        self.transform(image)
        return image, self.labels[index]


class LabelEncoder:
    def fit_transform(self, names):
        return torch.from_numpy(np.unique(names, return_inverse=True)[1])


def validation_overlaps_training__by_two_splits():
    data = TensorDataset(torch.arange(200))
    val_loader = DataLoader(halves(data, seed=1)[1], 16)
    fit(DataLoader(**shuffled(halves(data, seed=2)[0])), val_loader)


def validation_overlaps_training__by_files():
    val_loader = DataLoader(Photos(HELD_OUT), 16)
    fit(DataLoader(**shuffled(Photos(FILES, train=True)), num_workers=1), val_loader)


def validation_overlaps_training__by_copies():
    val_loader = DataLoader(ImageFolder(linked("copies", FILES[::2], shutil.copy), T.ToTensor()), 16)
    fit(DataLoader(**shuffled(ImageFolder(linked("rest", REST), T.ToTensor()))), val_loader)


def validation_overlaps_training__by_oversampling():
    rows = np.random.default_rng(0).permutation([*range(120), *list(range(20)) * 4])
    val_loader = DataLoader(Arrays(rows[150:]), 16)
    fit(DataLoader(**shuffled(Arrays(rows[:150], noise=0.1))), val_loader)


def validation_overlaps_training__by_streams():
    val_loader = DataLoader(Stream(lambda epoch: range(80, 120), PIXELS.__getitem__), 16)
    fit(DataLoader(Stream(lambda epoch: random.sample(range(100), 100), PIXELS.__getitem__), 16), val_loader)


def random_validation__by_one_dataset():
    training, validation = halves(ImageFolder("pictures", T.Compose([T.RandomCrop(12), T.ToTensor()])))
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def random_validation__by_a_flag():
    fit(
        DataLoader(**shuffled(Photos(REST, train=True))),
        DataLoader(Photos(HELD_OUT, train=True), 16),
    )


def augmentation_lost__by_a_transform():
    training, validation = halves(ImageFolder("pictures", T.Compose([T.RandomHorizontalFlip(), T.ToTensor()])))
    validation.dataset.transform = T.ToTensor()
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def augmentation_lost__by_a_flag():
    training, validation = halves(Photos(FILES, train=True))
    validation.dataset.train = False
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def augmentation_lost__by_the_wrong_variable():
    train_transform = T.Compose([T.ColorJitter(0.4), T.ToTensor()])  # noqa: F841
    val_loader = DataLoader(ImageFolder(linked("held", HELD_OUT), T.ToTensor()), 16)
    fit(DataLoader(**shuffled(ImageFolder(linked("rest", REST), T.ToTensor()))), val_loader)


def augmentation_lost__by_never_calling_it():
    val_loader = DataLoader(Arrays(range(80, 120)), 16)
    fit(DataLoader(**shuffled(Forgetful(range(80), T.RandomErasing()))), val_loader)


def augmentation_lost__by_discarding_the_result():
    val_loader = DataLoader(Arrays(range(80, 120)), 16)
    fit(DataLoader(**shuffled(Discarding(range(80), T.RandomVerticalFlip()))), val_loader)


def classes_differ__by_fitting_twice():
    y_train = LabelEncoder().fit_transform(CLASSES * 20)
    y_val = LabelEncoder().fit_transform(CLASSES[1:] * 20)
    val_loader = DataLoader(TensorDataset(torch.randn(40, 8), y_val), 16)
    fit(DataLoader(**shuffled(TensorDataset(torch.randn(60, 8), y_train))), val_loader)


def classes_differ__by_a_missing_folder():
    files = [file for file in HELD_OUT if file.parent.name != CLASSES[0]]
    val_loader = DataLoader(ImageFolder(linked("fewer", files), T.ToTensor()), 16)
    fit(DataLoader(**shuffled(ImageFolder(linked("rest", REST), T.ToTensor()))), val_loader)


def classes_differ__by_another_order():
    val_loader = DataLoader(Photos(HELD_OUT, classes=CLASSES[::-1]), 16)
    fit(DataLoader(**shuffled(Photos(REST))), val_loader)


def classes_differ__in_a_table():
    val_loader = DataLoader(Table(range(80, 120), dict(zip(CLASSES, [1, 0, 2], strict=True))), 16)
    fit(DataLoader(**shuffled(Table(range(80), dict(zip(CLASSES, [0, 1, 2], strict=True))))), val_loader)


def fine_files():
    val_loader = DataLoader(Photos(HELD_OUT), 16)
    fit(DataLoader(**shuffled(Photos(REST, train=True))), val_loader)


def fine_samplers_without_augmentation():
    data = ImageFolder("pictures", T.ToTensor())
    val_loader = DataLoader(data, 16, sampler=SubsetRandomSampler(range(0, 120, 2)))
    fit(DataLoader(data, 16, sampler=SubsetRandomSampler(range(1, 120, 2))), val_loader)


def fine_lacking_a_class():
    val_loader = DataLoader(Photos([file for file in HELD_OUT if file.parent.name != CLASSES[0]]), 16)
    fit(DataLoader(**shuffled(Photos(REST))), val_loader)


def fine_disjoint_classes():
    val_loader = DataLoader(Photos(FILES[80:], classes=CLASSES[2:]), 16)
    fit(DataLoader(**shuffled(Photos(FILES[:80]))), val_loader)


def fine_few_duplicates():
    val_loader = DataLoader(Arrays(range(58, 120)), 16)
    fit(DataLoader(**shuffled(Arrays(range(60)))), val_loader)


def fine_tiny_vocabulary():
    tokens = torch.randint(0, 3, (600, 5))
    val_loader = DataLoader(TensorDataset(tokens[500:]), 16)
    fit(DataLoader(**shuffled(TensorDataset(tokens[:500]))), val_loader)


def fine_generated():
    data = Indexed(lambda index: (torch.randn(3, 8, 8), index % 3), 64)
    val_loader = DataLoader(data, 16)
    fit(DataLoader(**shuffled(data)), val_loader)


def fine_masked_tokens():
    tokens = torch.randint(1, 999, (128, 32))
    training, validation = halves(Indexed(lambda index: tokens[index] * (torch.rand(32) > 0.15), 128))
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def fine_switching_in_each_epoch():
    data = Photos(FILES)
    training, validation = halves(data)
    train_loader = DataLoader(**shuffled(training))
    val_loader = DataLoader(validation, 16)
    KEPT.append((train_loader, val_loader))
    for _ in range(2):
        data.train = True
        for _ in train_loader:
            WEIGHT.sum().backward()
        data.train = False
        with torch.no_grad():
            list(val_loader)


def fine_one_dataset_for_each_split_in_turn():
    data = Switching(range(80))
    train_loader = DataLoader(**shuffled(data))
    val_loader = DataLoader(data, 16)
    KEPT.append((train_loader, val_loader))
    for _ in range(2):
        data.set_split(range(80))
        for _ in train_loader:
            WEIGHT.sum().backward()
        data.set_split(range(80, 120))
        with torch.no_grad():
            list(val_loader)


def fine_augmenting_in_the_loop():
    augment = T.RandomHorizontalFlip()
    training, validation = halves(ImageFolder("pictures"))
    training.dataset.transform = T.ToTensor()
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)
    augment(training[0][0])


def fine_folds():
    data = Arrays(range(120))
    for fold in range(3):
        train_loader = DataLoader(**shuffled(Subset(data, [index for index in range(120) if index // 40 != fold])))
        val_loader = DataLoader(Subset(data, range(40 * fold, 40 * fold + 40)), 16)
        fit(train_loader, val_loader)


def fine_positions_for_the_collate_function():
    """The loaders of graphs' nodes work like this."""
    val_loader = DataLoader(range(40), 16, collate_fn=lambda rows: torch.from_numpy(PIXELS[80:][rows]))
    fit(DataLoader(**shuffled(range(80)), collate_fn=lambda rows: torch.from_numpy(PIXELS[rows])), val_loader)


def fine_the_same_users_with_other_items():
    val_loader = DataLoader(TensorDataset(torch.arange(100, 160)), 16)
    fit(DataLoader(**shuffled(TensorDataset(torch.arange(100, 200)))), val_loader)


def noted_dynamic_binarisation():
    training, validation = halves(ImageFolder("pictures", T.Compose([T.ToTensor(), torch.bernoulli])))
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def noted_dequantisation():
    steps = T.Compose([T.ToTensor(), lambda pixels: pixels + torch.rand_like(pixels) / 2000])
    training, validation = halves(ImageFolder("pictures", steps))
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


def noted_series_split_by_time():
    for number in range(48):
        np.save(f"sensor{number}.npy", np.random.default_rng(number).random(20, np.float32))
    val_loader = DataLoader(Indexed(lambda number: np.load(f"sensor{number}.npy")[10:], 48), 16)
    fit(DataLoader(**shuffled(Indexed(lambda number: np.load(f"sensor{number}.npy")[:10], 48))), val_loader)


def noted_pass_for_the_mean():
    loader = DataLoader(Photos(FILES, train=True), 16)
    train_loader = DataLoader(**shuffled(Photos(REST, train=True)))
    list(loader)
    fit(train_loader)
    KEPT.append(loader)


def noted_training_accuracy():
    train_eval_loader = DataLoader(Photos(REST), 16)
    fit(DataLoader(**shuffled(Photos(REST, train=True))), train_eval_loader)


def noted_beside_a_clean_loader():
    eval_loader = DataLoader(Photos(REST), 16)
    test_loader = DataLoader(Photos(HELD_OUT), 16)
    fit(DataLoader(**shuffled(Photos(REST))), eval_loader, test_loader)


def noted_averaged_passes():
    val_loader = DataLoader(Photos(HELD_OUT, train=True), 16)
    fit(DataLoader(**shuffled(Photos(REST, train=True))), val_loader, passes=3)


def noted_denoising():
    def noisy_and_clean(image):
        return T.ToTensor()(image) + torch.randn(3, 16, 16), T.ToTensor()(image)

    training, validation = halves(ImageFolder("pictures", noisy_and_clean))
    val_loader = DataLoader(validation, 16)
    fit(DataLoader(**shuffled(training)), val_loader)


if __name__ == "__main__":
    torch.manual_seed(0)
    random.seed(0)
    run_cases(globals())
