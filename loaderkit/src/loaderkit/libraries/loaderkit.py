"""Our own `loaderkit.DataLoader`, over the same loose files as PyTorch's, and in PyTorch's env."""

from collections.abc import Iterator

from loaderkit import DataLoader
from loaderkit.dataset.loose_files import FileDataset
from loaderkit.feeding.batching import Example
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["torch"],
    "s3_packages": ["s3torchconnector"],
    "env": "pytorch",
    "api": "loaderkit.DataLoader",
    "format": "files",
    "reads": ["files"],
    "notes": ["ours: it is part of this project, and is audited and timed like the others"],
    "tuned": (
        "runs torchvision's steps in faster forms; decodes a JPEG only as far as its crop needs; "
        "on a CPU, normalises each image straight into its batch's shared memory; for a GPU, sends uint8; "
        "keeps its workers between epochs; from S3, fetches a batch's files at once"
    ),
    "seeded": True,
    "race_order": 5,
    "media": {
        "text": {"tuned_options": {"prefetch": 8}},
        "audio": {},
        "video": {
            "options": {"decoder": "torchcodec"},
            "tuned": "keeps clips as uint8 until they are batched; keeps its workers between epochs",
        },
    },
}


class LazyFileDataset(FileDataset):
    """Makes each example only when the collate function asks for it, so that its pixels are still in the cache."""

    def __getitems__(self, indices: list[int]) -> Iterator[Example]:  # type: ignore[override]
        return self.examples(indices)


def read(request: Request) -> Feed:
    transform = request.transform
    transform.where = transform.where_in_our_loader()
    # For a GPU the workers stack uint8, and the training process pins it. A worker must not touch CUDA.
    normalises_in_workers = transform.deferred is not None and request.device.type == "cpu"
    if not normalises_in_workers:
        return request.shuffled_feed(FileDataset(request), loader_class=DataLoader)
    fast_steps = getattr(transform, "fast_steps", None)
    if fast_steps is not None:
        fast_steps.keeps_planes = True  # as for ImageFolder; interleaving the channels again would take longer
    fill = request.batch_filler()
    return request.shuffled_feed(LazyFileDataset(request), loader_class=DataLoader, collate_fn=fill)
