"""`faster`, and the twins that it makes.

A transform's *twin* is of a subclass of the transform's class, and has the very same attributes. So whatever is read
from one or set on one holds for both. Only calling it differs.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
from PIL import Image

from loaderkit.feeding.randomness import UNSEEDED
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.finding import LONGEST_LIST, Place, places_in, single_steps
from loaderkit.media.image.fast.picture import AsWritten, realised

TransformType = TypeVar("TransformType")

IMAGE_TYPES = (Image.Image, torch.Tensor)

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
    if type(transform) is WithTwins:
        return transform
    loans = Loans()
    loans.add_twins(list(places_in(transform, "transform")))
    if loans.loans:
        return WithTwins(transform, loans)  # type: ignore[return-value]
    return twin_of(transform)


def gains(transform: Any) -> bool:
    """Returns whether this is a transform of torchvision's that its twin runs faster."""
    if running.form_of(transform) is None:
        return False
    known = [step for step in single_steps(transform) if running.form_of(step) is not None]
    return any(type(step).__name__ not in CHEAP_STEPS for step in known)


def twin_of(value: Any) -> Any:
    """Returns the value's twin, or the value itself if a twin would gain nothing."""
    if issubclass(type(value), Twin) or not gains(value):
        return value
    return _new_twin(value)


def _new_twin(transform: Any) -> Any:
    step_class: Any = type(transform)
    twin: Any = object.__new__(_twin_class(step_class))
    object.__setattr__(twin, "__dict__", vars(transform))
    object.__setattr__(twin, "_twin_of", transform)
    return twin


class Twin:
    """The first base of every twin's class. The second is the class of torchvision's."""

    __slots__ = ()

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        is_one_image = len(inputs) == 1 and not options and isinstance(inputs[0], IMAGE_TYPES)
        form = running.form_of(self) if is_one_image and running.has_usual_defaults() else None
        if form is not None:
            try:
                return realised(form(self, inputs[0], UNSEEDED))
            except AsWritten:
                pass
        return super().__call__(*inputs, **options)  # type: ignore[misc]

    def _plain(self) -> Any:
        """Returns the transform whose twin this is. A twin that its class has made, such as a slice, has none yet."""
        plain = getattr(self, "_twin_of", None)
        if plain is None:
            plain = object.__new__(running.KNOWN_CLASSES[type(self)].step_class)
            object.__setattr__(plain, "__dict__", vars(self))
            object.__setattr__(self, "_twin_of", plain)
        return plain

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_twin, (self._plain(),)

    def __copy__(self) -> Any:
        return _new_twin(copy.copy(self._plain()))


@cache
def _twin_class(original: type) -> type:
    twin_class = type(original.__name__, (Twin, original), {"__slots__": ("_twin_of",), "__module__": __name__})
    running.KNOWN_CLASSES[twin_class] = running.KNOWN_CLASSES[original]
    return twin_class


class Loan(NamedTuple):
    place: Place
    held: Any  # the place's own value
    lent: Any


class Loans:
    """Values that stand in for others while an object does its work, and are taken back afterwards."""

    def __init__(self) -> None:
        self.loans: list[Loan] = []

    def add(self, place: Place, lent: Any) -> None:
        held = place.holder[place.key]
        if lent is not held and type(place.holder) is not tuple:
            self.loans.append(Loan(place, held, lent))

    def add_twins(self, places: list[Place]) -> None:
        """Lends a twin for each transform in these places that gains from one."""
        for place in places:
            value = place.holder[place.key]
            if type(value) is tuple and len(value) <= LONGEST_LIST and any(map(gains, value)):
                self.add(place, tuple(map(twin_of, value)))  # its items can't be replaced one by one
            else:
                self.add(place, twin_of(value))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Lends the values for the block. A place that has been given another value since is left alone."""
        for place, held, lent in self.loans:
            _replace(place, held, lent)
        try:
            yield
        finally:
            for place, held, lent in self.loans:
                _replace(place, lent, held)


def _replace(place: Place, old: Any, new: Any) -> None:
    try:
        is_unchanged = place.holder[place.key] is old
    except LookupError:
        return
    if is_unchanged:
        place.holder[place.key] = new


class WithTwins:
    """Stands in for a callable that has the user's code in it, such as one that makes two views.

    During a call, the user's objects hold twins of their transforms. Attributes are those of the callable.
    """

    def __init__(self, function: Callable[..., Any], loans: Loans) -> None:
        vars(self).update(_function=function, _twin=twin_of(function), _loans=loans)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        with self._loans.in_place():
            return self._twin(*inputs, **options)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The callable's class, which `isinstance` then goes by. `nn.Sequential` takes nothing but modules."""
        return type(self._function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._function, name, value)

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return faster, (self._function,)

    def __copy__(self) -> Any:
        return faster(copy.copy(self._function))
