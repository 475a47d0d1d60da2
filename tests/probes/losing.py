"""Transforms, and what shrinking loses through each. Run with a job as JSON, it prints that."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from torchvision import transforms

cropped = transforms.Compose([transforms.RandomResizedCrop(32, (0.25, 0.25), (1, 1)), transforms.ToTensor()])
own_scale = transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()])


def function(image):
    return 10 * cropped(image) - 3


def unseedable(image):
    return cropped(image) + np.random.default_rng().random()


if __name__ == "__main__":
    from loaderbench.advise import loss
    from loaderbench.schema.jobs import job_from_json
    from loaderbench.schema.serial import to_json

    job, found = job_from_json(json.loads(sys.argv[1])), {}
    for name in ("cropped", "own_scale", "function", "unseedable"):
        transform = replace(job.transform, file=str(Path(__file__)), attribute=name)
        found[name] = loss.run(replace(job, transform=transform)).losses
    print(json.dumps(found, default=to_json))
