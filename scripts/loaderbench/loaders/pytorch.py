"""PyTorch's own DataLoader, over loose JPEG files."""

from loaderbench.toolkit.api import Feed, Request
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {
    "packages": ["torch"],
    "s3_packages": ["s3torchconnector"],
    "format": "files",
    "tuned": "torchvision's decoder, uint8 until the batch, persistent workers",
}


def read(request: Request) -> Feed:
    return request.shuffled_feed(FileDataset(request))
