"""Datasets that would notice a careless watch. It prints what they give, at its end."""

import io
import os
import pickle
import random
import tempfile

import numpy as np
import torch
from common import Indexed
from torch.utils.data import DataLoader


class ShufflingCompose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, value):
        if isinstance(self.transforms, list):
            random.shuffle(self.transforms)
        for step in self.transforms + self.transforms[:1]:
            value = step(value)
        return value


class Lazy(Indexed):
    def __getitem__(self, index):
        self.load, self.open = np.load, io.open
        return index


random.seed(0)
steps, given = [lambda x: x + 1, lambda x: x * 2, lambda x: x**2], []
for compose in (ShufflingCompose(steps), ShufflingCompose(tuple(steps))):
    given += DataLoader(Indexed(compose, 8), 4)
given += DataLoader(Indexed(lambda index: torch.ones(index + 1), 4), 4, collate_fn=lambda x: len(x[0].resize_(99)))
given += DataLoader(lazy := Lazy(count=4), 4)
given.append(pickle.loads(pickle.dumps(lazy)).load is np.load)

os.closerange(3, 4096)
with tempfile.TemporaryFile() as own:
    given += DataLoader(range(4), 2)
    given.append(own.tell())
print(given)
