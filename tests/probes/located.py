"""A transform that notes on which machine it runs. Ray's workers wait in it while a file `switch` lies beside it."""

import socket
import sys
import time
from pathlib import Path

import torch
from torchvision.transforms import v2

FOLDER = Path(__file__).parent
STEPS = v2.Compose([v2.RandomResizedCrop(24), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def transform(image):
    machine = socket.gethostname()
    with (FOLDER / f"calls-on-{machine}").open("ab") as calls:
        calls.write(b".")
    is_rays_worker = sys.argv[0].endswith("default_worker.py")
    while is_rays_worker and (FOLDER / "switch").exists():
        (FOLDER / f"waiting-on-{machine}").touch()
        time.sleep(0.1)
    return STEPS(image)
