"""`faster`, and the twins that it makes.

A transform's *twin* is of a subclass of the transform's class, and has the very same attributes. So whatever is read
from one or set on one holds for both. Only calling it differs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import torch
from PIL import Image

from loaderkit.feeding.randomness import UNSEEDED
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.finding import Place, places_in, single_steps
from loaderkit.media.image.fast.picture import realised

TransformType = TypeVar("TransformType")

# These take Pillow less time than it takes to get the pixels out of its image and back. They gain only beside others.
CHEAP_STEPS = (
    *("CenterCrop", "RandomCrop", "Pad", "RandomHorizontalFlip", "RandomVerticalFlip"),
    *("RandomRotation", "RandomAffine", "Grayscale", "RandomGrayscale", "RandomInvert"),
    *("PILToTensor", "ToImage", "ToPureTensor", "RGB", "Normalize", "RandomErasing"),
)


def faster(transform: TransformType) -> TransformType:
    """Returns the same transform, with the steps of torchvision that loaderkit knows in their faster forms.

    It draws the same random numbers, and can be given to any loader. The transform itself is not changed, and a later
    change to its settings holds for the result too. A callable of your own has the transforms that it holds sped up.
    """
    if not callable(transform):
        raise TypeError(f"faster() takes a transform, not {type(transform).__name__}")
    if running.form_of(transform) is not None:
        return twin_of(transform)
    loans = Loans()
    loans.add_twins(list(places_in(transform, "transform")))
    return WithTwins(transform, loans) if loans.loans else transform  # type: ignore[return-value]


def gains(transform: Any) -> bool:
    """Returns whether this is a transform of torchvision's that its twin runs faster."""
    if running.form_of(transform) is None:
        return False
    known = [step for step in single_steps(transform) if running.form_of(step) is not None]
    return any(type(step).__name__ not in CHEAP_STEPS for step in known)


def twin_of(transform: Any) -> Any:
    if isinstance(transform, Twin) or not gains(transform):
        return transform
    original: Any = type(transform)
    twin: Any = object.__new__(_twin_class(original))
    object.__setattr__(twin, "__dict__", vars(transform))
    object.__setattr__(twin, "_twin_of", transform)
    return twin


class Twin:
    __slots__ = ()
    _twin_of: Any

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        is_one_image = len(inputs) == 1 and not options and isinstance(inputs[0], Image.Image | torch.Tensor)
        if not (is_one_image and running.has_usual_defaults()):
            return self._twin_of(*inputs, **options)
        return realised(running.run(self._twin_of, inputs[0], UNSEEDED))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return twin_of, (self._twin_of,)


@cache
def _twin_class(original: type) -> type:
    twin_class = type(original.__name__, (Twin, original), {"__slots__": ("_twin_of",), "__module__": __name__})
    running.FORMS[twin_class] = running.FORMS[original]
    return twin_class


class Loans:
    """Values that stand in for others while an object does its work, and are taken back afterwards."""

    def __init__(self) -> None:
        self.loans: list[tuple[Place, Any, Any]] = []  # each has the place, its own value, and the one that is lent

    def add(self, place: Place, lent: Any) -> None:
        own = place.holder[place.key]
        if lent is not own and type(place.holder) is not tuple:
            self.loans.append((place, own, lent))

    def add_twins(self, places: list[Place]) -> None:
        for place in places:
            value = place.holder[place.key]
            if type(value) is tuple and len(value) <= 8 and any(map(gains, value)):
                self.add(place, tuple(map(twin_of, value)))  # its items can't be replaced one by one
            else:
                self.add(place, twin_of(value))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Lends the values for the block. A place that has been given another value since is left alone."""
        for place, own, lent in self.loans:
            _replace(place, own, lent)
        try:
            yield
        finally:
            for place, own, lent in self.loans:
                _replace(place, lent, own)


def _replace(place: Place, old: Any, new: Any) -> None:
    with suppress(LookupError):
        if place.holder[place.key] is old:
            place.holder[place.key] = new


class WithTwins:
    """A callable of the user's, such as one that makes two views, which uses twins of the transforms that it holds."""

    def __init__(self, function: Callable[..., Any], loans: Loans) -> None:
        vars(self).update(_function=function, _loans=loans)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        with self._loans.in_place():
            return self._function(*inputs, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._function, name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return faster, (self._function,)
