"""Copied as `sitecustomize.py` to the front of PYTHONPATH, so that every Python of the command runs it first."""

from __future__ import annotations

import os
import sys
from importlib import import_module

# Every Python imports this file, so it imports no more than it must.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
AGENT = "_loaderbench_agent"
AFTER = {"torch": "watch_torch", "torchdata.stateful_dataloader": "watch_torchdata"}


class AfterImport:
    """Calls the agent as soon as the script has imported one of those modules."""

    def find_spec(self, name: str, *arguments: Any) -> ModuleSpec | None:
        if name not in AFTER:
            return None
        finders = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, *arguments) for finder in finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                getattr(import_module(AGENT + ".loop"), AFTER.pop(name))(module)

            spec.loader.exec_module = execute_and_watch
        return spec


def start() -> None:
    mail = import_module(AGENT + ".mail")
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    sys.meta_path.insert(0, AfterImport())
    os.close(os.open(os.path.join(HERE, mail.PYTHON), os.O_CREAT))
    this = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")  # the env's own, which this one hides
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    start()
