"""A script to profile, as torchvision's tutorial has it. A sleep stands in for a GPU's step: flowers.py FOLDER"""

import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

STEP_S = 0.03

augment = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)

if __name__ == "__main__":
    photos = datasets.ImageFolder(sys.argv[1], augment)
    loader = DataLoader(photos, batch_size=16)
    model = torch.nn.Linear(3, len(photos.classes))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(1000):
        for images, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images[:, :, 112, 112]), labels).backward()
            optimiser.step()
            time.sleep(STEP_S)
