"""A loader that changes a step of `jitter`, as its `change` option says. With `own_code` it can't be seeded."""

import dataclasses

from torchvision.transforms import v2

from loaderbench.toolkit.file_dataset import FileDataset
from loaderkit.media.image.transform import Composed

ABOUT = {"format": "files"}

CHANGES = {
    "nothing": (1, v2.RandomHorizontalFlip()),
    "larger crops": (0, v2.RandomResizedCrop(40, scale=(0.5, 1))),
    "no flip": (1, v2.Identity()),
    "half the jitter": (2, v2.ColorJitter(0.3, 0.3, 0.3)),
    "no erasing": (-1, v2.Identity()),
}


def read(request):
    steps = list(request.given.transforms)
    place, step = CHANGES[request.options["change"]]
    steps[place] = step
    request = dataclasses.replace(request, given=v2.Compose(steps))
    dataset = FileDataset(request)
    if request.options["own_code"]:
        dataset.transform = Composed(request.given, request.dataset, tuned=False)
    return request.shuffled_feed(dataset)
