"""A user's model for 8 px images. It can take channels-last images if it flattens with reshape(), not with view()."""

import torch


class Model(torch.nn.Module):
    def __init__(self, classes, flatten):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)
        self.norm = torch.nn.BatchNorm2d(4)
        self.head = torch.nn.Linear(144, classes)
        self.flatten = flatten

    def forward(self, images):
        return self.head(self.flatten(self.norm(self.conv(images)), len(images), -1))


def reshaping(classes):
    return Model(classes, torch.Tensor.reshape)


def viewing(classes):
    return Model(classes, torch.Tensor.view)
