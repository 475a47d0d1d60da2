"""Taking a torchvision Compose apart, so that its usual steps can be run in faster ways."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

Step = Callable[..., Any]
Size = tuple[int, int]  # height, width

PILLOW_BILINEAR = 2
CONVERSIONS = ("ToImage", "PILToTensor", "ToPureTensor")  # they change no pixel
NEVER_RANDOM = (
    *CONVERSIONS,
    *("ToTensor", "ToDtype", "ConvertImageDtype", "ToPILImage", "Normalize"),
    *("Resize", "CenterCrop", "Pad", "Grayscale", "RGB"),
)


class RandomCrop(NamedTuple):
    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]


class CentreCrop(NamedTuple):
    size: Size
    shorter_side: int  # what the image is resized to first


class Stretch(NamedTuple):
    """The whole image, or with `keep_boxes` a random region that holds every box."""

    size: Size
    keep_boxes: bool = False


class Normalise(NamedTuple):
    mean: list[float]
    std: list[float]


Crop = RandomCrop | CentreCrop | Stretch


@dataclass(frozen=True)
class Steps:
    """What is known of a transform's steps. It runs `head`, which is a leading crop and flip, and then `rest`."""

    head: tuple[Step, ...] = ()  # the steps that `crop` and `flip` stand for
    rest: tuple[Step, ...] = ()
    crop: Crop | None = None
    flip: float = 0  # its probability
    # If `normalise` is set, `rest` is equivalent to the fields below, in this order.
    early: tuple[Step, ...] = ()  # on 8-bit pixels
    normalise: Normalise | None = None
    cutout: int = 0  # the side of a square that is set to the mean colour
    erasing: Any = None  # a RandomErasing that fills with the mean colour, which is 0 after normalising
    late: tuple[Step, ...] = ()  # on the normalised tensor


def kind(step: object) -> str:
    """Returns the name of one of torchvision's own classes. A subclass may do anything, so its kind is empty."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.transforms") else ""


def names(steps: Iterable[Step]) -> list[str]:
    """Returns the names of the steps that change pixels."""
    return [getattr(step, "__name__", type(step).__name__) for step in steps if kind(step) not in CONVERSIONS]


def flatten(transform: Any) -> list[Step]:
    """Returns the steps of a Compose, with those of any Compose inside it. Anything else is one step."""
    if kind(transform) != "Compose":
        return [transform]
    steps = []
    for step in transform.transforms:
        steps += flatten(step)
    return steps


def draws_only_from_torch(transform: Any) -> bool:
    """Returns whether the transform is known to leave Python's and NumPy's generators alone."""
    if kind(transform) in ("", "Lambda", "RandomChoice", "RandomOrder"):  # before v2, the last two use Python's
        return False
    return all(draws_only_from_torch(step) for step in getattr(transform, "transforms", ()))


def run(steps: Iterable[Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def take_apart(transform: Any) -> Steps:
    """Returns what can be told about a transform from the classes and settings of its steps."""
    steps: list[Any] = flatten(transform)
    start = 0
    while start < len(steps) and kind(steps[start]) in CONVERSIONS:
        start += 1
    crop, length = _leading_crop(steps[start:])
    end = start + length
    flip = 0.0
    if crop and end < len(steps) and kind(steps[end]) == "RandomHorizontalFlip" and steps[end].p:
        flip = steps[end].p
        end += 1
    known = Steps(head=tuple(steps[start:end]), rest=(*steps[:start], *steps[end:]), crop=crop, flip=flip)
    return _with_rest_taken_apart(known)


def _with_rest_taken_apart(steps: Steps) -> Steps:
    """Divides `rest` at the step that scales the pixels to floats, if there is one."""
    scaling = next((place for place, step in enumerate(steps.rest) if _scales_to_float(step)), None)
    if scaling is None:
        return steps
    early = steps.rest[:scaling]
    if not names(early):
        early = ()
    late: list[Any] = [step for step in steps.rest[scaling + 1 :] if kind(step) != "ToPureTensor"]
    normalise = Normalise([0.0] * 3, [1.0] * 3)
    if late and kind(late[0]) == "Normalize":
        step = late.pop(0)
        normalise = Normalise(_per_channel(step.mean), _per_channel(step.std))
    erasing = None
    if len(late) == 1 and kind(late[0]) == "RandomErasing" and late[0].value in (0, [0]):
        erasing = late.pop()
    return replace(steps, early=early, normalise=normalise, erasing=erasing, late=tuple(late))


def as_random_crop(step: Step) -> RandomCrop | None:
    """Returns the settings of a RandomResizedCrop with the usual filter, or None for any other step."""
    crop, _ = _leading_crop([step])
    return crop if isinstance(crop, RandomCrop) else None


def _leading_crop(steps: list[Any]) -> tuple[Crop | None, int]:
    """Returns the crop to one size that the steps start with, and how many steps it takes."""
    if not steps or kind(steps[0]) not in ("RandomResizedCrop", "Resize"):
        return None, 0
    first = steps[0]
    if not (_is_bilinear(first.interpolation) and first.antialias):
        return None, 0
    size = [first.size] if isinstance(first.size, int) else list(first.size or ())
    if kind(first) == "RandomResizedCrop":
        return RandomCrop((size[0], size[-1]), tuple(first.scale), tuple(first.ratio)), 1
    if len(size) == 2:
        return Stretch((size[0], size[1])), 1
    if len(steps) > 1 and kind(steps[1]) == "CenterCrop" and not first.max_size:
        height, width = steps[1].size
        if height == width <= size[0]:
            return CentreCrop((height, width), size[0]), 2
    return None, 0


def _is_bilinear(interpolation: Any) -> bool:
    """Returns whether a step's setting means bilinear. It is an enum, or in a newer v2 also a name or Pillow's code."""
    return getattr(interpolation, "value", interpolation) in ("bilinear", PILLOW_BILINEAR)


def _scales_to_float(step: Any) -> bool:
    if kind(step) in ("ToDtype", "ConvertImageDtype"):
        return str(step.dtype) == "torch.float32" and getattr(step, "scale", True)
    return kind(step) == "ToTensor"


def _per_channel(values: Any) -> list[float]:
    listed = [float(value) for value in values] if hasattr(values, "__len__") else [float(values)]
    return listed * 3 if len(listed) == 1 else listed
