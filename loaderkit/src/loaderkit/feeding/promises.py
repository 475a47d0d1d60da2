"""What a library promises about random numbers, by its ABOUT. This module needs no torch.

A library whose ABOUT has `"seeded": True` keeps all of PROMISES, except as its `seed_limits` say. Each limit has:

    breaks          the promises that it doesn't keep
    reason          why, as a clause
    recipes         the recipes that it applies to; all of them, if it is left out
    only_own_steps  true if it applies only to a user's steps that draw from Python's or NumPy's global generator
"""

from collections.abc import Mapping
from typing import Any

# Each promise, with the words for what happens if it is broken.
PROMISES = {
    "order": "the same seed doesn't give the same order",
    "pixels": "the same seed doesn't give the same augmentation",
    "resumed": "a resumed run doesn't get the batches of an unbroken one",
    "later": "an epoch differs from an unbroken run's if it is started by its number alone, or after a `break`",
    "generators": "loading changes the script's own random numbers",
}
NOT_CHECKED = "Not checked: whether the same seed gives the same batches, and leaves the script's random numbers alone."
OWN_STEPS = "If a step of your transform draws from Python's `random` or from `numpy.random`, and not from torch"


def seed_limits(about: Mapping[str, Any], recipe: str, own_steps: bool) -> list[Mapping[str, Any]]:
    """Returns the limits that apply to this recipe. `own_steps` says whether the transform is the user's."""
    applying = []
    for limit in about.get("seed_limits", []):
        if recipe in limit.get("recipes", [recipe]) and (own_steps or not limit.get("only_own_steps")):
            applying.append(limit)
    return applying


def seed_caveats(about: Mapping[str, Any], recipe: str, own_steps: bool) -> list[str]:
    """Returns a sentence for each limit that applies. With none, the library keeps every promise."""
    if not about.get("seeded"):
        return [NOT_CHECKED]
    return [_as_sentence(limit) for limit in seed_limits(about, recipe, own_steps)]


def _as_sentence(limit: Mapping[str, Any]) -> str:
    effects = ", and ".join(PROMISES[promise] for promise in limit["breaks"])
    if limit.get("only_own_steps"):
        return f"{OWN_STEPS}, {effects}: {limit['reason']}."
    return f"{effects[0].upper()}{effects[1:]}: {limit['reason']}."
