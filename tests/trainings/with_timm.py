"""python with_timm.py PHOTOS EPOCHS. timm's loaders as its train.py makes them: prefetched, and kept for all epochs."""

import sys

import timm.utils
import torch
from timm.data import create_dataset, create_loader

timm.utils.random_seed(0)
training_set, validation_set = (create_dataset("", sys.argv[1]) for _ in range(2))
samples = training_set.reader.samples
training_set.reader.samples = [sample for number, sample in enumerate(samples) if number % 4]
validation_set.reader.samples = samples[::4]
options = {"input_size": (3, 64, 64), "batch_size": 8, "num_workers": 2, "device": torch.device("cpu")}
options["use_multi_epochs_loader"] = True
training = create_loader(training_set, is_training=True, auto_augment="rand-m9-mstd0.5", re_prob=0.25, **options)
validation = create_loader(validation_set, **options)
model = torch.nn.Linear(3, len(training_set.reader.class_to_idx))
for _ in range(int(sys.argv[2])):
    for images, labels in training:
        loss = torch.nn.functional.cross_entropy(model(images.mean((2, 3))), labels)
        loss.backward()
    print(f"loss {loss.item().hex()}")
    with torch.no_grad():
        for images, _ in validation:
            model(images.mean((2, 3)))
