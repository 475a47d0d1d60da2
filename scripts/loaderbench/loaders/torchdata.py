"""TorchData's nodes, laid out as in its guide to migrating from DataLoader."""

from collections.abc import Iterable

from torch.utils.data import DistributedSampler
from torchdata import nodes

from loaderbench.toolkit.api import Batch, Feed, Request, collate
from loaderbench.toolkit.file_dataset import FileDataset

ABOUT = {
    "packages": ["torchdata"],
    "s3_packages": ["s3torchconnector"],
    "format": "files",
    "notes": ["torchdata.nodes; the DataPipes that the paper used no longer exist"],
}


def read(request: Request) -> Feed:
    dataset = FileDataset(request)

    def load(indices: list[int]) -> Batch:
        return collate([dataset[index] for index in indices])

    sampler = DistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
    node = nodes.Batcher(nodes.SamplerWrapper(sampler), request.batch_size, drop_last=False)
    node = nodes.ParallelMapper(node, load, num_workers=request.workers, method="process")
    if request.device.type == "cuda":
        node = nodes.PinMemory(node)
    if request.workers:
        node = nodes.Prefetcher(node, prefetch_factor=request.prefetch * request.workers)
    loader = nodes.Loader(node)

    def epoch(number: int) -> Iterable[Batch]:
        return loader  # SamplerWrapper moves the sampler on to the next epoch

    return Feed(epoch, request.read_ahead + 2 * request.workers * request.batch_size)
