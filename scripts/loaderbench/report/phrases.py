"""Numbers and names as people read them."""

from collections.abc import Iterable

from loaderbench.schema.cell import AXES, format_workers, phrase
from loaderbench.schema.rows import SCENARIO, CellRow
from loaderkit.media.traits import TRAITS

BASELINES = {  # by transform
    "paper": "the paper's float64 DataLoader",
    "tokenise": "a plain DataLoader with tokenizer.encode",
    "waveform": "a plain DataLoader with torchcodec",
    "clip": "a plain DataLoader with torchcodec",
}


def format_rate(rate: float) -> str:
    if rate >= 1e9:
        return f"{rate / 1e9:,.1f}G"
    if rate >= 1e7:
        return f"{rate / 1e6:,.1f}M"
    if rate >= 1e6:
        return f"{rate / 1e6:,.2f}M"
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def name_rate_of(cell: CellRow) -> str:
    """Return the unit in which people read this cell's rates, such as "tokens/s"."""
    return TRAITS[cell.medium].rate


def format_interval(low: float, high: float) -> str:
    return f"95%: {format_rate(low)} to {format_rate(high)}" if low > 0 else "one repeat"


def format_ratio(value: float, low: float, high: float) -> str:
    """Return a text such as "1.50× (1.40 to 1.61)", without the parts that are not known."""
    text = f"{value:.2f}×" if value > 0 else ""
    if 0 < low < high:
        text += f" ({low:.2f} to {high:.2f})"
    return text


def format_efficiency(cell: CellRow) -> str:
    """Return how well a cell on several nodes scales, such as "75% efficient (70 to 80)"."""
    text = f"{cell.efficiency:.0%} efficient"
    if 0 < cell.efficiency_low < cell.efficiency_high:
        text += f" ({100 * cell.efficiency_low:.0f} to {100 * cell.efficiency_high:.0f})"
    return text


def format_loading_gain(cell: CellRow) -> str:
    """Return what a cell's loading nodes have gained, and over which cell."""
    ratio = format_ratio(cell.loading_gain, cell.loading_gain_low, cell.loading_gain_high)
    return f"{ratio} the fastest without loading nodes ({cell.loading_gain_over})"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.2g} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.1f} h"


def format_tuning(workers: int, batch_size: int) -> str:
    return f"{format_workers(workers)}, batch {batch_size}"


def format_versions(packages: dict[str, str]) -> str:
    return " ".join(f"{name}={version}" for name, version in packages.items())


def join_present(texts: Iterable[str], separator: str = ", ") -> str:
    """Join the texts that are not empty."""
    return separator.join(text for text in texts if text)


def name_images(shrink: str) -> str:
    """Return the data that a value of `shrink` stands for, in words."""
    return {"none": "the original files", "tokens": "the tokens"}.get(shrink, f"the copy shrunk to {shrink}")


def name_baseline(transform: str) -> str:
    """Return what PyTorch's default recipe is with this transform, in words."""
    return BASELINES.get(transform, "torchvision's tutorial DataLoader")


def describe_scenario(cell: CellRow, without: Iterable[str] = ()) -> str:
    """Return what a cell shares with those that it is ranked with, in words, leaving out the axes in `without`."""
    parts = {axis: phrase(axis, getattr(cell, axis)) for axis in SCENARIO if axis in AXES}
    if cell.transform == TRAITS[cell.medium].transform:  # the medium's usual transform goes without saying
        del parts["transform"]
    if not cell.has_consumer:
        parts["consumer"] = "no model"
    if cell.bound_unit != "seconds":
        parts["bound"] = cell.bound
    parts["outdated"] = cell.outdated
    return join_present(text for axis, text in parts.items() if axis not in without)
