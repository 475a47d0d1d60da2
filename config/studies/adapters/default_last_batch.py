"""A mistake: DALI's default policy fills an epoch's last batch up with samples that it has delivered."""

from nvidia.dali.plugin.pytorch import LastBatchPolicy

from loaderbench.toolkit.api import Feed, Request
from loaderkit.libraries.dali import images

ABOUT = {"packages": ["nvidia-dali-cuda120|nvidia-dali-cuda130"], "format": "files", "workers": "threads"}


def read(request: Request) -> Feed:
    return images.read(request, LastBatchPolicy.FILL)
