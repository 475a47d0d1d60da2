"""The training loader of a library that can resume.

A saved state is a `Position` and the settings that it depends on. `load_state_dict` only remembers the position. The
next pass (one iteration over the loader) hands the library's part of it to a new feed. If that pass is left after one
batch, it counts as a *peek*, and the pass after it resumes from the same position.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

from loaderkit.dataset.manifest import MANIFEST, Dataset
from loaderkit.dataset.source import Options, content_hash
from loaderkit.errors import UserError
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed
from loaderkit.media.medium import medium_of
from loaderkit.training.earlier_states import earlier_digest
from loaderkit.training.loader import Loader, LoaderSettings
from loaderkit.training.position import Position
from loaderkit.training.sampler import current_place
from loaderkit.training.samples import Samples

LISTED = "listed-"  # begins the digest of a dataset whose files were not checked beforehand


def can_resume(about: Options, options: Options) -> bool:
    """Returns whether a library, by its ABOUT, can resume with these options."""
    needed_options = about.get("resume_options", {})
    return bool(about.get("resume")) and needed_options.items() <= options.items()


class ResumableLoader(Loader):
    """A loader with `state_dict` and `load_state_dict`.

    It is a class of its own, as frameworks such as Lightning ask every loader that has `state_dict` for its state.
    """

    def __init__(self, dataset: Samples, settings: LoaderSettings, **rebuilt_with: Any) -> None:
        super().__init__(dataset, settings, **rebuilt_with)
        self._dataset_digest = _digest_of(dataset.manifest)
        self._loaded: Position | None = None  # the position that the next pass resumes from
        self._is_in_a_pass = False
        self._has_read = False
        self._may_peek = False  # whether the loaded position is kept if a pass is left after its first batch
        self._resumed_epoch: int | None = None  # the epoch of the state that the feed was given

    def set_epoch(self, number: int) -> None:
        super().set_epoch(number)
        if not (self._is_in_a_pass or self._loaded or self._position.leads_to(number)):
            self._position = Position(number)

    def state_dict(self) -> Options:
        """Returns where the loader is after the last batch that it gave."""
        position = self._position
        if not position.step:
            position = Position(position.epoch if self._is_in_a_pass else self.epoch)
        if position.is_mid_epoch and position.library is None:
            if not (self._is_in_a_pass and self._feed.state_dict):
                raise UserError("this loader has no state now: it failed, or keeps none in the middle of an epoch")
            position = replace(position, library=self._feed.state_dict())
        return deepcopy(vars(position) | {"setting": self._setting()})

    def load_state_dict(self, state: Options) -> None:
        """Makes the next pass go on from that state. After an epoch's last batch, the next pass is the next epoch."""
        self._end_pass()
        position = Position(**{key: deepcopy(value) for key, value in state.items() if key != "setting"})
        saved = {"drop_last": False} | state["setting"]  # the first release had no such argument
        current = self._setting()
        changed = {name for name in current if saved[name] != current[name]}
        if "dataset" in changed and position.step and self._recognise(saved["dataset"], position):
            changed.remove("dataset")

        refused = sorted(changed - set(self.settings.resumes_with_other))
        if refused and position.is_mid_epoch:
            differences = ", ".join(f"{name} ({saved[name]} then, {current[name]} now)" for name in refused)
            raise UserError(
                f"this state is from the middle of an epoch with another {differences}. "
                f"To start that epoch again, call set_epoch({position.epoch}) and load no state"
            )
        # All ranks must decide alike, whichever rank's state each was given, or they would split different orders.
        is_for_one_rank = current["ranks"] > 1 and "rank" not in self.settings.resumes_with_other
        if position.ended and (changed - {"rank"} or is_for_one_rank):
            position.library = None
        if position.library is not None:
            self._take_options_of(position.library)

        self._position = position
        self._loaded = position
        self._may_peek = True
        super().set_epoch(position.next_epoch)

    def _take_options_of(self, feed_state: Any) -> None:
        """Makes later feeds use the options that a saved place depends on, whatever the recipe's are now."""
        request = self.dataset.request
        options = request.options | medium_of(request.dataset.medium).options_of_state(feed_state)
        if options != request.options:
            self.dataset.request = replace(request, options=options)
            self._drop_feed()

    def _setting(self) -> Options:
        """Returns all that a position depends on."""
        request = self.dataset.request
        rank, ranks = current_place()
        return {
            "dataset": self._dataset_digest,
            "library": f"{self.settings.library} (tuned)" if request.tuned else self.settings.library,
            "seed": request.seed,
            "global batch": request.batch_size * ranks,
            "drop_last": self.drop_last,
            "workers": request.workers,
            "ranks": ranks,
            "rank": rank,
        }

    def _recognise(self, digest: str, position: Position) -> bool:
        """Returns whether `digest`, from a saved state, is what an earlier release computed for this same data.

        That release checked every file before it started. If such a check leaves out more files than this loader's
        listing did, the loader switches to the checked manifest, as the saved position refers to those samples.
        """
        manifest = self.dataset.manifest
        if digest.startswith(LISTED):
            return False
        if not manifest.is_only_listed:
            return digest == earlier_digest(manifest, self.settings.library)
        if not position.is_mid_epoch:  # a state from between epochs is accepted for any data, so skip the slow check
            return False
        checked = self.dataset.checked_manifest()
        if digest != _digest_of(checked) and digest != earlier_digest(checked, self.settings.library):
            return False
        if checked.count != manifest.count:
            self.dataset.read_checked()
            self._dataset_digest = _digest_of(checked)
        return True

    def _read_epoch(self, number: int) -> Generator[Batch, None, None]:
        loaded = self._take_loaded(number)
        self._renew_feed_if_needed(number, loaded)
        if loaded and loaded.ended and number == loaded.epoch:  # nothing is left of that epoch
            self._loaded = loaded
            return
        if loaded and loaded.library is not None:
            self._give_state_to_feed(loaded)
        self._position = replace(loaded) if loaded and not loaded.ended else Position(number)

        with (
            closing(self._library_batches(number)) as uncounted,
            closing(self._counted(uncounted, self._position, self._feed)) as batches,
        ):
            if loaded and self._may_peek:
                yield from self._first_batch_as_a_peek(batches, number, loaded)
            yield from batches

    def _take_loaded(self, number: int) -> Position | None:
        """Returns the loaded position if this epoch goes on from it. Either way, no later pass does."""
        loaded = self._loaded
        self._loaded = None
        return loaded if loaded and loaded.step and loaded.leads_to(number) else None

    def _renew_feed_if_needed(self, number: int, loaded: Position | None) -> None:
        """Drops a used feed if a state is to be loaded, or if epoch `number` is not after the one that it resumed in.

        Only a new feed can load a state, and a feed that has loaded one can't go back to before that state.
        """
        goes_back = self._resumed_epoch is not None and number <= self._resumed_epoch
        if self._has_read and (loaded or goes_back):
            self._drop_feed()
            self._resumed_epoch = None
        self._has_read = True

    def _give_state_to_feed(self, loaded: Position) -> None:
        assert self._feed.load_state_dict
        self._feed.load_state_dict(deepcopy(loaded.library))
        self._resumed_epoch = loaded.epoch
        if loaded.ended:
            list(self._feed.epoch(loaded.epoch))  # the feed must finish that epoch, though nothing is left of it

    def _first_batch_as_a_peek(self, batches: Iterator[Batch], number: int, loaded: Position) -> Iterator[Batch]:
        """Yields one batch, and keeps the loaded position until the next is asked for.

        A script may only be looking at a batch, and must not lose its place for that.
        """
        for first in islice(batches, 1):
            self._may_peek = False
            self._loaded = loaded
            self.sampler.epoch = number
            yield first
            self._loaded = None
            self.sampler.epoch = number + 1

    def _counted(self, batches: Iterator[Batch], position: Position, feed: Feed) -> Generator[Batch, None, None]:
        """Yields the batches, and moves the position along.

        Once a pass is over, a library may have stopped its workers or moved on, so its state is taken before that.
        """
        steps = feed.full_steps if self.drop_last else feed.steps
        self._is_in_a_pass = True
        try:
            for batch in batches:
                if self._is_dropped(batch):
                    continue
                position.step += 1
                position.library = None
                if position.step == steps and feed.state_dict:
                    position.ended = True
                    position.library = deepcopy(feed.state_dict())
                    # A short batch may be left. It is dropped now, so that the state is that of the epoch's end.
                    if self.drop_last and next(batches, None) is not None:
                        position.library = deepcopy(feed.state_dict())
                yield batch
            position.ended = True
        except GeneratorExit:  # the script has left its loop
            if feed.state_dict and not position.ended:
                position.library = deepcopy(feed.state_dict())
            raise
        finally:
            self._is_in_a_pass = False


def _digest_of(dataset: Dataset) -> str:
    digest = content_hash((dataset.folder / MANIFEST).read_bytes())
    return LISTED + digest if dataset.is_only_listed else digest
