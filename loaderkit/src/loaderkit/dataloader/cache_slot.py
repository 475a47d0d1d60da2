"""Where a loader holds its cache."""

import warnings
from typing import Any

from loaderkit.dataloader.cache import Cache
from loaderkit.dataloader.cache_sharing import open_cache
from loaderkit.dataloader.cache_size import cache_bytes


class CacheSlot:
    """A loader's `cache` setting, and its cache once that is needed. Only then is the job's size sure to be known."""

    def __init__(self, setting: Any) -> None:
        self.setting = setting
        self.size = None if setting is None else cache_bytes(setting)
        self.cache: Cache | None = None
        self._was_checked = False

    def opened(self, dataset: Any) -> Cache | None:
        if self.cache is None and self.size is not None:
            self.cache = open_cache(self.size, dataset)
        return self.cache

    def warn_if_empty(self, batch: Any) -> Any:
        """Returns the batch. It warns if this is the loader's first, and nothing went into the cache."""
        if self._was_checked:
            return batch
        self._was_checked = True
        if self.cache is not None and self.cache.used_bytes == 0:
            warnings.warn(
                f"`cache` is {self.setting!r}, but nothing of the first batch went into it. It holds the files that "
                "ImageFolder opens. In a Dataset of your own, mark the function that reads a sample @loaderkit.cached",
                stacklevel=4,
            )
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out the cache. A loader that is unpickled opens its own."""
        return CacheSlot, (self.setting,)
