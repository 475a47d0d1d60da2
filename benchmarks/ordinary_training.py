"""python ordinary_training.py PHOTOS AUGMENTATION STEP_MS SECONDS. torchvision's tutorial, with a worker on each core.

A sleep stands in for the GPU's step. It prints its samples per second, without the first epoch.
"""

import os
import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

photos, augmentation, step_ms, seconds = sys.argv[1:]
steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
if augmentation == "randaugment":
    steps.append(transforms.RandAugment())
steps += [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
data = datasets.ImageFolder(photos, transforms.Compose(steps))
loader = DataLoader(data, batch_size=32, shuffle=True, num_workers=len(os.sched_getaffinity(0)))
weight = torch.ones(1, requires_grad=True)

ends: list[float] = []
while len(ends) < 2 or ends[-1] < ends[0] + float(seconds):
    for _ in loader:
        weight.sum().backward()
        time.sleep(float(step_ms) / 1000)
    ends.append(time.perf_counter())
print("samples per second:", len(data) * (len(ends) - 1) / (ends[-1] - ends[0]))
