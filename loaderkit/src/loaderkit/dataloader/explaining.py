"""The text of `DataLoader.explain`."""

from typing import TYPE_CHECKING, Any

import torch

from loaderkit.dataloader import decoding_ahead, kept_workers, known_datasets
from loaderkit.dataloader.fetching import is_default_collation
from loaderkit.dataloader.image_work import ImageWork
from loaderkit.errors import some_of
from loaderkit.media.image.fast.explaining import Trial, try_forms
from loaderkit.media.image.fast.finding import places_in

if TYPE_CHECKING:
    from loaderkit.dataloader.loader import DataLoader

NOTHING_FOUND = (
    "No transform of torchvision's that would gain was found among its attributes. "
    "Wrap one that it reaches in another way in loaderkit.faster()."
)


def explain(loader: "DataLoader[Any]") -> str:
    work = ImageWork(loader.dataset, is_batched=loader.batch_sampler is not None, cache=None)
    sources = _sources_in(loader.dataset) if work.reads_samples else []
    trials = []
    for source, name in sources:
        if source.transform is not None:
            trials.append((f"{name}.transform", try_forms(source.transform)))
    ends_in_floats = len(trials) == len(sources) and all(trial.ends_in_floats for _, trial in trials)
    fills_batches = work.reads_samples and ends_in_floats and is_default_collation(loader.collate_fn)
    for place, held, _ in work.loans.loans:
        transforms = held if type(held) is tuple else [held]
        trials += [(place.name, try_forms(transform)) for transform in transforms]

    lines = list(dict.fromkeys(_reading(loader, source) for source, _ in sources))
    if not work.reads_samples:
        lines.append(f"{type(loader.dataset).__name__}: its own code reads each sample.")
        if not trials:
            lines.append(NOTHING_FOUND)
    lines += _steps(trials)
    lines.append(f"Batches: {_batches(loader, fills_batches)}")
    lines.append(f"Workers: {_workers(loader, work)}")
    lines.append(f"Cache: {_cache(loader)}")
    return "\n".join(lines)


def _sources_in(dataset: Any) -> list[tuple[Any, str]]:
    """Returns the ImageFolders and CIFARs that hold the Dataset's samples, each with its name."""
    readers = (known_datasets.FOLDER, known_datasets.CIFAR)
    parts = known_datasets.parts_of(dataset)
    return [(part, name) for part, name in parts if known_datasets.reader_of(part) in readers]


def _reading(loader: "DataLoader[Any]", source: Any) -> str:
    name = type(source).__name__
    if known_datasets.reader_of(source) == known_datasets.CIFAR:
        return f"{name}: its arrays are read directly."
    if not known_datasets.opens_with_pillow(source.loader):
        return f"{name}: its own `loader` opens each file."
    threads = decoding_ahead.thread_count(getattr(loader.batch_sampler, "batch_size", decoding_ahead.FEWEST_FILES))
    if loader.cache is not None:
        decoding = "whole while the cache has room for it"
    elif loader.num_workers == 0 and threads:
        decoding = f"ahead, on {threads} threads"
    else:
        decoding = "only down to its crop's last row"
    return f"{name}: a JPEG is decoded {decoding}, and a large one at a smaller scale. Pillow opens other files."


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
            outcome = "faster" if reason is None else f"as written: {reason}"
            lines.append(f"  {step:{width}}  {outcome}")
    return lines


def _batches(loader: "DataLoader[Any]", fills_batches: bool) -> str:
    has_device = loader.device is not None and torch.device(loader.device).type != "cpu"
    if fills_batches and has_device:
        return f"the images go to {loader.device} as uint8, and are normalised there."
    if fills_batches:
        return "each image is normalised straight into its batch."
    collate_fn = getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)
    if has_device:
        return f"{collate_fn} makes them, and they are moved to {loader.device}."
    return f"{collate_fn} makes them."


def _workers(loader: "DataLoader[Any]", work: ImageWork) -> str:
    if loader.num_workers == 0:
        return "none; the training process does the work."
    words = f"{loader.num_workers} of torch's processes, which reuse the memory of batches that you have dropped."
    if kept_workers.fingerprint(loader, work, start_method="") is not None:
        words += " They go on to the next epoch if it starts at once and nothing has changed."
    return words


def _cache(loader: "DataLoader[Any]") -> str:
    slot = loader._current_cache_slot()
    if slot.size is None:
        return "off."
    used = 0 if slot.cache is None else slot.cache.used_bytes
    words = f"{used / 1e6:,.0f} of {slot.size / 1e6:,.0f} MB in use."
    places = places_in(loader.dataset, "dataset")
    if any(known_datasets.opens_with_pillow(place.holder[place.key]) for place in places):
        return f"{words} It holds ImageFolder's decoded images, and the results of loaderkit.cached functions."
    return f"{words} No ImageFolder was found, so it holds only the results of loaderkit.cached functions."
