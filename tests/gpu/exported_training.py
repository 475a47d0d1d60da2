"""Keeps every batch of an export, and then writes down each image's file, label and colour."""

import json
import sys
from pathlib import Path

import torch
from load_data import MEAN, STD, make_loader

if __name__ == "__main__":
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    torch.cuda.set_device(device)
    seen = {}
    for split, loader in (("train", make_loader()), ("val", make_loader(train=False))):
        files = [entry.file for entry in loader.dataset.entries()]
        seen[split] = []
        for batch in list(loader.batches()):
            assert batch.images.device == batch.labels.device == device
            colours = 255 * (batch.images.mean((2, 3)).cpu() * torch.tensor(STD) + torch.tensor(MEAN))
            names = [files[sample_id] for sample_id in batch.ids.tolist()]
            seen[split] += zip(names, batch.labels.tolist(), colours.tolist(), strict=True)
    Path(sys.argv[1]).write_text(json.dumps(seen))
