"""Reading a cross-entropy's targets from the autograd graph, which shows the tokens that really count in the loss."""

from __future__ import annotations

import functools
from typing import Any, Iterator

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.text_events import LossTargets
from ..loop import gpu_idle

MOST_NODES = 24  # a loss lies near the graph's root
MOST_LOSSES = 4  # for a loader
MOST_TARGETS = 1_000_000  # more are the pixels of masks
NO_REDUCTION = 0

remaining = 0  # how many more backward passes are looked at
_epoch = 0
_may_be_packed = False  # the script has used hooks on saved tensors, and this torch can't tell on which


@never_raises
def install() -> None:
    """Watches for hooks on saved tensors, if torch is too old to tell whether a saved tensor has one."""
    if hasattr(torch._C._autograd.SavedTensor, "unpack_hook"):
        return
    hooks_class: Any = torch.autograd.graph.saved_tensors_hooks
    original_enter = hooks_class.__enter__

    @functools.wraps(original_enter)
    def watched_enter(hooks: Any) -> Any:
        global _may_be_packed
        _may_be_packed = True
        return original_enter(hooks)

    hooks_class.__enter__ = watched_enter


def expect(epoch: int) -> None:
    """Has the next backward passes looked at, as this epoch has begun to give tokens."""
    global remaining, _epoch
    remaining = MOST_LOSSES
    _epoch = epoch


@never_raises
def note(tensors: Any) -> None:
    """Runs before a backward pass, which frees the targets."""
    global remaining
    remaining -= 1
    loss = tensors[0] if isinstance(tensors, (tuple, list)) else tensors
    root = None if gpu_idle.is_capturing() else getattr(loss, "grad_fn", None)
    for node in _nodes_near(root):
        if type(node).__name__.startswith("NllLoss") and not _is_packed(node):
            _record(node)


def _is_packed(node: Any) -> bool:
    """Returns whether a hook may have packed the targets, as checkpointing does. Unpacking runs the script's code."""
    return _may_be_packed or getattr(node._raw_saved_target, "unpack_hook", None) is not None


def _nodes_near(root: Any) -> Iterator[Any]:
    nodes = [root] if root else []
    for node in nodes:
        yield node
        if len(nodes) < MOST_NODES:
            nodes += [child for child, _ in node.next_functions if child]


def _record(node: Any) -> None:
    targets = node._saved_target
    if type(targets) is not torch.Tensor or targets.numel() > MOST_TARGETS:  # a sharded one would need the other ranks
        return
    ignore_index = node._saved_ignore_index
    if ignore_index > torch.iinfo(torch.int64).max:  # torch gives a negative one as unsigned
        ignore_index -= 2**64
    targets = targets.detach().flatten().cpu()
    counts = targets != ignore_index
    runs = int(counts[:1].sum()) + int((counts[1:] & ~counts[:-1]).sum())
    counted = targets[counts].tolist()
    event = LossTargets(
        epoch=_epoch,
        ignore_index=ignore_index,
        is_reduced=node._saved_reduction != NO_REDUCTION,
        targets=len(targets),
        counted=len(counted),
        counted_ids=list(set(counted)),
        mean_run=len(counted) / max(runs, 1),
    )
    event_log.write(event)
