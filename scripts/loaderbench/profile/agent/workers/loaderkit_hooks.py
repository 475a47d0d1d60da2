"""Hooks on the fetcher of `loaderkit.DataLoader`.

That loader is a subclass of torch's, with a fetcher of its own. The fetcher calls torch's, unless it knows the Dataset
and reads the samples itself. It then also collates them itself, if the `collate_fn` is torch's default.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..delivery import fingerprints
from ..event_log import never_raises
from ..timing.stage_clock import WATCHING, clock
from . import fetch_hooks
from .fetch_watcher import FetchWatcher

COLLATES_ITSELF = "_loaderbench_collates_itself"  # an attribute of a fetcher


def watch_fetcher(fetcher_class: Any) -> None:
    """Hooks loaderkit's fetcher. It copies the attributes of torch's, so it has that one's watcher."""
    original_init = fetcher_class.__init__
    original_fetch = fetcher_class.fetch

    @functools.wraps(original_init)
    def watched_init(fetcher: Any, *arguments: Any, **options: Any) -> None:
        original_init(fetcher, *arguments, **options)
        _restore_default_collate(fetcher)

    @functools.wraps(original_fetch)
    def fetch_and_fingerprint(fetcher: Any, indices: Any) -> Any:
        batch = original_fetch(fetcher, indices)
        if COLLATES_ITSELF in vars(fetcher):
            _take_fingerprints(vars(fetcher)[fetch_hooks.ATTRIBUTE], batch)
        return batch

    fetcher_class.__init__ = watched_init
    fetcher_class.fetch = fetch_hooks.wrap_fetch(fetch_and_fingerprint)


@never_raises
def _restore_default_collate(fetcher: Any) -> None:
    """Takes the watcher's `collate_fn` away again where it would make the fetcher go a slower way."""
    watcher = vars(fetcher).get(fetch_hooks.ATTRIBUTE)
    reads_samples = fetcher._work is not None and fetcher._work.reads_samples
    if watcher and reads_samples and watcher.collate_fn is torch.utils.data.default_collate:
        fetcher.collate_fn = watcher.collate_fn
        vars(fetcher)[COLLATES_ITSELF] = True


@never_raises
def _take_fingerprints(watcher: FetchWatcher, batch: Any) -> None:
    """Fingerprints the rows of a finished batch, as its single samples never existed."""
    if watcher.is_timed and watcher.takes_fingerprints:
        clock.switch(WATCHING)
        images, targets = batch
        images = getattr(images, "levels", images)  # on their way to a GPU, the images are not yet normalised
        watcher.fingerprints = fingerprints.of_rows((images, targets), len(images))
