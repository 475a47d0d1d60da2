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
# The agent's function to call after each of these modules has been imported.
HOOKS = {
    "torch": "hooks:watch_torch",
    "torchdata.stateful_dataloader": "hooks:watch_torchdata",
    "loaderkit.dataloader.fetching": "hooks:watch_loaderkit_fetcher",
    "transformers.tokenization_utils_tokenizers": "text.tokenizer_hooks:install",
    "transformers.tokenization_utils_fast": "text.tokenizer_hooks:install",
}


class AfterImport:
    """An import finder that calls the agent as soon as the script has imported a module of HOOKS."""

    def find_spec(self, name: str, *arguments: Any) -> ModuleSpec | None:
        if name not in HOOKS:
            return None
        spec = self._ask_later_finders(name, *arguments)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                hook_module, function = HOOKS.pop(name).split(":")
                hook = getattr(import_module(f"{AGENT}.{hook_module}"), function)
                hook(module)

            spec.loader.exec_module = execute_and_watch
        return spec

    def _ask_later_finders(self, name: str, *arguments: Any) -> Any:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, *arguments)
                if spec:
                    return spec
        return None


def start() -> None:
    """Installs the finder, takes this folder off the path, and runs the env's own `sitecustomize`."""
    protocol = import_module(AGENT + ".protocol")
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    sys.meta_path.insert(0, AfterImport())
    os.close(os.open(os.path.join(HERE, protocol.PYTHON_STARTED), os.O_CREAT))
    this_module = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")  # the env's own, which this one hides
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    start()
