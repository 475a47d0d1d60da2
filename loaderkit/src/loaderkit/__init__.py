"""Fast, audited data loading for PyTorch. The names in `__all__` are its public API.

Each name is imported when it is first used, so that the modules which need no torch can be imported without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loaderkit.dataloader.cached import cached
    from loaderkit.dataloader.loader import DataLoader
    from loaderkit.errors import Unsupported, UserError
    from loaderkit.media.image.fast.faster import faster
    from loaderkit.training.loader import Loader
    from loaderkit.training.recipe import Recipe
    from loaderkit.training.resuming import ResumableLoader
    from loaderkit.version import __version__, require_version

__all__ = [
    "DataLoader",
    "Loader",
    "Recipe",
    "ResumableLoader",
    "Unsupported",
    "UserError",
    "__version__",
    "cached",
    "faster",
    "require_version",
]

_MODULE_OF = {
    "DataLoader": "loaderkit.dataloader.loader",
    "Loader": "loaderkit.training.loader",
    "Recipe": "loaderkit.training.recipe",
    "ResumableLoader": "loaderkit.training.resuming",
    "Unsupported": "loaderkit.errors",
    "UserError": "loaderkit.errors",
    "__version__": "loaderkit.version",
    "cached": "loaderkit.dataloader.cached",
    "faster": "loaderkit.media.image.fast.faster",
    "require_version": "loaderkit.version",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
