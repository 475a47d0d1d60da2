"""Beside an export of images: tries what `make_loader` promises, and prints as JSON which promises hold."""

import hashlib
import io
import json
import random

import numpy as np
import torch
from load_data import make_loader
from torch.utils.data import DataLoader

from loaderkit import UserError


def seed_the_script(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def next_random_numbers():
    return torch.rand(()).item(), random.random(), np.random.random()


def described(batch):
    """Returns each sample's id, and a digest of its pixels."""
    digests = [hashlib.sha256(image.numpy().tobytes()).hexdigest() for image in batch.images]
    return list(zip(batch.ids.tolist(), digests, strict=True))


def ids_of(epoch):
    return [[sample_id for sample_id, _ in batch] for batch in epoch]


def pixels_of(epoch):
    return sorted(sample for batch in epoch for sample in batch)


def saved(loader):
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()))


def train(loader, epoch):
    """Returns an epoch's batches, the random numbers of its steps, and the states after them if it has any."""
    batches = []
    numbers = []
    states = []
    loader.sampler.set_epoch(epoch)
    for batch in loader.batches():
        batches.append(described(batch))
        numbers.append(next_random_numbers())
        if hasattr(loader, "state_dict"):
            states.append(saved(loader))
    return batches, numbers, states


def with_drop_last():
    try:
        loader = make_loader(drop_last=True)
    except UserError as error:
        return str(error)
    steps = len(loader)
    batches, _, states = train(loader, epoch=0)
    if states:
        loader.load_state_dict(states[-1])
    return {"steps": steps, "sizes": [len(batch) for batch in batches], "next epoch": loader.epoch}


def main():
    seed_the_script(1)
    loader = make_loader(seed=5)
    first, numbers, states = train(loader, epoch=1)
    loader.close()
    seed_the_script(1)
    kept = {"generators": numbers == [next_random_numbers() for _ in numbers]}

    seed_the_script(2)
    loader = make_loader(seed=5)
    again, _, _ = train(loader, epoch=1)
    kept["order"] = ids_of(again) == ids_of(first)
    kept["pixels"] = pixels_of(again) == pixels_of(first)
    if states:
        loader.load_state_dict(states[1])
        kept["resumed"] = train(loader, epoch=1)[0] == first[2:]
    loader.close()
    return {
        "broken": [promise for promise, holds in kept.items() if not holds],
        "ids": sorted(sample_id for sample_id, _ in pixels_of(first)),
        "attributes": [isinstance(loader, DataLoader), loader.batch_size, len(loader.dataset.targets)],
        "drop_last": with_drop_last(),
    }


if __name__ == "__main__":
    print(json.dumps(main()))
