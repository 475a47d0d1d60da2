"""Holds random pipelines of the known steps against torchvision: python random_pipelines.py FIRST_SEED END_SEED

It needs only torchvision and loaderkit, so that it runs on the oldest and the newest torch. A third argument may name
a folder of photos, to use in place of drawn images.
"""

import random
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from loaderkit import faster
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.picture import Kind

STD = [0.25, 0.2, 0.3]
SMOOTH = [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC, 2, Image.Resampling.BICUBIC]
FILTERS = [InterpolationMode.NEAREST, *SMOOTH]
CALLS = 6  # of each pipeline, each on another image
MOST_LEVELS = 1.0  # that a pipeline's median image may differ by, on average over its pixels
MOST_LEVELS_OVERALL = 0.02  # that all pipelines may differ by, on average

# The forms that leave tensors to torchvision, and those that take nothing else.
NOT_ON_TENSORS = {
    *("v1.Resize", "v1.RandomResizedCrop", "v1.RandAugment", "v1.TrivialAugmentWide", "v1.AutoAugment"),
    *("RandomRotation", "RandomAffine", "ToTensor", "PILToTensor"),
}
ONLY_ON_TENSORS = {"ConvertImageDtype", "ToDtype", "Normalize", "RandomErasing"}


def image_size(rng):
    """Returns a width and a height: mostly small, at times large enough for the other paths, or very thin."""
    kind = rng.choices(["small", "large", "thin"], [6, 2, 1])[0]
    if kind == "thin":
        return tuple(rng.sample([rng.randint(1, 3), rng.choice([1, 2, 40, 300])], 2))
    low, high = (24, 64) if kind == "small" else (65, 130)
    return rng.randint(low, high), rng.randint(low, high)


def picture(rng, size=None):
    """Returns an image with saturated colours, edges and noise."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    width, height = size or image_size(rng)
    coarse = Image.fromarray(numbers.integers(0, 256, (5, 5, 3), np.uint8))
    levels = np.asarray(coarse.resize((width, height), rng.choice([0, 2, 3]))) * rng.uniform(0.5, 1.2)
    levels += numbers.normal(0, rng.choice([0, 3, 12]), levels.shape)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def as_tensor(rng, image, T):
    """Returns the image as a tensor, in one of the ways in which that can lie in memory."""
    tensor = v1.functional.pil_to_tensor(image)
    layouts = [
        tensor,
        tensor.contiguous(),
        tensor.contiguous().repeat(1, 2, 2)[:, ::2, 1::2],
        tensor[:, :, : max(image.width - 3, 1)],
        tensor.contiguous()[:1].expand(3, -1, -1),
    ]
    chosen = rng.choice(layouts)
    return tv_tensors.Image(chosen) if T is v2 and rng.random() < 0.5 else chosen


def size(rng):
    """Returns a step's size. At 16×16, a single level of one pixel would decide whether equalising does anything."""
    return rng.choice([rng.randint(18, 50), (rng.randint(18, 50), rng.randint(18, 50)), rng.randint(64, 80)])


def fill(rng):
    return rng.choice([0, 0, 128, 99.5, (10, 200, 90), [77]])


def padding(rng):
    sides = tuple(rng.randint(0, 6) for _ in range(rng.choice([1, 2, 4])))
    mode = rng.choice(["constant", "constant", "edge", "reflect", "symmetric"])
    return {"padding": rng.choice([4, sides]), "padding_mode": mode, "fill": fill(rng)}


def warping(rng):
    return {"interpolation": rng.choice(FILTERS), "fill": fill(rng)}


def some(rng, *values):
    return rng.choice([None, *values])


def resizing(rng, T):
    return rng.choice(
        [
            T.RandomResizedCrop(size(rng), interpolation=rng.choice(SMOOTH)),
            T.RandomResizedCrop(size(rng), scale=(0.7, 1.0), ratio=(2.0, 3.0)),
            T.Resize(size(rng), interpolation=rng.choice(FILTERS)),
            T.Resize(rng.randint(18, 32), max_size=40),
        ]
    )


class Noise:
    """Draws as a user's step may. What `randn_like` draws depends on how the tensor lies in memory."""

    is_layout_defined = True  # which it isn't once a crop may have left a single row or column

    def __call__(self, image):
        if torch.is_tensor(image) and self.is_layout_defined:
            torch.randn_like(image, dtype=torch.float32)
        torch.rand(2)
        random.random()
        return image


with_noise = Noise()


