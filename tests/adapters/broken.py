"""A loader that runs well but delivers the wrong thing, in the way that its `flaw` option names."""

import dataclasses

import torch

from loaderbench.toolkit.api import Feed, collate
from loaderbench.toolkit.file_dataset import FileDataset
from loaderbench.toolkit.transforms import Transform

ABOUT = {"format": "files"}


def read(request):
    flaw = request.options["flaw"]
    if flaw == "ignores_filter":
        request = dataclasses.replace(request, filter=None)
    dataset = FileDataset(request)
    mean = torch.tensor(request.dataset.mean).view(3, 1, 1)
    std = torch.tensor(request.dataset.std).view(3, 1, 1)
    if flaw in ("skips_flip", "skips_cutout", "skips_crop"):
        dataset.transform = Transform(request.dataset, augment=False)
    feed = request.shuffled_feed(dataset)

    def spoil(batch):
        images = batch.images
        if flaw == "mislabels":
            batch.labels[batch.ids == 7] += 1
        elif flaw == "swaps_channels":
            images = ((images * std + mean).flip(1) - mean) / std
        elif flaw == "skips_normalising":
            images = images * std + mean
        elif flaw == "skips_flip" and request.augment:
            images[:, :, 4:12, 4:12] = 0
        elif flaw == "skips_cutout" and request.augment:
            images[::2] = images[::2].flip(3)
        elif flaw == "mixes_up_images":
            images = images.roll(1, 0)
        elif flaw == "float64":
            images = images.double()
        elif flaw == "leaves_boxes_unflipped" and request.augment:
            images = images.flip(3)
        elif flaw == "constant_boxes":
            batch = batch._replace(boxes=[torch.tensor([1.0, 1, 9, 9]).expand_as(boxes) for boxes in batch.boxes])
        return batch._replace(images=images)

    def epoch(number):
        if flaw == "barely_shuffles":
            stretches = torch.arange(len(dataset)).split(request.batch_size)
            order = [stretch[torch.randperm(len(stretch))].tolist() for stretch in stretches]
            return torch.utils.data.DataLoader(dataset, batch_sampler=order, collate_fn=collate)
        batches = [spoil(batch) for batch in feed.epoch(0 if flaw == "never_reshuffles" else number)]
        if flaw == "repeats":
            return [*batches, batches[0]]
        return batches[1:] if flaw == "drops" or (flaw == "uneven_ranks" and request.rank) else batches

    return Feed(epoch, 0)
