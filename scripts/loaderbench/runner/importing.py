"""Loading an adapter or a model from its file, wherever that is."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from loaderbench.locations import ADAPTERS, is_shipped

MODULE_NAME = "loaderbench_adapter"  # not the file's stem, which would shadow the library itself


@contextmanager
def importing() -> Iterator[None]:
    """Turns garbage collection off for the block, as it takes a quarter of the time of importing torch.

    Call gc.collect() afterwards, before timing anything.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with `unfreeze`, this moves all objects to the oldest generation without scanning them
        gc.unfreeze()
        gc.enable()


@importing()
def import_file(path: str, name: str = MODULE_NAME) -> ModuleType:
    """Runs a Python file as a module of that name. A shipped loader is imported as the part of loaderkit that it is."""
    if Path(path).is_relative_to(ADAPTERS):
        parts = Path(path).relative_to(ADAPTERS).with_suffix("").parts
        return importlib.import_module(".".join(["loaderkit.libraries", *parts]).removesuffix(".__init__"))
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    if not is_shipped(Path(path)):
        sys.path.append(str(Path(path).parent))  # for the modules beside it; last, so that they shadow nothing
        sys.dont_write_bytecode = True  # a user's folder is only read
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