STEPS = {
    "CenterCrop": lambda rng, T: T.CenterCrop(size(rng)),
    "RandomCrop": lambda rng, T: T.RandomCrop(
        size(rng), pad_if_needed=rng.random() < 0.9, **rng.choice([{}, padding(rng)])
    ),
    "Pad": lambda rng, T: T.Pad(**padding(rng)),
    "RandomHorizontalFlip": lambda rng, T: T.RandomHorizontalFlip(rng.random()),
    "RandomVerticalFlip": lambda rng, T: T.RandomVerticalFlip(),
    "RandomRotation": lambda rng, T: T.RandomRotation(
        rng.choice([0, 30, 180, (90, 90)]), center=some(rng, [3, 9]), **warping(rng)
    ),
    "RandomAffine": lambda rng, T: T.RandomAffine(
        degrees=rng.choice([0, 25, (90, 90)]),
        translate=some(rng, (0.2, 0.1)),
        scale=some(rng, (0.8, 1.3)),
        shear=some(rng, 12, (-5, 5, -9, 9)),
        **warping(rng),
    ),
    "ColorJitter": lambda rng, T: T.ColorJitter(
        *(rng.choice([0, 0.4, 0.8]) for _ in range(3)), rng.choice([0, 0.1, 0.5])
    ),
    "Grayscale": lambda rng, T: T.Grayscale(3),
    "RandomGrayscale": lambda rng, T: T.RandomGrayscale(0.5),
    "GaussianBlur": lambda rng, T: T.GaussianBlur(rng.choice([1, 3, 15, (5, 9)]), rng.choice([(0.1, 2.0), 4.0])),
    "RandomAdjustSharpness": lambda rng, T: T.RandomAdjustSharpness(rng.uniform(0, 2)),
    "RandomSolarize": lambda rng, T: T.RandomSolarize(rng.choice([0, 128, 191.5, 255])),
    "RandomPosterize": lambda rng, T: T.RandomPosterize(rng.randint(1, 8)),
    "RandomAutocontrast": lambda rng, T: T.RandomAutocontrast(),
    "RandomEqualize": lambda rng, T: T.RandomEqualize(),
    "RandomInvert": lambda rng, T: T.RandomInvert(),
    "RandAugment": lambda rng, T: T.RandAugment(rng.randint(1, 3), rng.randint(0, 30), **warping(rng)),
    "TrivialAugmentWide": lambda rng, T: T.TrivialAugmentWide(**warping(rng)),
    "AutoAugment": lambda rng, T: T.AutoAugment(rng.choice(list(v1.AutoAugmentPolicy)), **warping(rng)),
    "a conversion": lambda rng, T: rng.choice([v2.RGB(), v2.ToPureTensor()]),
    "an unknown step": lambda rng, T: T.RandomPerspective(),
    "a step of one's own": lambda rng, T: T.Lambda(with_noise),
}


def step(rng, T, depth=0):
    if depth < 2 and rng.random() < 0.2:
        inner = [step(rng, T, depth + 1) for _ in range(rng.randint(1, 3))]
        if rng.random() < 0.3 and all(isinstance(part, torch.nn.Module) for part in inner):
            return torch.nn.Sequential(*inner)
        return rng.choice([T.Compose, T.RandomApply, T.RandomChoice, T.RandomOrder])(inner)
    return rng.choice(list(STEPS.values()))(rng, T)


def pipeline(rng, T, takes_tensors):
    """Returns a pipeline, and how many levels one unit of each of its result's channels is."""
    steps = [step(rng, T) for _ in range(rng.randint(0, 4))]
    if rng.random() < 0.7:
        steps.insert(rng.choice([0, 0, len(steps)]), resizing(rng, T))
    ending = rng.choice(["ToTensor", "ToTensor", "floats last", "tensors first", "8 bits"])
    if ending == "8 bits":  # the sharpening changes nothing, but makes the pipeline worth a twin
        return T.Compose([*steps, T.RandomAdjustSharpness(1, p=0)]), torch.ones(3, 1, 1)

    to_floats = rng.choice([v2.ToDtype(torch.float32, scale=True), T.ConvertImageDtype(torch.float32)])
    if takes_tensors:
        steps.append(to_floats)
    elif ending == "ToTensor":
        steps.append(T.ToTensor())
    else:
        to_bytes = rng.choice([T.PILToTensor(), v2.ToImage()]) if T is v2 else T.PILToTensor()
        steps.insert(0 if ending == "tensors first" else len(steps), to_bytes)
        steps.append(to_floats)
    levels = torch.full((3, 1, 1), 255.0)
    if rng.random() < 0.7:
        steps.append(T.Normalize([0.4, 0.5, 0.6], STD))
        levels *= torch.tensor(STD).view(3, 1, 1)
    if rng.random() < 0.4:
        steps.append(T.RandomErasing(0.7, value=rng.choice([0, "random", (1, 0, 0.5)])))
    return T.Compose(steps), levels


