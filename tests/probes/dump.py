"""Uses an export as a training script would, and saves what this rank gets. It runs in the export's folder."""

import importlib.util
import multiprocessing
import os
import random
import sys
import threading
from itertools import islice

import numpy as np
import torch
from load_data import make_loader
from torchvision import transforms

FIXED = transforms.Compose([transforms.Resize((24, 24)), transforms.ToTensor()])

WORK = [0]


def draws(image):
    for _ in range(WORK[0]):  # a thread that is in torch when Python exits aborts the process
        torch.ones(3, 200, 200).exp()
    return torch.tensor([torch.rand((), dtype=torch.float64), np.random.random(), random.random()]).view(3, 1, 1)


def epochs(loader, count):
    """Nothing is copied, so a batch that is overwritten while it is held shows."""
    loader.set_epoch(0)
    return [list(map(tuple, loader.batches())) for _ in range(count)]


def main(*extras):
    assert not importlib.util.find_spec("loaderbench")
    loader = make_loader()
    threads = []
    # Near an epoch's end, only some workers have finished.
    breaks = (1, 1, *range(len(loader) - 4, len(loader))) if "breaks" in extras else (1,)
    for steps in breaks:
        held = iter(loader)  # an epoch that is left, and still referred to
        list(islice(held, max(steps, 1)))
        threads.append(threading.active_count() + len(multiprocessing.active_children()))
    seen = {"measured": epochs(loader, 2), "len": len(loader), "classes": loader.classes, "threads": threads}
    seen["validation"] = epochs(make_loader(train=False), 1)
    if "fixed" in extras:
        seen["fixed"] = epochs(make_loader(transform=FIXED), 2)
    if "draws" in extras:
        loader = make_loader(transform=draws)
        seen["draws"] = epochs(loader, 2)
    WORK[0] = 20
    last = iter(loader)
    next(last)  # the script ends while the library is reading ahead
    torch.save(seen, f"rank-{os.environ.get('RANK', 0)}.pt")
    del held
    return last


if __name__ == "__main__":
    unfinished = main(*sys.argv[1:])
