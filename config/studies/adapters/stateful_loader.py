"""TorchData's other way of resuming: StatefulDataLoader, in the place of PyTorch's DataLoader."""

from collections.abc import Iterable

from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from loaderbench.toolkit.api import Batch, Feed, Request
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {
    "packages": ["torchdata"],
    "api": "torchdata.stateful_dataloader.StatefulDataLoader",
    "format": "files",
    "tuned": "runs torchvision's steps in faster forms; keeps images as uint8; keeps its workers",
    "resume": "StatefulDataLoader.state_dict",
}


def read(request: Request) -> Feed:
    dataset = FileDataset(request)
    sampler = StatefulDistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
    loader = request.data_loader(dataset, StatefulDataLoader, sampler=sampler)

    def epoch(number: int) -> Iterable[Batch]:
        request.set_epoch(number)
        sampler.set_epoch(number)
        return loader

    return Feed(
        request.finish(epoch), request.read_ahead, state_dict=loader.state_dict, load_state_dict=loader.load_state_dict
    )
