"""A plain script, which also runs under torchrun: plain.py FOLDER EPOCHS [fork|spawn|forkserver|none] [persistent]"""

import sys

import torch
import torch.distributed as dist
from photos import EPOCHS, network, photos
from torch.utils.data import DataLoader, DistributedSampler


def make_loader(train):
    data, how = photos(train), (sys.argv[3:] or ["fork"])[0]
    sampler = DistributedSampler(data) if train and dist.is_initialized() else None
    options = {"num_workers": 2, "multiprocessing_context": how, "persistent_workers": "persistent" in sys.argv}
    return DataLoader(data, 16, train and not sampler, sampler, **(options if train and how != "none" else {}))


def main():
    model = network()
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    loader, optimiser = make_loader(True), torch.optim.SGD(model.parameters(), lr=0.1)
    next(iter(loader))
    for epoch in range(EPOCHS):
        if dist.is_initialized():
            loader.sampler.set_epoch(epoch)
        for images, labels in loader:
            optimiser.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model.train()(images), labels)).backward()
            optimiser.step()
            print(f"loss {loss.item().hex()}\n", end="", flush=True)
        for images, _ in make_loader(False):
            with torch.no_grad():
                model.eval()(images)
    print("saved the final model")


if __name__ == "__main__":
    try:
        main()
    finally:
        print("cleaned up")
