"""Telling which of a transform's steps run in a faster form, without calling any step itself."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.finding import single_steps
from loaderkit.media.image.fast.picture import AsWritten, FloatPicture, Picture, realised
from loaderkit.media.image.photos import ArrayPhoto
from loaderkit.media.image.steps import kind

TRIAL_SIDE = 1024  # of the blank image that the forms are tried on; crops are seldom larger


class Verdict(NamedTuple):
    name: str
    reason: str | None  # why the step runs as it is written; None if it runs in its faster form


class Trial(NamedTuple):
    verdicts: list[Verdict]
    ends_in_floats: bool  # whether the result's floats are still to be computed, which a batch or a GPU can then do


def try_forms(*transforms: Any) -> Trial:
    """Returns what happens to each step, if the transforms run in turn on an RGB image from Pillow.

    A step that runs as it is written is taken to return the type that it was given.
    """
    value: Any = Picture(ArrayPhoto(np.zeros((TRIAL_SIDE, TRIAL_SIDE, 4), np.uint8)))
    verdicts = []
    for step in chain.from_iterable(map(single_steps, transforms)):
        reason = None
        try:
            value = _form_for(step)(step, value, Draws(seed=0))
        except AsWritten as refusal:
            reason = str(refusal)
            value = realised(value)
        verdicts.append(Verdict(getattr(step, "__name__", type(step).__name__), reason))
    return Trial(verdicts, ends_in_floats=type(value) is FloatPicture)


def _form_for(step: Any) -> running.Form:
    """Returns the step's form, or raises AsWritten with the reason why it has none."""
    form = running.form_of(step)
    if form is None:
        if type(step) in running.KNOWN_CLASSES:
            raise AsWritten("it has a hook, or one of its methods has been replaced")
        raise AsWritten("your own code" if kind(step) in ("", "Lambda") else "loaderkit has no faster form of it")
    if not running.has_usual_defaults():
        raise AsWritten("torch's default is not float32 on the CPU, or all modules have a hook")
    return form
