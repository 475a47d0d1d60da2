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
    "tuned": "threads for processes, torchvision's decoder, written straight into reused buffers",
}


def read(request: Request) -> Feed:
    dataset, fill = FileDataset(request), request.batch_filler() if request.tuned else None

    def load(indices: list[int]) -> Batch:
        examples = (dataset[index] for index in indices)
        return fill(examples) if fill else collate(list(examples))

    sampler = DistributedSampler(dataset, request.ranks, request.rank, seed=request.seed)
    node = nodes.Batcher(nodes.SamplerWrapper(sampler), request.batch_size, drop_last=False)
    node = nodes.ParallelMapper(node, load, num_workers=request.workers, method="thread" if fill else "process")
    if request.device.type == "cuda" and not fill:
        node = nodes.PinMemory(node)
    if request.workers:
        node = nodes.Prefetcher(node, prefetch_factor=request.prefetch * request.workers)
    loader = nodes.Loader(node)

    def epoch(number: int) -> Iterable[Batch]:
        return loader  # SamplerWrapper moves the sampler on to the next epoch

    notes = ["workers are threads"] if fill else []
    return Feed(request.finish(epoch), request.read_ahead + 2 * request.workers * request.batch_size, notes)
