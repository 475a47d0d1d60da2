"""PyTorch's own DataLoader, over loose files, as in torchvision's tutorials."""

from collections.abc import Iterable

from torch.utils.data import DataLoader, DistributedSampler

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["torch"],
    "s3_packages": ["s3torchconnector"],
    "api": "torch.utils.data.DataLoader",
    "format": "files",
    "reads": ["files"],
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers; from S3, a batch's files at once",
    "nvjpeg": "workers only read; torchvision decodes each batch on the GPU, where it is also cropped and normalised",
    "media": {
        "text": {"tuned_options": {"prefetch": 8}},
        "audio": {},
        "video": {
            "options": {"decoder": "torchcodec"},
            "tuned": "torchcodec, uint8 until the batch, persistent workers",
        },
    },
}


def read(request: Request) -> Feed:
    if request.options.get("decoder") == "nvjpeg":
        from loaderkit.libraries.parts import nvjpeg

        return nvjpeg.read(request)
    dataset = FileDataset(request)
    sampler = DistributedSampler(dataset, request.ranks, request.rank, shuffle=True, seed=request.seed)
    loader = DataLoader(dataset, sampler=sampler, persistent_workers=request.persistent, **request.loader_settings())

    def epoch(number: int) -> Iterable[Batch]:
        sampler.set_epoch(number)
        return loader

    return Feed(request.finish(epoch), request.read_ahead, steps=len(loader))
