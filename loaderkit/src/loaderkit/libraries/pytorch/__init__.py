"""PyTorch's own DataLoader, over loose files, as in torchvision's tutorials."""

from loaderkit.dataset.loose_files import FileDataset
from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["torch"],
    "s3_packages": ["s3torchconnector"],
    "api": "torch.utils.data.DataLoader",
    "format": "files",
    "reads": ["files"],
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "keeps its workers between epochs; from S3, fetches a batch's files at once"
    ),
    "nvjpeg": "workers only read; torchvision decodes each batch on the GPU, where it is also cropped and normalised",
    "nvjpeg_options": {"decoder": "nvjpeg"},
    "seeded": True,
    "race_order": 0,
    "media": {
        "text": {"tuned_options": {"prefetch": 8}},
        "audio": {},
        "video": {
            "options": {"decoder": "torchcodec"},
            "tuned": "keeps clips as uint8 until they are batched; keeps its workers between epochs",
        },
    },
}


def read(request: Request) -> Feed:
    if request.options.get("decoder") == "nvjpeg":
        from loaderkit.libraries.pytorch import nvjpeg

        return nvjpeg.read(request)
    return request.shuffled_feed(FileDataset(request))
