"""Taking a torchvision Compose apart, so that its usual steps can be run in faster ways."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

Step = Callable[..., Any]
Size = tuple[int, int]  # height, width

CONVERSIONS = ("ToImage", "PILToTensor", "ToPureTensor")  # they change no pixel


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
    """A transform is `head`, then `rest`. The other fields say what is known of those."""

    head: tuple[Step, ...] = ()  # the steps that `crop` and `flip` stand for
    rest: tuple[Step, ...] = ()
    crop: Crop | None = None
    flip: float = 0  # its probability
    # If `normalise` is known, `rest` is the same as these, in this order.
    early: tuple[Step, ...] = ()  # on 8-bit pixels
    normalise: Normalise | None = None
    cutout: int = 0  # the side of a square that is set to the mean colour
    erasing: Any = None  # a RandomErasing with such a fill
    late: tuple[Step, ...] = ()  # on the normalised tensor


def kind(step: object) -> str:
    """The name of one of torchvision's own classes. A subclass may do anything, and has none."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.transforms") else ""


def names(steps: Iterable[Step]) -> list[str]:
    return [getattr(step, "__name__", type(step).__name__) for step in steps if kind(step) not in CONVERSIONS]


def flatten(transform: Any) -> list[Step]:
    return (
        [each for step in transform.transforms for each in flatten(step)]
        if kind(transform) == "Compose"
        else [transform]
    )


def run(steps: Iterable[Step], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def take_apart(transform: Any) -> Steps:
    steps = flatten(transform)
    first = next((place for place, step in enumerate(steps) if kind(step) not in CONVERSIONS), len(steps))
    crop, end = _leading_crop(steps[first:])
    flip, end = 0.0, first + end
    if crop and end < len(steps) and kind(steps[end]) == "RandomHorizontalFlip" and steps[end].p:  # type: ignore[attr-defined]
        flip, end = steps[end].p, end + 1  # type: ignore[attr-defined]
    head, rest = tuple(steps[first:end]), (*steps[:first], *steps[end:])

    scaling = next((place for place, step in enumerate(rest) if _scales_to_float(step)), None)
    if scaling is None:
        return Steps(head, rest, crop, flip)
    early = rest[:scaling] if names(rest[:scaling]) else ()
    late: list[Any] = [step for step in rest[scaling + 1 :] if kind(step) != "ToPureTensor"]
    normalise, erasing = Normalise([0.0] * 3, [1.0] * 3), None
    if late and kind(late[0]) == "Normalize":
        step = late.pop(0)
        normalise = Normalise(_per_channel(step.mean), _per_channel(step.std))
    if len(late) == 1 and kind(late[0]) == "RandomErasing" and late[0].value in (0, [0]):
        erasing = late.pop()
    return Steps(head, rest, crop, flip, early, normalise, 0, erasing, tuple(late))


def _leading_crop(steps: list[Any]) -> tuple[Crop | None, int]:
    """And how many steps it takes."""
    kinds = [kind(step) for step in steps[:2]]
    if kinds[:1] not in (["RandomResizedCrop"], ["Resize"]):
        return None, 0
    first = steps[0]
    if getattr(first.interpolation, "value", None) != "bilinear" or not first.antialias:
        return None, 0
    size = [first.size] if isinstance(first.size, int) else list(first.size or ())
    if kinds[0] == "RandomResizedCrop":
        return RandomCrop((size[0], size[-1]), tuple(first.scale), tuple(first.ratio)), 1
    if len(size) == 2:
        return Stretch((size[0], size[1])), 1
    if kinds[1:] == ["CenterCrop"] and not first.max_size:
        height, width = steps[1].size
        return (CentreCrop((height, width), size[0]), 2) if height == width <= size[0] else (None, 0)
    return None, 0


def _scales_to_float(step: Any) -> bool:
    if kind(step) in ("ToDtype", "ConvertImageDtype"):
        return str(step.dtype) == "torch.float32" and getattr(step, "scale", True)
    return kind(step) == "ToTensor"


def _per_channel(values: Any) -> list[float]:
    listed = [float(value) for value in values] if hasattr(values, "__len__") else [float(values)]
    return listed * 3 if len(listed) == 1 else listed
