"""PyTorch's DataLoader over loose videos, which PyAV decodes."""

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["av"],
    "s3_packages": ["s3torchconnector"],
    "env": "pytorch",
    "api": "av.open in a torch DataLoader",
    "format": "files",
    "reads": ["files"],
    "unsupported": {"images": "it is for video"},
    "tuned": "keeps its workers between epochs",
    "seeded": True,
    "race_order": 10,
    "media": {"video": {"options": {"decoder": "pyav"}}},
}


def read(request: Request) -> Feed:
    return request.shuffled_feed(FileDataset(request))
