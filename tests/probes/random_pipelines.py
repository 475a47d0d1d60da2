"""Holds random pipelines of the known steps against torchvision: python random_pipelines.py FIRST_SEED END_SEED

It needs only torchvision and loaderkit, so that it runs on the oldest and the newest torch.
"""

import random
import sys
import warnings

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from loaderkit import faster

STD = [0.25, 0.2, 0.3]
SMOOTH = [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC]
FILTERS = [InterpolationMode.NEAREST, *SMOOTH]
CALLS = 6  # of each pipeline, each on another image


def picture(rng, sides=(24, 90)):
    """Returns an image with saturated colours, edges and noise."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    size = (rng.randint(*sides), rng.randint(*sides))
    coarse = Image.fromarray(numbers.integers(0, 256, (5, 5, 3), np.uint8)).resize(size, rng.choice([0, 2, 3]))
    noisy = np.asarray(coarse) * rng.uniform(0.5, 1.2) + numbers.normal(0, rng.choice([0, 3, 12]), (*size[::-1], 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def size(rng):
    return rng.choice([rng.randint(16, 48), (rng.randint(16, 48), rng.randint(16, 48))])


def fill(rng):
    return rng.choice([0, 128, (10, 200, 90)])


def padding(rng):
    sides = tuple(rng.randint(0, 6) for _ in range(rng.choice([1, 2, 4])))
    mode = rng.choice(["constant", "constant", "edge", "reflect", "symmetric"])
    return {"padding": rng.choice([4, sides]), "padding_mode": mode, "fill": fill(rng) if mode == "constant" else 0}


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
            T.Resize(rng.randint(16, 30), max_size=40),
        ]
    )


STEPS = {
    "CenterCrop": lambda rng, T: T.CenterCrop(size(rng)),
    "RandomCrop": lambda rng, T: T.RandomCrop(size(rng), pad_if_needed=True, **rng.choice([{}, padding(rng)])),
    "Pad": lambda rng, T: T.Pad(**padding(rng)),
    "RandomHorizontalFlip": lambda rng, T: T.RandomHorizontalFlip(rng.random()),
    "RandomVerticalFlip": lambda rng, T: T.RandomVerticalFlip(),
    "RandomRotation": lambda rng, T: T.RandomRotation(
        rng.choice([0, 30, 180]), center=some(rng, [3, 9]), **warping(rng)
    ),
    "RandomAffine": lambda rng, T: T.RandomAffine(
        degrees=rng.choice([0, 25]),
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
    "an unknown step": lambda rng, T: T.RandomPerspective(),
    "a step of one's own": lambda rng, T: T.Lambda(lambda image: (torch.rand(2), random.random(), image)[-1]),
}


def step(rng, T, depth=0):
    if depth < 2 and rng.random() < 0.2:
        inner = [step(rng, T, depth + 1) for _ in range(rng.randint(1, 3))]
        return rng.choice([T.Compose, T.RandomApply, T.RandomChoice, T.RandomOrder])(inner)
    return rng.choice(list(STEPS.values()))(rng, T)


def pipeline(rng):
    """Returns a pipeline, and how many levels one unit of each of its result's channels is."""
    T = rng.choice([v1, v2])
    steps = [step(rng, T) for _ in range(rng.randint(0, 4))]
    if rng.random() < 0.7:
        steps.insert(rng.choice([0, 0, len(steps)]), resizing(rng, T))
    to_floats = v2.ToDtype(torch.float32, scale=True) if T is v2 else T.ConvertImageDtype(torch.float32)
    to_bytes = rng.choice([T.PILToTensor(), v2.ToImage()]) if T is v2 else T.PILToTensor()
    ending = rng.choice(["ToTensor", "ToTensor", "floats last", "tensors first", "8 bits"])
    if ending == "8 bits":
        return T.Compose([*steps, T.RandomHorizontalFlip(), T.GaussianBlur(1)]), torch.ones(3, 1, 1)
    if ending == "ToTensor":
        steps.append(T.ToTensor())
    else:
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
    torch.manual_seed(seed)
    random.seed(seed)
    try:
        result = transform(image)
    except (ValueError, RuntimeError, TypeError) as error:
        return type(error), None
    return result, (torch.rand(1).item(), random.random())


def as_floats(result):
    return (v1.functional.pil_to_tensor(result) if isinstance(result, Image.Image) else result).float()


def mean_difference(seed):
    """Returns the pipeline's mean difference from torchvision in levels, after checking all that must be equal."""
    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # v2's ToTensor is deprecated
        transform, levels = pipeline(rng)
    fast = faster(transform)
    differences = []
    for call in range(CALLS):
        image = picture(rng)
        before = image.tobytes()
        expected, expected_next = outcome(transform, image, seed + call)
        result, next_numbers = outcome(fast, image, seed + call)
        assert type(result) is type(expected), (seed, transform, type(result), type(expected))
        assert next_numbers == expected_next, (seed, transform)
        assert image.tobytes() == before, (seed, transform)
        if isinstance(expected, type):
            assert result is expected, (seed, transform)
            continue
        assert getattr(result, "dtype", None) == getattr(expected, "dtype", None), (seed, transform)
        assert as_floats(result).shape == as_floats(expected).shape, (seed, transform)
        differences.append(float(((as_floats(result) - as_floats(expected)).abs() * levels).mean()))
    # Equalising a small image can turn one level of a resize into several, so a single image may be further off.
    assert np.median(differences or [0]) < 0.5, (seed, transform, differences)
    return np.mean(differences or [0])


if __name__ == "__main__":
    torch.set_num_threads(1)
    means = [mean_difference(seed) for seed in range(int(sys.argv[1]), int(sys.argv[2]))]
    print(
        f"torch {torch.__version__}: {len(means)} pipelines, mean {np.mean(means):.3f}, worst {max(means):.3f} levels"
    )
