"""Reading what a `loaderkit.DataLoader` has beyond torch's settings. The agent never imports loaderkit itself."""

from __future__ import annotations

import sys
from typing import Any

from ..script import user_code


def loader_class_of(loader: Any) -> Any:
    """Returns `loaderkit.DataLoader` if the loader is one, and otherwise None."""
    loader_class = getattr(sys.modules.get(user_code.LOADERKIT_LOADER + "loader"), "DataLoader", None)
    return loader_class if loader_class and isinstance(loader, loader_class) else None


def device_of(loader: Any) -> Any:
    """Returns the `device` of a loaderkit.DataLoader, or None."""
    return loader.device if loader_class_of(loader) else None


def cache_of(loader: Any) -> Any:
    """Returns the cache of a loaderkit.DataLoader that has begun an epoch, or None."""
    return loader._cache_slot.cache if loader_class_of(loader) else None


def worker_context_of(loader: Any) -> Any:
    """Returns the context that starts loaderkit's workers, if Accelerate has given it to a loader of torch's."""
    if loader_class_of(loader):
        return None
    context = loader.multiprocessing_context
    return context if type(context).__module__.startswith(user_code.LOADERKIT_LOADER) else None


def share_cache(loader: Any, cache: Any) -> None:
    """Makes a new loaderkit.DataLoader use a cache that exists, so that it is as warm and takes no more memory."""
    loader._cache_slot.cache = cache
