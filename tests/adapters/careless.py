"""A DataLoader whose examples have one fault, which its option names. It takes any medium."""

import numpy as np

from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"format": "files", "media": {"text": {}, "audio": {}, "video": {}}}

FAULTS = {
    "no end token": lambda example: {"values": example["values"][:-1]},
    "truncated": lambda example: {"values": example["values"][:2000]},
    "louder": lambda example: {"values": example["values"] * np.float32(1.1)},
    "late": lambda example: {"values": np.roll(example["values"], 2)},
    "backwards": lambda example: {
        "image": example["image"].reshape(3, 16, -1)[:, ::-1].reshape(example["image"].shape)
    },
    "mirrored": lambda example: {"image": example["image"][..., ::-1].copy()},
}


def read(request):
    fault = request.options["fault"]

    class Careless(FileDataset):
        def example(self, fetched):
            example = super().example(fetched)
            return example | FAULTS[fault](example)

    return request.shuffled_feed(Careless(request))
