"""The training loader of a library that can resume."""

from collections.abc import Generator, Iterable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from loaderkit.dataset.manifest import MANIFEST, Options, UserError, content_hash
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed
from loaderkit.training.earlier_states import earlier_digest
from loaderkit.training.loader import Loader


def can_resume(about: Options, options: Options) -> bool:
    return bool(about.get("resume")) and about.get("resume_options", {}).items() <= options.items()


@dataclass
class Position:
    epoch: int = 0
    step: int = 0  # batches of it that have been delivered
    ended: bool = False
    library: Any = None  # its state: where it was loaded, or where the pass was left or ended


class ResumableLoader(Loader):
    """It is another class, as frameworks such as Lightning ask every loader that has `state_dict` for its state."""

    def __init__(self, *arguments: Any, with_other: list[str]) -> None:
        super().__init__(*arguments)
        self._with_other, self._at = with_other, Position()
        self._loaded: Position | None = None  # that the next pass goes on from
        self._has_read = self._live = self._may_peek = False
        self._resumed_in = -1

    @property
    def epoch(self) -> int:
        """That of the next pass."""
        return self._epoch

    def set_epoch(self, number: int) -> None:
        super().set_epoch(number)
        if not (self._live or self._loaded or number in (self._at.epoch, self._at.epoch + self._at.ended)):
            self._at = Position(number)

    def state_dict(self) -> Options:
        """Where it is after the last batch that it gave."""
        at = self._at if self._at.step else Position(self._at.epoch if self._live else self._epoch)
        if at.step and at.library is None and not at.ended:
            if not (self._live and self._feed.state_dict):
                raise UserError("this loader has no state now: it failed, or keeps none in the middle of an epoch")
            at = replace(at, library=self._feed.state_dict())
        return deepcopy(vars(at) | {"setting": self._setting()})

    def load_state_dict(self, state: Options) -> None:
        """The next pass goes on from there. After an epoch's last batch, it is the next epoch."""
        self._end_pass()
        at = Position(**{key: deepcopy(value) for key, value in state.items() if key != "setting"})
        then, now = state["setting"], self._setting()
        changed = {name for name in now if then[name] != now[name]}
        if "dataset" in changed and at.step and then["dataset"] == earlier_digest(self.dataset, self._library):
            changed.remove("dataset")
        if refused := sorted(changed - {*self._with_other}) if at.step and not at.ended else []:
            differences = ", ".join(f"{name} ({then[name]} then, {now[name]} now)" for name in refused)
            raise UserError(
                f"this state is from the middle of an epoch with another {differences}. "
                f"To start that epoch again, call set_epoch({at.epoch}) and load no state"
            )
        # All ranks must decide alike, whoever's state each was given, or they would split different orders.
        if at.ended and (changed - {"rank"} or (now["ranks"] > 1 and "rank" not in self._with_other)):
            at.library = None
        self._at, self._epoch, self._loaded, self._may_peek = at, at.epoch + at.ended, at, True

    @cached_property
    def _data(self) -> str:
        return content_hash((self.dataset.folder / MANIFEST).read_bytes())

    @property
    def _library(self) -> str:
        return self._read.__module__.rpartition(".")[2]

    def _setting(self) -> Options:
        request, (rank, ranks) = self._request, self._place()
        return {
            "dataset": self._data,
            "library": f"{self._library} (tuned)" if request.tuned else self._library,
            "seed": request.seed,
            "global batch": request.batch_size * ranks,
            "workers": request.workers,
            "ranks": ranks,
            "rank": rank,
        }

    def _read_epoch(self, number: int) -> Generator[Batch, None, None]:
        loaded, self._loaded = self._loaded, None
        if loaded and not (loaded.step and number in (loaded.epoch, loaded.epoch + loaded.ended)):
            loaded = None  # another epoch was asked for
        if self._has_read and (loaded or number <= self._resumed_in):  # only a new feed takes a state, and it keeps it
            self._drop_feed()
            self._resumed_in = -1
        self._has_read = True
        if loaded and loaded.ended and number == loaded.epoch:  # nothing is left of it
            self._loaded = loaded
            return
        if loaded and loaded.library is not None:
            assert self._feed.load_state_dict
            self._feed.load_state_dict(deepcopy(loaded.library))
            self._resumed_in = loaded.epoch
            if loaded.ended:
                list(self._feed.epoch(loaded.epoch))
        self._at = replace(loaded) if loaded and not loaded.ended else Position(number)
        with (
            closing(super()._read_epoch(number)) as read,
            closing(self._counted(read, self._at, self._feed)) as batches,
        ):
            for first in islice(batches, 1 if loaded and self._may_peek else 0):
                # A script may only be looking at a batch, and must not lose its place for that.
                self._may_peek, self._loaded, self._epoch = False, loaded, number
                yield first
                self._loaded, self._epoch = None, number + 1
            yield from batches

    def _counted(self, batches: Iterable[Batch], at: Position, feed: Feed) -> Generator[Batch, None, None]:
        """Once a pass is over, a library may have stopped its workers or moved on, so its state is taken before."""
        self._live = True
        try:
            for batch in batches:
                at.step, at.library = at.step + 1, None
                if at.step == feed.steps and feed.state_dict:
                    at.ended, at.library = True, deepcopy(feed.state_dict())
                yield batch
            at.ended = True
        except GeneratorExit:  # the loop was left
            if feed.state_dict and not at.ended:
                at.library = deepcopy(feed.state_dict())
            raise
        finally:
            self._live = False
