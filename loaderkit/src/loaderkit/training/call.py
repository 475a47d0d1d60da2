"""The arguments of one call of `make_loader`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from loaderkit.errors import UserError
from loaderkit.media.traits import TRAITS


@dataclass(frozen=True)
class Call:
    """The arguments, with the recipe's values in place of those that were not given."""

    root: str
    train: bool
    transform: Any  # None stands for the recipe's, which validation uses without its random steps
    batch_size: int
    split: str | None
    seed: int
    classes: list[str] | None
    shrink: str
    max_unreadable: float | None
    num_workers: int
    drop_last: bool
    collate_fn: Callable[[list[Any]], Any] | None

    def check(self, medium: str) -> None:
        """Raises UserError for a bad argument, before any data is read."""
        _require_whole_number("batch_size", self.batch_size, least=1)
        _require_whole_number("num_workers", self.num_workers, least=0)
        _require_whole_number("seed", self.seed, least=0)
        if self.transform is not None and not TRAITS[medium].has_other_transforms:
            raise UserError(f"`transform` is for images; apply yours to the batches of {medium}")
        for name, function in (("transform", self.transform), ("collate_fn", self.collate_fn)):
            if function is not None and not callable(function):
                raise UserError(f"`{name}` must be callable, not {function!r}")
        if self.max_unreadable is not None:
            _require_share("max_unreadable", self.max_unreadable)


def _require_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UserError(f"`{name}` is a share from 0 to 1, not {value!r}")


def _require_whole_number(name: str, value: Any, least: int) -> None:
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not is_whole or operator.index(value) < least:
        raise UserError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
