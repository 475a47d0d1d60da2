"""Trains and validates with two ranks, laid out like the usual ImageNet example: imagenet_like.py FOLDER

Like that example, it starts its ranks itself, validates on equal shares, and then on the images that were left over.
"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchvision import datasets, transforms

WORLD_SIZE = 2
EPOCHS = 2
BATCH_SIZE = 4
WORKERS = 1


class Progress:
    def __init__(self, steps, name):
        self.steps = steps
        self.name = name

    def display(self, step):
        assert step <= self.steps
        print(f"{self.name} [{step}/{self.steps}]", file=sys.stderr)


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{Path.cwd()}/rendezvous", rank=rank, world_size=WORLD_SIZE)
    finish = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    train_transform = transforms.Compose([transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip(), *finish])
    val_transform = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), *finish])

    train_dataset = datasets.ImageFolder(folder / "train", train_transform)
    val_dataset = datasets.ImageFolder(folder / "val", val_transform)
    train_sampler = DistributedSampler(train_dataset)
    val_sampler = DistributedSampler(val_dataset, shuffle=False, drop_last=True)
    train_loader = DataLoader(train_dataset, BATCH_SIZE, sampler=train_sampler, num_workers=WORKERS)
    val_loader = DataLoader(val_dataset, BATCH_SIZE, sampler=val_sampler, num_workers=WORKERS)

    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(4, len(train_loader.dataset.classes))))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    report = []
    for epoch in range(EPOCHS):
        train_sampler.set_epoch(epoch)
        report.append({"trained": train(train_loader, model, optimiser), "validated": validate(val_loader, model)})
    Path(f"rank-{rank}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


def train(train_loader, model, optimiser):
    """Returns the labels that this rank has trained on."""
    progress = Progress(len(train_loader), "train")
    seen = []
    model.train()
    for step, (images, target) in enumerate(train_loader, start=1):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), target).backward()
        optimiser.step()
        seen += target.tolist()
        progress.display(step)
    return seen


def validate(val_loader, model):
    """Returns the label and the mean pixel of each image that counts towards this rank's accuracy."""
    covered = len(val_loader.sampler) * WORLD_SIZE
    has_remainder = covered < len(val_loader.dataset)
    progress = Progress(len(val_loader) + has_remainder, "validate")

    @torch.no_grad()
    def run(loader, steps_before):
        seen = []
        for step, (images, target) in enumerate(loader, start=steps_before + 1):
            model(images)
            seen += zip(target.tolist(), images.mean((1, 2, 3)).tolist(), strict=True)
            progress.display(step)
        return seen

    model.eval()
    shares = [None] * WORLD_SIZE
    dist.all_gather_object(shares, run(val_loader, 0))
    counted = [image for share in shares for image in share]
    if has_remainder:
        remainder = Subset(val_loader.dataset, range(covered, len(val_loader.dataset)))
        counted += run(DataLoader(remainder, BATCH_SIZE, num_workers=WORKERS), len(val_loader))
    return sorted(counted)


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, args=(Path(sys.argv[1]),), nprocs=WORLD_SIZE)
