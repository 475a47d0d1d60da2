"""The parts that all loaders share: a sample's random numbers, and the memory of batches."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.transforms import v2

from loaderkit.feeding.promises import NOT_CHECKED, seed_caveats
from loaderkit.feeding.randomness import Draws, SampleSeeds, seeded, with_private_generators
from loaderkit.media.image.batching import BatchFiller
from loaderkit.media.image.calling import Plain
from loaderkit.media.image.cropping import draw_region
from loaderkit.media.image.steps import Normalise, RandomCrop
from loaderkit.media.image.transform import prepare

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8))
RANDOM_STEPS = [
    v2.RandomResizedCrop(24),
    v2.RandomCrop(24),
    v2.RandomRotation(30),
    v2.RandomPerspective(),
    v2.ElasticTransform(),
    v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    v2.RandomChannelPermutation(),
    v2.RandomChoice([v2.RandomInvert(1), v2.GaussianBlur(3)]),
    v2.RandAugment(),
    v2.TrivialAugmentWide(),
    v2.AugMix(),
    v2.RandomErasing(1, value="random"),
    v2.GaussianNoise(),
]


def next_numbers():
    return torch.rand(1).item(), random.random(), np.random.normal()


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def untouched_generators():
    """Fails the test if it has changed what the global generators give next."""
    with seeded(99):
        expected = next_numbers()
    with seeded(99):
        yield
        assert next_numbers() == expected


@given(
    width=st.integers(1, 3000),
    height=st.integers(1, 3000),
    scale=st.sampled_from([(0.08, 1.0), (0.9, 1.0)]),
    ratio=st.sampled_from([(3 / 4, 4 / 3), (1.0, 1.0), (2.0, 3.0)]),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_crop_is_the_one_that_torchvision_draws(width, height, scale, ratio, seed):
    with seeded(seed):
        like_image = torch.empty(3, height, width, device="meta")
        top, left, rows, columns = transforms.RandomResizedCrop.get_params(like_image, scale, ratio)
        flipped = bool(torch.rand(1) < 0.3)
    draws = Draws(seed)
    region = draw_region(RandomCrop((8, 8), scale, ratio), width, height, draws)
    assert region == (left, top, left + columns, top + rows)
    assert draws.chance(0.3) == flipped


@pytest.mark.usefixtures("untouched_generators")
@pytest.mark.parametrize("step", RANDOM_STEPS, ids=lambda step: type(step).__name__)
def test_a_step_of_torchvision_gets_its_seeds_numbers_on_any_thread(step):
    plain = Plain(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), step]))
    for seed in range(4):

        def pixels(seed=seed):
            return plain(IMAGE, {"label": 0}, Draws(seed))[0]

        with seeded(seed):
            expected, _ = plain(IMAGE, {"label": 0})
        assert np.array_equal(pixels(), expected)
        assert np.array_equal(on_a_thread(pixels), expected)


@pytest.mark.usefixtures("untouched_generators")
def test_an_own_step_gets_its_seeds_numbers_from_every_generator():
    plain = Plain(transforms.Compose([transforms.Lambda(lambda _: torch.tensor([[next_numbers()]]))]))
    with seeded(5):
        expected, _ = plain(IMAGE, {"label": 0})
    assert np.array_equal(plain(IMAGE, {"label": 0}, Draws(5))[0], expected)


@pytest.mark.usefixtures("untouched_generators")
@pytest.mark.parametrize("version", [transforms, v2])
@pytest.mark.parametrize("ratio", [(0.3, 3.3), (9, 20)])  # of the erased region, which in the second seldom fits
def test_the_tuned_recipe_gives_the_pixels_of_the_seeded_transform(version, ratio):
    crop = [version.RandomResizedCrop((20, 28)), version.RandomHorizontalFlip()]
    erasing = version.RandomErasing(ratio=ratio)
    composed = version.Compose([*crop, version.RandAugment(), transforms.ToTensor(), erasing])
    png = io.BytesIO()
    IMAGE.save(png, "PNG")
    sample = (SimpleNamespace(target={"label": 0}), png.getvalue())
    dataset = SimpleNamespace(detection=False, encoding="png", samples=lambda: iter([sample]))
    tuned = prepare(composed, dataset, tuned=True).seeded_by(int)
    for seed in range(30):

        def pixels(seed=seed):
            return tuned(seed, png.getvalue(), {"label": 0})["image"]

        with seeded(seed):
            expected = (255 * composed(IMAGE)).round().permute(1, 2, 0).numpy()
        assert np.abs(pixels() - expected).mean() < 3  # equalising can make several levels of a resize's one
        assert np.array_equal(on_a_thread(pixels), pixels())


@pytest.mark.usefixtures("untouched_generators")
@pytest.mark.parametrize("version", [transforms, v2])
@pytest.mark.parametrize("on_tensors", [False, True])
def test_the_default_recipe_gives_the_same_pixels_on_a_thread_and_in_a_worker(version, on_tensors):
    steps = [version.Resize(36), version.RandomResizedCrop((20, 28)), version.RandomHorizontalFlip()]
    steps += [version.RandomHorizontalFlip(0), version.ColorJitter(0.4, 0.4), version.CenterCrop(18)]
    steps.insert(0 if on_tensors else len(steps), transforms.ToTensor())
    composed = version.Compose([*steps, version.Normalize([0.5] * 3, [0.2] * 3), version.RandomErasing()])
    plain = Plain(composed)

    def pixels(seed):
        return plain(IMAGE, {"label": 0}, Draws(seed))[0]

    in_worker = DataLoader(range(20), None, collate_fn=pixels, num_workers=1, generator=torch.Generator())
    for seed, of_worker in enumerate(in_worker):
        with seeded(seed):
            expected = composed(IMAGE).numpy()
        assert np.array_equal(of_worker, expected)
        assert np.array_equal(on_a_thread(partial(pixels, seed)), expected)


@pytest.mark.parametrize("workers", [0, 1])
def test_torch_python_and_numpy_give_a_sample_unrelated_numbers(workers):
    def roll_dice(_):
        return torch.tensor([[[int(torch.randint(4, ())), random.randrange(4), np.random.randint(4)]]])

    plain = Plain(roll_dice)

    def rolls_of(seed):
        return plain(IMAGE, {"label": 0}, Draws(seed))[0].ravel()

    rolls = np.stack(list(DataLoader(range(200), None, collate_fn=rolls_of, num_workers=workers)))
    assert np.abs(np.corrcoef(rolls.T) - np.eye(3)).max() < 0.25
    assert np.array_equal(rolls[-1], rolls_of(199))


def test_a_steps_own_generator_is_not_replaced():
    def draw():
        with Draws(1).as_global():
            return torch.rand(1, generator=torch.Generator().manual_seed(2))

    assert on_a_thread(draw) == torch.rand(1, generator=torch.Generator().manual_seed(2))


def test_samples_are_unseeded_until_a_loader_names_the_epoch():
    seeds = SampleSeeds(seed=0, rank=0)
    assert seeds(3) is None
    seeds.set_epoch(2)
    assert seeds(3) == seeds.in_epoch(2)(3)


def test_each_seed_rank_epoch_and_sample_has_its_own_numbers():
    drawn = []
    for seed in range(4):
        for rank in range(4):
            seeds = SampleSeeds(seed, rank)
            for epoch in range(4):
                drawn += map(seeds.in_epoch(epoch), range(20))
    assert len(set(drawn)) == len(drawn)


def test_a_library_that_draws_from_the_global_generators_gets_its_own():
    with seeded(1):
        of_library = [next_numbers() for _ in range(3)]
    with seeded(2):
        of_script = [next_numbers() for _ in range(3)]
    with seeded(2):
        items = with_private_generators((next_numbers() for _ in range(3)), seed=1)
        assert [(item, next_numbers()) for item in items] == list(zip(of_library, of_script, strict=True))


def test_the_caveats_are_those_of_the_recipe_and_the_transform():
    on_threads = {"recipes": ["tuned"], "only_own_steps": True, "breaks": ["pixels"], "reason": "it uses threads"}
    about = {"seeded": True, "seed_limits": [on_threads, {"breaks": ["resumed"], "reason": "it forgets"}]}
    always = "A resumed run doesn't get the batches of an unbroken one: it forgets."
    assert seed_caveats(about, "default", own_steps=True) == [always]
    assert seed_caveats(about, "tuned", own_steps=False) == [always]
    assert seed_caveats(about, "tuned", own_steps=True)[0].endswith("the same augmentation: it uses threads.")
    assert seed_caveats({}, "default", own_steps=False) == [NOT_CHECKED]


def test_a_batch_that_is_kept_is_never_overwritten():
    fill = BatchFiller(Normalise([0.0] * 3, [1.0] * 3), width=8, batch_size=2, device=torch.device("cpu"))

    def batch(level):
        images, _ = fill({"image": np.full((8, 8, 3), level, np.uint8)} for _ in range(2))
        return images

    kept = batch(255)[1:]
    addresses = {batch(0).data_ptr() for _ in range(5)}
    assert (kept == 1).all()
    assert len(addresses) == 1
