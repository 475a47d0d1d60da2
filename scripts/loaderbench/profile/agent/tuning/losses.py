"""Recording the script's first losses for `--verify`, with what tells whether two runs began alike."""

from __future__ import annotations

import json
import os
import random
import sys
from collections import deque
from typing import Any

import torch

from .. import event_log
from ..delivery import fingerprints
from ..event_log import never_raises
from ..loop.loader_settings import rank_and_world
from .trial_messages import LOSSES, WANTS_LOSSES, FirstSteps

MOST_LOSSES = 64
WRITTEN_AT = (4, 16, MOST_LOSSES)  # reading a GPU's losses waits for it, so they are read only at these counts
MOST_WEIGHTS = 4  # tensors, which are enough to see that a model began from other weights
MOST_NODES = 500  # of the autograd graph, which is searched for them

_is_wanted = os.path.exists(event_log.path(WANTS_LOSSES))
_losses: list[torch.Tensor] = []
_start: FirstSteps | None = None
_first_states: dict[str, int] = {}


@never_raises
def note(tensors: Any) -> None:
    """Runs after each backward pass, with the first argument of `torch.autograd.backward`."""
    global _start
    if not _is_wanted or len(_losses) == MOST_LOSSES:
        return
    loss = tensors[0] if isinstance(tensors, (list, tuple)) and len(tensors) == 1 else tensors
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        return
    if _start is None:
        rank, _ = rank_and_world()
        _start = FirstSteps(rank, torch.initial_seed(), _hash_weights(loss), other_generators={}, losses=[])
        _first_states.update(_hash_other_generators())
    _losses.append(loss.detach().clone())
    if loss.is_cpu or len(_losses) in WRITTEN_AT:
        _write(_start)


def _write(start: FirstSteps) -> None:
    states = _hash_other_generators()
    drawn_from = {name: state for name, state in _first_states.items() if states[name] != state}
    record = start._replace(other_generators=drawn_from, losses=[float(loss) for loss in _losses])
    file = event_log.path(f"{os.getpid()}{LOSSES}")
    with open(file + "~", "w") as opened:
        json.dump(record, opened)
    os.replace(file + "~", file)


def _hash_weights(loss: torch.Tensor) -> list[int | None]:
    """Returns fingerprints of the parameters that are nearest to the loss. No optimiser has changed them yet."""
    hashes: list[int | None] = []
    nodes = deque([loss.grad_fn])
    for _ in range(MOST_NODES):
        if not nodes or len(hashes) == MOST_WEIGHTS:
            break
        node = nodes.popleft()
        weights: Any = getattr(node, "variable", None)
        if type(weights) is torch.nn.Parameter:  # reading a sharded parameter would need the other ranks
            hashes.append(fingerprints.of_input(weights.detach().cpu()))
        nodes.extend(earlier for earlier, _ in getattr(node, "next_functions", ()) if earlier)
    return hashes


def _hash_other_generators() -> dict[str, int]:
    states = {"random": hash(random.getstate()[1])}
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, position, *_ = numpy_random.get_state()
        states["numpy.random"] = fingerprints.digest(keys.tobytes()) + position
    return states
