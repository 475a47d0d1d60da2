"""Numbers and names as people read them."""

from typing import Any

from loaderbench.schema.cell import format_workers
from loaderkit.media.traits import TRAITS

BASELINES = {  # by transform
    "paper": "the paper's float64 DataLoader",
    "tokenise": "a plain DataLoader with tokenizer.encode",
    **dict.fromkeys(("waveform", "clip"), "a plain DataLoader with torchcodec"),
}


def format_rate(rate: float) -> str:
    if rate >= 1e9:
        return f"{rate / 1e9:,.1f}G"
    if rate >= 1e6:
        return f"{rate / 1e6:,.{2 if rate < 1e7 else 1}f}M"
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def name_rate_of(cell: Any) -> str:
    """Such as tokens/s. Rates that people read are in this unit."""
    return TRAITS[cell["medium"]].rate


def format_interval(low: float, high: float) -> str:
    return f"95%: {format_rate(low)} to {format_rate(high)}" if low > 0 else "one repeat"


def format_ratio(value: float, low: float, high: float) -> str:
    """Empty if it isn't known."""
    return f"{value:.2f}×" * (value > 0) + f" ({low:.2f} to {high:.2f})" * (0 < low < high)


def format_efficiency(value: float, low: float, high: float) -> str:
    return f"{value:.0%} efficient" + f" ({100 * low:.0f} to {100 * high:.0f})" * (0 < low < high)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def format_tuning(workers: int, batch_size: int) -> str:
    return f"{format_workers(workers)}, batch {batch_size}"


def name_images(shrink: str) -> str:
    return {"none": "the original files", "tokens": "the tokens"}.get(shrink, f"the copy shrunk to {shrink}")


def name_baseline(transform: str) -> str:
    """What PyTorch's default recipe is."""
    return BASELINES.get(transform, "torchvision's tutorial DataLoader")
