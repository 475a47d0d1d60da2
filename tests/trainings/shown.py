"""A training whose features are all NaN, and whose batches have something of each kind that the page draws."""

import torch
from common import WEIGHT, Indexed
from torch.utils.data import DataLoader


def sample(number):
    image = torch.rand(3, 32, 32)
    return {"image": image, "audio": torch.randn(4000), "features": torch.full((5,), torch.nan), "label": number % 3}


for batch in DataLoader(Indexed(sample, count=64), 16, shuffle=True):
    (WEIGHT * batch["features"]).sum().backward()
