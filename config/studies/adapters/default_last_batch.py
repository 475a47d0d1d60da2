"""A mistake: DALI's default policy fills an epoch's last batch up with samples that it has delivered."""

from loaderbench.toolkit.api import Feed, Request
from loaderkit.libraries import dali

ABOUT = {"packages": ["nvidia-dali-cuda120|nvidia-dali-cuda130"], "format": "files", "workers": "threads"}


def read(request: Request) -> Feed:
    return dali.read(request, dali.LastBatchPolicy.FILL)
