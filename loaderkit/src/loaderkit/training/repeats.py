"""Noticing a script that makes a new loader for each epoch, and so trains on one epoch over and over."""

from pathlib import Path

from loaderkit.dataset.left_out import warn
from loaderkit.feeding.request import Request


class RepeatWatch:
    """Watches the passes of a recipe's training loaders, as long as the script doesn't say which epoch they are."""

    def __init__(self) -> None:
        self._read_once: set[tuple[Path, int]] = set()  # the data and seed of loaders that stopped after epoch 0

    def pass_starts(self, request: Request, epoch: int) -> None:
        key = (request.dataset.folder, request.seed)
        if epoch > 0:
            self._read_once.discard(key)
        elif key in self._read_once:
            warn(
                request.dataset.origin,
                "this loader repeats the order and the augmentation of an earlier one, as each starts at epoch 0. "
                "If you make a loader for each epoch, call its set_epoch(epoch)",
            )

    def pass_ends(self, request: Request, epoch: int) -> None:
        if epoch == 0:
            self._read_once.add((request.dataset.folder, request.seed))
