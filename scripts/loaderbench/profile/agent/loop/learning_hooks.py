"""Hooks on backward passes, optimisers and `Module.train`, which tell a training loader from a validation loader."""

from __future__ import annotations

import functools
import sys
from threading import get_ident
from time import monotonic
from typing import Any

import torch

from .. import event_log
from ..compiling import never_compiled
from ..events.loader_events import Learned
from ..stopping import pause
from ..text import loss_targets
from ..tuning import losses
from ..values import snapshots

backward_count = 0
is_evaluating = False  # the script's last call of `train` or `eval` was `eval`
is_joined = False  # the script has entered DDP's `join`, within which ranks may have different numbers of batches


def install() -> None:
    loss_targets.install()
    _watch_backward()
    _watch_modes()
    _watch_joining()
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_record_update)


def _watch_backward() -> None:
    original_backward = torch.autograd.backward

    @functools.wraps(original_backward)
    def watched_backward(*arguments: Any, **options: Any) -> Any:
        tensors = arguments[0] if arguments else options.get("tensors")
        note_targets(tensors)
        result = original_backward(*arguments, **options)
        record_backward(tensors)
        return result

    @never_compiled
    def note_targets(tensors: Any) -> None:
        if loss_targets.remaining:  # `torch.compile` would compile the caller anew for each value
            loss_targets.note(tensors)

    @never_compiled
    def record_backward(tensors: Any) -> None:
        global backward_count
        backward_count += 1
        event_log.write(Learned(monotonic(), is_update=False, thread=get_ident()))
        pause.note_backward()
        losses.note(tensors)
        if snapshots.losses_to_see:
            snapshots.note_loss(tensors)

    torch.autograd.backward = watched_backward


def _record_update(*_: Any) -> None:
    if not torch.compiler.is_compiling():  # a step may be compiled whole
        event_log.write(Learned(monotonic(), is_update=True, thread=get_ident()))


def _watch_modes() -> None:
    original_train = torch.nn.Module.train

    @functools.wraps(original_train)
    def watched_train(module: Any, mode: bool = True) -> Any:
        global is_evaluating
        result = original_train(module, mode)
        is_evaluating = not mode
        return result

    torch.nn.Module.train = watched_train


def _watch_joining() -> None:
    if module := sys.modules.get("torch.distributed.algorithms.join"):
        original_enter = module.Join.__enter__

        def watched_enter(join: Any) -> Any:
            global is_joined
            is_joined = True
            return original_enter(join)

        module.Join.__enter__ = watched_enter
