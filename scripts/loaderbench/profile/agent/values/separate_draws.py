"""Noticing that an image and its mask go through random flips or crops in separate calls, with separate draws.

Scripts that do this rightly give both calls the same seed, so torch's generator is read before each.
"""

from __future__ import annotations

import re
from time import monotonic
from typing import Any, NamedTuple

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.snapshot_events import SeparateDraws
from ..script import user_code

MOVING_STEP = re.compile(r"Random.*(Flip|Crop|Rotat|Affine|Perspective)|Elastic")
MOST_CALLS = 48  # of a Compose, that a worker looks at in a closely watched epoch


class RandomCall(NamedTuple):
    """A call of a Compose that has a step which moves pixels at random."""

    is_mask: bool  # its input has one channel
    state: Any  # of the generator, before the call


remaining = 0  # how many more calls are looked at
_last_call: RandomCall | None = None


@never_raises
def note_call(steps: Any, first_argument: Any, has_a_call_before: bool) -> None:
    """Runs before an outermost Compose. `has_a_call_before` says that this batch has had another such call."""
    global remaining, _last_call
    remaining -= 1
    previous = _last_call if has_a_call_before else None
    step = next(filter(_moves_at_random, steps), None)
    _last_call = None
    is_an_image = isinstance(first_argument, torch.Tensor) or type(first_argument).__module__.startswith("PIL.")
    if step is None or not is_an_image:
        return
    _last_call = RandomCall(_has_one_channel(first_argument), torch.default_generator.get_state())
    if previous and _last_call.is_mask and not previous.is_mask:
        are_alike = torch.equal(previous.state, _last_call.state)
        places, _ = user_code.callers()
        event_log.write(SeparateDraws(monotonic(), places[0], type(step).__name__, are_alike))


def _moves_at_random(step: Any) -> bool:
    name = type(step).__name__
    if not MOVING_STEP.match(name) or not type(step).__module__.startswith("torchvision."):
        return False
    is_certain = "Flip" in name and user_code.attributes(step).get("p") in (0, 1)
    return not is_certain


def _has_one_channel(image: Any) -> bool:
    if isinstance(image, torch.Tensor):
        return image.ndim == 2 or image.shape[0] == 1
    return len(image.getbands()) == 1
