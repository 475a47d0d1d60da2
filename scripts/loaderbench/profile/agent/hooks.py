"""Installing the agent's hooks. `startup` calls each of these functions once the script has imported its module."""

from __future__ import annotations

import os
from typing import Any

import torch

from . import event_log
from .event_log import never_raises
from .events.loader_events import TorchImported
from .loop import batch_function, crashes, learning_hooks, loop_hooks
from .stopping import pause, shutdown
from .workers import fetch_hooks, loaderkit_hooks, transfer_timing


def watch_torch(_: Any) -> None:
    if not hasattr(torch, "utils"):  # it is a folder of the user's that has the same name
        return
    pause.exit_if_stopped()
    event_log.write(TorchImported(str(torch.__version__)))
    loop_hooks.install()
    learning_hooks.install()
    fetch_hooks.install()
    transfer_timing.install()
    batch_function.install()
    crashes.install()
    os.register_at_fork(after_in_child=shutdown.note_inherited_files)


def watch_torchdata(module: Any) -> None:
    """Hooks StatefulDataLoader, which calls neither `__init__` nor `__iter__` of its base class."""
    loop_hooks.watch_loaders(module.StatefulDataLoader)


@never_raises
def watch_loaderkit_fetcher(module: Any) -> None:
    loaderkit_hooks.watch_fetcher(module.Fetcher)
