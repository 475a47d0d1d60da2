"""Running a transform's steps: each in its faster form if it has one, and otherwise as it is written."""

import random
from collections.abc import Callable, Iterable
from inspect import unwrap
from operator import attrgetter
from typing import Any

import torch
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torchvision import transforms as v1
from torchvision.transforms import v2

from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import affine_steps, colour_steps, geometry_steps, policy_steps, tensor_steps
from loaderkit.media.image.fast.picture import AsWritten, is_v2, realised

Form = Callable[[Any, Any, Draws], Any]  # takes the step, its input and the random numbers

# The methods that do a step's work, in any version of torchvision. A script may replace one on a step or on its class.
METHODS = frozenset(
    [
        *("forward", "get_params", "make_params", "_get_params", "transform", "_transform"),
        *("_augmentation_space", "_apply_image_or_video_transform"),
    ]
)


class KnownClass:
    """A class of torchvision's, with its form and with the methods that the form stands in for."""

    def __init__(self, step_class: type, form: Form) -> None:
        self.step_class = step_class
        self.form = form
        self.names = ["__call__", *[name for name in METHODS if hasattr(step_class, name)]]
        self.get_methods = attrgetter(*self.names)
        self.methods = self.get_methods(step_class) if all(map(_is_torchs, self._methods_now())) else None

    def is_only_wrapped(self) -> bool:
        """Returns whether this is a Compose whose methods are still torchvision's inside `functools.wraps`.

        A profiler wraps them so to time the steps. That must not change which code runs the steps.
        """
        is_compose = self.step_class in (v1.Compose, v2.Compose)
        return is_compose and all(_is_torchs(unwrap(method)) for method in self._methods_now())

    def _methods_now(self) -> list[Any]:
        return [getattr(self.step_class, name) for name in self.names]


def _is_torchs(method: Any) -> bool:
    """Returns whether torch or torchvision has defined the method. A wrapper may have copied its `__module__`."""
    module = getattr(method, "__globals__", {}).get("__name__", "")
    return module.startswith(("torch.", "torchvision."))


def run(step: Any, value: Any, draws: Draws) -> Any:
    """Returns the step's result, which may be a picture. `realised` turns that into what the step itself returns."""
    form = form_of(step)
    if form is not None:
        try:
            return form(step, value, draws)
        except AsWritten:
            pass
    with draws.as_global(only_torch=True):
        return step(realised(value))


def run_all(steps: Iterable[Any], value: Any, draws: Draws) -> Any:
    for step in steps:
        value = run(step, value, draws)
    return value


def form_of(step: Any) -> Form | None:
    """Returns the step's form. A subclass, or a step with a hook or a replaced method, may do anything."""
    known = KNOWN_CLASSES.get(type(step))
    if known is None:
        return None
    if known.get_methods(known.step_class) != known.methods and not known.is_only_wrapped():
        return None
    attributes = step.__dict__
    has_hooks = attributes.get("_forward_hooks") or attributes.get("_forward_pre_hooks")
    return None if has_hooks or not attributes.keys().isdisjoint(METHODS) else known.form


def has_usual_defaults() -> bool:
    """Returns whether torch makes new tensors as float32 on the CPU, and has no hook on all modules.

    The forms take that for granted.
    """
    new = torch.empty(0)
    return new.dtype is torch.float32 and new.is_cpu and not (_global_forward_hooks or _global_forward_pre_hooks)


def steps_in(container: Any) -> Iterable[Any]:
    return container if isinstance(container, torch.nn.Sequential) else container.transforms


def _in_order(step: Any, value: Any, draws: Draws) -> Any:
    return run_all(steps_in(step), value, draws)


def _random_apply(step: Any, value: Any, draws: Draws) -> Any:
    is_applied = draws.chance(step.p, or_equal=not is_v2(step))
    return run_all(step.transforms, value, draws) if is_applied else value


def _random_choice_v1(step: Any, value: Any, draws: Draws) -> Any:
    [chosen] = random.choices(step.transforms, weights=step.p)
    return run(chosen, value, draws)


def _random_order_v1(step: Any, value: Any, draws: Draws) -> Any:
    steps = list(step.transforms)
    random.shuffle(steps)
    return run_all(steps, value, draws)


def _random_choice_v2(step: Any, value: Any, draws: Draws) -> Any:
    chosen = torch.multinomial(torch.tensor(step.p), 1, generator=draws.torch_generator)
    return run(step.transforms[int(chosen)], value, draws)


def _random_order_v2(step: Any, value: Any, draws: Draws) -> Any:
    order = draws.permutation(len(step.transforms))
    return run_all([step.transforms[place] for place in order], value, draws)


CONTAINERS: dict[type, Form] = {
    torch.nn.Sequential: _in_order,
    v1.Compose: _in_order,
    v2.Compose: _in_order,
    v1.RandomApply: _random_apply,
    v2.RandomApply: _random_apply,
    v1.RandomChoice: _random_choice_v1,
    v2.RandomChoice: _random_choice_v2,
    v1.RandomOrder: _random_order_v1,
    v2.RandomOrder: _random_order_v2,
}

# The forms that serve the class of this name in both v1 and v2.
IN_BOTH_VERSIONS: dict[str, Form] = {
    "RandomResizedCrop": geometry_steps.random_resized_crop,
    "Resize": geometry_steps.resize,
    "CenterCrop": geometry_steps.centre_crop,
    "RandomCrop": geometry_steps.random_crop,
    "Pad": geometry_steps.pad,
    "RandomHorizontalFlip": geometry_steps.horizontal_flip,
    "RandomVerticalFlip": geometry_steps.vertical_flip,
    "RandomRotation": affine_steps.random_rotation,
    "RandomAffine": affine_steps.random_affine,
    "ColorJitter": colour_steps.colour_jitter,
    "Grayscale": colour_steps.greyscale,
    "RandomGrayscale": colour_steps.random_greyscale,
    "GaussianBlur": colour_steps.gaussian_blur,
    "RandomAdjustSharpness": colour_steps.random_sharpness,
    "RandomSolarize": colour_steps.random_solarise,
    "RandomPosterize": colour_steps.random_posterise,
    "RandomAutocontrast": colour_steps.at_random(colour_steps.stretch_contrast),
    "RandomEqualize": colour_steps.at_random(colour_steps.equalise),
    "RandomInvert": colour_steps.at_random(colour_steps.invert),
    "RandAugment": policy_steps.rand_augment,
    "TrivialAugmentWide": policy_steps.trivial_augment,
    "ToTensor": tensor_steps.to_tensor,
    "PILToTensor": tensor_steps.pillow_to_tensor,
    "ConvertImageDtype": tensor_steps.to_dtype,
    "Normalize": tensor_steps.normalise,
    "RandomErasing": tensor_steps.random_erasing,
}

FORMS: dict[type, Form] = {
    **CONTAINERS,
    **{getattr(v1, name): form for name, form in IN_BOTH_VERSIONS.items()},
    **{getattr(v2, name): form for name, form in IN_BOTH_VERSIONS.items() if hasattr(v2, name)},
    v1.AutoAugment: policy_steps.auto_augment_v1,
    v2.AutoAugment: policy_steps.auto_augment_v2,
    v2.ToImage: tensor_steps.to_image,
    v2.ToPureTensor: tensor_steps.to_pure_tensor,
    v2.ToDtype: tensor_steps.to_dtype,
    v2.RGB: tensor_steps.to_rgb,
}
KNOWN_CLASSES = {step_class: KnownClass(step_class, form) for step_class, form in FORMS.items()}  # and their twins'
