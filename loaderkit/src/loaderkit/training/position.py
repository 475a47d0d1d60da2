"""Where a loader is in its epochs."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Position:
    """Where a loader is. These fields are the keys of a saved state."""

    epoch: int = 0
    step: int = 0  # how many of the epoch's batches have been delivered
    ended: bool = False
    library: Any = None  # the library's state, as loaded, or as saved when the pass ended or was left early

    @property
    def next_epoch(self) -> int:
        return self.epoch + 1 if self.ended else self.epoch

    @property
    def is_mid_epoch(self) -> bool:
        return self.step > 0 and not self.ended

    def leads_to(self, epoch: int) -> bool:
        """Returns whether a pass over that epoch would go on from here."""
        return epoch in (self.epoch, self.next_epoch)
