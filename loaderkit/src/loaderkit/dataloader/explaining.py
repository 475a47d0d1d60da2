"""The text of `DataLoader.explain`."""

from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import default_collate

from loaderkit.dataloader import kept_workers, known_datasets
from loaderkit.dataloader.image_work import ImageWork
from loaderkit.errors import some_of
from loaderkit.media.image.fast.explaining import Trial, try_forms

if TYPE_CHECKING:
    from loaderkit.dataloader.loader import DataLoader

NOTHING_FOUND = (
    "No transform of torchvision's that would gain was found among its attributes. "
    "Wrap one that it reaches in another way in loaderkit.faster()."
)


def explain(loader: "DataLoader[Any]") -> str:
    work = ImageWork(loader.dataset, is_batched=loader.batch_sampler is not None, cache=None)
    sources = []
    if work.reads_samples:
        parts = known_datasets.parts_of(loader.dataset)
        sources = [(part, name) for part, name in parts if hasattr(part, "target_transform")]
    trials = [(f"{name}.transform", try_forms(part.transform)) for part, name in sources if part.transform is not None]
    ends_in_floats = len(trials) == len(sources) and all(trial.ends_in_floats for _, trial in trials)
    fills_batches = work.reads_samples and ends_in_floats and loader.collate_fn is default_collate
    for place, own, _ in work.loans.loans:
        trials += [(place.name, try_forms(transform)) for transform in (own if type(own) is tuple else [own])]

    lines = list(dict.fromkeys(_reading(part) for part, _ in sources))
    if not work.reads_samples:
        lines.append(f"{type(loader.dataset).__name__}: its own code reads each sample.")
        if not trials:
            lines.append(NOTHING_FOUND)
    lines += _steps(trials)
    lines.append(f"Batches: {_batches(loader, fills_batches)}")
    lines.append(f"Workers: {_workers(loader, work)}")
    lines.append(f"Cache: {_cache(loader)}")
    return "\n".join(lines)


def _reading(dataset: Any) -> str:
    name = type(dataset).__name__
    if known_datasets.reader_of(dataset) == known_datasets.CIFAR:
        return f"{name}: its arrays are read directly."
    if not known_datasets.opens_with_pillow(dataset.loader):
        return f"{name}: its own `loader` opens each file."
    return (
        f"{name}: a JPEG is decoded only down to its crop's last row, and a large one at a smaller scale. "
        "Pillow opens other files."
    )


def _steps(trials: list[tuple[str, Trial]]) -> list[str]:
    """Returns a line for each step. Transforms that are alike, as in a ConcatDataset, are listed once."""
    names_by_verdicts: dict[Any, list[str]] = {}
    for name, trial in trials:
        names_by_verdicts.setdefault(tuple(trial.verdicts), []).append(name)
    lines = []
    for verdicts, names in names_by_verdicts.items():
        lines.append(f"{some_of(dict.fromkeys(names))}, on RGB images:")
        width = max((len(verdict.name) for verdict in verdicts), default=0)
        for step, reason in verdicts:
            lines.append(f"  {step:{width}}  {'faster' if reason is None else f'as written: {reason}'}")
    return lines


def _batches(loader: "DataLoader[Any]", fills_batches: bool) -> str:
    has_device = loader.device is not None and torch.device(loader.device).type != "cpu"
    if fills_batches and has_device:
        return f"the images go to {loader.device} as uint8, and are normalised there."
    if fills_batches:
        return "each image is normalised straight into its batch."
    collate_fn = getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)
    return f"{collate_fn} makes them" + (f", and they are moved to {loader.device}." if has_device else ".")


def _workers(loader: "DataLoader[Any]", work: ImageWork) -> str:
    if loader.num_workers == 0:
        return "none; the training process does the work."
    words = f"{loader.num_workers} of torch's processes, which reuse the memory of batches that you have dropped."
    if kept_workers.fingerprint(loader, work, start_method="") is not None:
        words += " They go on to the next epoch if it starts at once and nothing has changed."
    return words


def _cache(loader: "DataLoader[Any]") -> str:
    if loader._cache_bytes is None:
        return "off."
    used = loader._open_cache.used_bytes if loader._open_cache else 0
    words = f"{used / 1e6:,.0f} of {loader._cache_bytes / 1e6:,.0f} MB in use."
    return f"{words} It holds ImageFolder's decoded images, and the results of loaderkit.cached functions."
