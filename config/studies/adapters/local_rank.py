"""A mistake: the sampler is given the rank on its own node. On one node that is the same number, so it goes unseen."""

from collections.abc import Iterable

from torch.utils.data import DataLoader, DistributedSampler

from loaderbench.toolkit.api import Batch, Feed, Request
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {"packages": ["torch"], "format": "files"}


def read(request: Request) -> Feed:
    dataset = FileDataset(request)
    sampler = DistributedSampler(dataset, request.ranks, request.local_rank, seed=request.seed)
    loader = DataLoader(dataset, sampler=sampler, **request.loader_settings())

    def epoch(number: int) -> Iterable[Batch]:
        sampler.set_epoch(number)
        return loader

    return Feed(request.finish(epoch), request.read_ahead)
