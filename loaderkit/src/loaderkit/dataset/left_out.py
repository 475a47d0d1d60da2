"""What the check of a dataset left out: saying so, and stopping if it is more than a trace."""

import math
import sys
from dataclasses import dataclass

from loaderkit.dataset.index import some_of
from loaderkit.dataset.manifest import Source, UserError

TRACE = 0.01  # of the samples
FEWEST_TO_SPARE_ONE = 5  # among so many samples, a single unreadable one counts as a trace too
MOST_NAMED = 20


def is_a_trace(unreadable: int, total: int) -> bool:
    return unreadable <= TRACE * total or (unreadable == 1 and total >= FEWEST_TO_SPARE_ONE)


@dataclass(frozen=True)
class LeftOut:
    kept: int
    boxes: int  # of those that are kept
    unreadable: list[str]  # each one's name, with the reason
    cut_off: list[str]  # those of them that stand for an unknown number of samples
    tally: dict[str, int]  # what else was left out or dropped, by the reason
    warnings: list[str]

    def require_little(self, source: Source, max_unreadable: float | None) -> None:
        """Raises if more than that share of the samples is unreadable. None allows a trace."""
        count = len(self.unreadable)
        total = count + self.kept
        nouns = f"{source.traits.noun}s"
        if self.cut_off and max_unreadable != 1:
            raise UserError(
                f"an unknown number of the {nouns} in {source.path} can't be read: {some_of(self.cut_off)}. "
                "Restore the files, or call make_loader(max_unreadable=1) to go on with whatever can be read"
            )
        is_little = is_a_trace(count, total) if max_unreadable is None else count / total <= max_unreadable
        if not is_little:
            share = math.ceil(100 * count / total) / 100
            raise UserError(
                f"{count:,} of the {total:,} {nouns} in {source.path} can't be read: {some_of(self.unreadable)}. "
                f"Restore them, or call make_loader(max_unreadable={share}) to leave that share out"
            )

    def loss_since(self, earlier: "LeftOut", source: Source) -> tuple[float, str]:
        """Returns the share of an earlier check's samples or boxes that is no longer there, and that in words."""
        counts = {
            f"{source.traits.noun}s": (self.kept + len(self.unreadable), earlier.kept),
            "boxes": (self.boxes, earlier.boxes),
        }
        losses = (
            (1 - now / then, f"{source.path} has {now:,} {nouns}, and had {then:,}")
            for nouns, (now, then) in counts.items()
            if then
        )
        return max(losses)

    def say(self, source: Source) -> None:
        lines = [f"{reason} ({count:,})" for reason, count in self.tally.items()]
        if self.unreadable:
            names = some_of(self.unreadable, MOST_NAMED)
            lines.insert(0, f"left out as unreadable ({len(self.unreadable):,}): {names}")
        for line in lines + self.warnings:
            print(f"Warning for {source.path}: {line}.", file=sys.stderr)
