"""PyTorch's DataLoader over loose videos, which PyAV decodes."""

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.feeding.feeds import shuffled_feed
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["av"],
    "s3_packages": ["s3torchconnector"],
    "env": "pytorch",
    "api": "av.open in a torch DataLoader",
    "format": "files",
    "reads": ["files"],
    "unsupported": {"images": "it is for video"},
    "tuned": "persistent workers",
    "media": {"video": {"options": {"decoder": "pyav"}}},
}


def read(request: Request) -> Feed:
    return shuffled_feed(request, FileDataset(request))