def outcome(transform, image, seed):
    """Returns the result or the error's type, and the numbers that come next."""
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    try:
        result = with_noise(transform(image))
    except (ValueError, RuntimeError, TypeError, IndexError, ZeroDivisionError) as error:
        return type(error), None
    return result, (torch.rand(1).item(), random.random())


def as_floats(result):
    return (v1.functional.pil_to_tensor(result) if isinstance(result, Image.Image) else result).float()


def difference(transform, fast, image, seed, levels=1.0):
    """Returns the mean difference in levels, after checking all that must be equal. It is 0 if both raise alike."""
    before = as_floats(image).clone()
    with_noise.is_layout_defined = min(before.shape[-2:]) > 3
    expected, expected_next = outcome(transform, image, seed)
    result, next_numbers = outcome(fast, image, seed)
    case = (seed, transform, image.size if isinstance(image, Image.Image) else (image.shape, image.stride()))
    assert type(result) is type(expected), (*case, type(result), type(expected))
    assert next_numbers == expected_next, case
    assert torch.equal(as_floats(image), before), case
    if isinstance(expected, type):
        assert result is expected, (*case, result, expected)
        return 0.0
    assert result is not image or expected is image, case  # a later step may draw on the result
    assert getattr(result, "dtype", None) == getattr(expected, "dtype", None), case
    assert as_floats(result).shape == as_floats(expected).shape, case
    return float(((as_floats(result) - as_floats(expected)).abs() * levels).mean())


def mean_difference(seed, photos=()):
    """Returns one random pipeline's mean difference from torchvision, in levels."""
    rng = random.Random(seed)
    T = rng.choice([v1, v2])
    takes_tensors = rng.random() < 0.3
    transform, levels = pipeline(rng, T, takes_tensors)
    fast = faster(transform)
    differences = []
    for call in range(CALLS):
        image = Image.open(rng.choice(photos)).convert("RGB") if photos else picture(rng)
        if takes_tensors:
            image = as_tensor(rng, image, T)
        differences.append(difference(transform, fast, image, CALLS * seed + call, levels))
    # Equalising a small image can turn one level of a resize into several, so a single image may be further off.
    assert np.median(differences) < MOST_LEVELS, (seed, transform, differences)
    return np.mean(differences)


def name_of(step_class):
    version = "v2" if issubclass(step_class, v2.Transform) else "v1"
    return f"{version}.{step_class.__name__}"


@contextmanager
def forms_counted():
    """Yields a count of how often each class's form has run to its end, on Pillow's images and on tensors."""
    counts = Counter()

    def counting(form, name):
        def counted(step, value, draws):
            is_pillow = isinstance(value, Image.Image) or getattr(value, "kind", None) is Kind.PILLOW
            result = form(step, value, draws)
            counts[name, "Pillow" if is_pillow else "tensors"] += 1
            return result

        return counted

    with ExitStack() as patches:
        for step_class in running.FORMS.keys() - running.CONTAINERS.keys():
            known = running.KNOWN_CLASSES[step_class]
            patches.enter_context(mock.patch.object(known, "form", counting(known.form, name_of(step_class))))
        yield counts


def forms_never_run(counts):
    """Returns the forms that have always left their step to torchvision, each with the kind of input."""
    wanted = []
    for step_class in running.FORMS.keys() - running.CONTAINERS.keys():
        names = {name_of(step_class), step_class.__name__}
        if names.isdisjoint(ONLY_ON_TENSORS):
            wanted.append((name_of(step_class), "Pillow"))
        if names.isdisjoint({*NOT_ON_TENSORS, "ToImage"}):
            wanted.append((name_of(step_class), "tensors"))
    return sorted(case for case in wanted if not counts[case])


def check(seeds, photos=()):
    """Checks the pipelines of these seeds. Returns each one's mean difference, and the forms that never ran."""
    with warnings.catch_warnings(), forms_counted() as counts:
        warnings.simplefilter("ignore")  # v2's ToTensor is deprecated
        means = [mean_difference(seed, photos) for seed in seeds]
    assert np.mean(means) < MOST_LEVELS_OVERALL
    return means, forms_never_run(counts)


def main(first_seed, end_seed, folder=None):
    torch.set_num_threads(1)
    photos = sorted(Path(folder).rglob("*.jpg")) if folder else []
    means, never_run = check(range(int(first_seed), int(end_seed)), photos)
    print(f"torch {torch.__version__}, Pillow {Image.__version__}: {len(means)} pipelines")
    print(f"mean {np.mean(means):.3f}, worst {max(means):.3f} levels; forms that never ran: {never_run or 'none'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
