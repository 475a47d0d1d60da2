"""Loading an adapter from its file, wherever that is."""

import importlib.util
import sys
from types import ModuleType

MODULE_NAME = "loaderbench_adapter"  # not the file's stem, which would shadow the library itself


def import_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(MODULE_NAME, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
