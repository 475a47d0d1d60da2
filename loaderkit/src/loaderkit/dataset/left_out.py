"""The samples that a scan left out as unreadable: warning of them, and stopping if they are too many.

A *trace* is what is tolerated by default: at most 1% of the samples, or a single sample among five or more.
"""

import math
import sys
from dataclasses import dataclass

from loaderkit.dataset.source import Source
from loaderkit.errors import UserError, some_of

TRACE = 0.01  # of the samples
FEWEST_TO_SPARE_ONE = 5  # among so many samples, a single unreadable one counts as a trace too
MOST_NAMED = 20


def is_a_trace(unreadable: int, total: int) -> bool:
    """Returns whether so few samples are unreadable that a run goes on by default."""
    return unreadable <= TRACE * total or (unreadable == 1 and total >= FEWEST_TO_SPARE_ONE)


def is_allowed(unreadable: int, total: int, max_unreadable: float | None) -> bool:
    """Returns whether no more than that share of the samples is unreadable. None allows a trace."""
    if max_unreadable is None:
        return is_a_trace(unreadable, total)
    return unreadable / total <= max_unreadable


def warn(path: str, text: str) -> None:
    """Prints a warning about the data at that path."""
    print(f"Warning for {path}: {text}.", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class LeftOut:
    kept: int
    boxes: int  # of the samples that are kept
    unreadable: list[str]  # each one's name, with the reason
    cut_off: list[str]  # the entries of `unreadable` that may each hide an unknown number of samples
    tally: dict[str, int]  # what else was left out or dropped, by the reason
    warnings: list[str]
    # If the files were only listed: how many random ones were decoded, and how many of those were unreadable.
    spot_checked: int = 0
    spot_failures: int = 0

    @property
    def total(self) -> int:
        return self.kept + len(self.unreadable)

    def require_little(self, source: Source, max_unreadable: float | None) -> None:
        """Raises if more than that share of the samples is unreadable. None allows a trace."""
        count = len(self.unreadable)
        nouns = f"{source.traits.noun}s"
        if self.cut_off and max_unreadable != 1:
            raise UserError(
                f"an unknown number of the {nouns} in {source.path} can't be read: {some_of(self.cut_off)}. "
                "Restore the files, or call make_loader(max_unreadable=1) to go on with whatever can be read"
            )
        if not is_allowed(count, self.total, max_unreadable):
            share = math.ceil(100 * count / self.total) / 100
            at_least = "at least " if 0 < self.spot_checked < self.total else ""
            raise UserError(
                f"{at_least}{count:,} of the {self.total:,} {nouns} in {source.path} can't be read: "
                f"{some_of(self.unreadable)}. "
                f"Restore them, or call make_loader(max_unreadable={share}) to leave that share out"
            )

    def loss_since(self, earlier: "LeftOut", source: Source) -> tuple[float, str]:
        """Returns the fraction of samples or boxes lost since an earlier scan, whichever is larger, and a message."""
        counts = {f"{source.traits.noun}s": (self.total, earlier.kept), "boxes": (self.boxes, earlier.boxes)}
        losses = []
        for nouns, (now, then) in counts.items():
            if then:
                losses.append((1 - now / then, f"{source.path} has {now:,} {nouns}, and had {then:,}"))
        return max(losses)

    def say(self, source: Source) -> None:
        """Prints a warning for each thing that was left out."""
        if self.unreadable:
            names = some_of(self.unreadable, MOST_NAMED)
            warn(source.path, f"left out as unreadable ({len(self.unreadable):,}): {names}")
        for reason, count in self.tally.items():
            warn(source.path, f"{reason} ({count:,})")
        for warning in self.warnings:
            warn(source.path, warning)
