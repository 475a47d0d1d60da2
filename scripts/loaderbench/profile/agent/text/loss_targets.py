"""Reading a cross-entropy's targets from the autograd graph, which shows the tokens that really count in the loss."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.text_events import LossTargets

MOST_NODES = 24  # a loss lies near the graph's root
MOST_LOSSES = 4  # for a loader
NO_REDUCTION = 0

remaining = 0  # how many more backward passes are looked at
_epoch = 0


def expect(epoch: int) -> None:
    """Has the next backward passes looked at, as this epoch has begun to give tokens."""
    global remaining, _epoch
    remaining = MOST_LOSSES
    _epoch = epoch


@never_raises
def note(tensors: Any) -> None:
    """Runs before a backward pass, which frees the targets."""
    global remaining
    if not remaining:
        return
    remaining -= 1
    loss = tensors[0] if isinstance(tensors, (tuple, list)) else tensors
    for node in _nodes_near(getattr(loss, "grad_fn", None)):
        # Unpacking a target that a hook has packed, as checkpointing does, would run the script's code.
        if type(node).__name__.startswith("NllLoss") and not getattr(node._raw_saved_target, "unpack_hook", None):
            _record(node)


def _nodes_near(root: Any) -> Iterator[Any]:
    nodes = [root] if root else []
    for node in nodes:
        yield node
        if len(nodes) < MOST_NODES:
            nodes += [child for child, _ in node.next_functions if child]


def _record(node: Any) -> None:
    ignore_index = node._saved_ignore_index
    if ignore_index > torch.iinfo(torch.int64).max:  # torch gives a negative one as unsigned
        ignore_index -= 2**64
    targets = node._saved_target.detach().flatten().cpu()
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
