"""The loader `loaderkit` in the race: what it runs where, its label, and the faster forms that tuned recipes share."""

import io
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import standins
from advised import advice_on
from loaderbench.advise.delivery import advice_json
from loaderbench.advise.handover import Handover, Script
from loaderbench.advise.page import advice_page
from loaderbench.advise.terminal import advice_text
from loaderbench.ceilings import plain
from loaderbench.ceilings.sample import pick
from loaderbench.report.ranking import conclusion
from loaderbench.report.verdict import decide
from loaderbench.study.entries import resolve_loader
from loaderkit import Recipe
from loaderkit.dataset.manifest import Entry
from loaderkit.feeding.randomness import seeded
from loaderkit.media.image.decoding import SCALED_NOTE, jpeg_size
from loaderkit.media.image.transform import prepare
from madeup import cell

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8))
FINISH = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
JITTER = transforms.Compose([transforms.RandomResizedCrop(16), transforms.ColorJitter(0.4, 0.4, 0.4, 0.1), *FINISH])


class Wrapped:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return self.transform(image)


def dataset_of(image, encoding, folder=None):
    """Returns the parts of a dataset of one image that transforms and ceilings use."""
    file = io.BytesIO()
    image.save(file, encoding)
    entry = Entry(0, "only", False, "", image.width, image.height, {"label": 0})
    return SimpleNamespace(
        detection=False,
        encoding=encoding,
        count=1,
        samples=lambda: iter([(entry, file.getvalue())]),
        entries=lambda: iter([entry]),
        read=lambda _: file.getvalue(),
        path=lambda _: folder,
    )


def loader_of(folder, library, tuned, transform=JITTER, workers=0):
    photos = folder / "photos"
    if not photos.exists():
        standins.photo_folder(photos, ("cats", "dogs"), 10)
    recipe = Recipe(
        library=library,
        tuned=tuned,
        transform=transform,
        data=photos,
        classes=["cats", "dogs"],
        stores=folder / "stores",
        batch_size=4,
        num_workers=workers,
        device="cpu",
    )
    return recipe.make_loader()


@pytest.mark.parametrize("medium", ["image", "text", "audio", "video"])
def test_it_needs_no_env_but_pytorchs(medium):
    ours, pytorch = (resolve_loader(name, {}).for_medium(medium) for name in ("loaderkit", "pytorch"))
    assert ours.env == pytorch.env


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("tuned", [False, True])
def test_it_gives_the_batches_of_pytorchs_default_recipe_and_overwrites_none(tmp_path, tuned, workers):
    ours = loader_of(tmp_path, "loaderkit", tuned, workers=workers)
    pytorch = loader_of(tmp_path, "pytorch", tuned=False)
    held = [batch for _ in range(2) for batch in ours.batches()]
    expected = [batch for _ in range(2) for batch in pytorch.batches()]
    ours.close()
    for batch, reference in zip(held, expected, strict=True):
        assert (batch.ids.tolist(), batch.labels.tolist()) == (reference.ids.tolist(), reference.labels.tolist())
        levels_apart = 255 * 0.25 * (batch.images - reference.images).abs().mean()
        assert levels_apart < 1


@pytest.mark.parametrize(
    ("transform", "runs_faster", "words"),
    [
        (JITTER, True, "per sample, in faster forms: RandomResizedCrop, ColorJitter, ToTensor, Normalize"),
        (Wrapped(JITTER), True, "as given: Wrapped; torchvision's steps inside Wrapped may run in faster forms"),
        (lambda image: JITTER(image), False, "per sample, as given: <lambda>"),
    ],
    ids=["Compose", "inside an object", "inside a function"],
)
def test_the_default_recipe_says_truly_which_steps_ran_faster(tmp_path, monkeypatch, transform, runs_faster, words):
    feeds_requests = []
    loader = loader_of(tmp_path, "loaderkit", tuned=False, transform=transform)
    read = loader.settings.read
    loader.settings = type(loader.settings)(
        **vars(loader.settings) | {"read": lambda request: feeds_requests.append(request) or read(request)}
    )
    len(loader)  # this builds the feed, which tries the transform once as it is written
    hues_by_pillow = []
    monkeypatch.setattr(transforms.functional, "adjust_hue", lambda image, _: hues_by_pillow.append(1) or image)
    list(loader)
    assert (not hues_by_pillow) == runs_faster
    assert feeds_requests[0].transform.where.endswith(words)


def test_the_tuned_collate_function_can_go_to_a_spawned_worker():
    dataset = dataset_of(IMAGE, "png")
    tuned = prepare(JITTER, dataset, tuned=True)
    fill = pickle.loads(pickle.dumps(tuned.batching.filler(tuned, 2, torch.device("cpu"))))
    batch = fill(tuned(number, dataset.read(0), {"label": 0}) for number in range(2))
    assert (batch.images.shape, batch.images.dtype) == ((2, 3, 16, 16), torch.float32)


@pytest.mark.parametrize(
    "step",
    [lambda image: image.rotate(90 * int(torch.randint(4, ()))), lambda image: image.convert("YCbCr")],
    ids=["random", "to another mode"],
)
def test_a_tuned_worker_erases_where_the_transform_does_after_a_step_of_the_users(step):
    composed = transforms.Compose(
        [transforms.RandomResizedCrop(20), step, transforms.ToTensor(), transforms.RandomErasing(p=1)]
    )
    dataset = dataset_of(IMAGE, "png")
    tuned = prepare(composed, dataset, tuned=True).seeded_by(int)

    def pixels(seed):
        return tuned(seed, dataset.read(0), {"label": 0})["image"]

    for seed, of_worker in enumerate(torch.utils.data.DataLoader(range(10), None, collate_fn=pixels, num_workers=1)):
        with seeded(seed):
            expected = 255 * composed(IMAGE).permute(1, 2, 0).numpy()
        assert np.abs(of_worker - expected).mean() < 1


def test_a_ceiling_decodes_no_more_than_a_tuned_recipe_whose_crop_is_unusual(tmp_path):
    bicubic = transforms.Resize(32, transforms.InterpolationMode.BICUBIC)
    composed = transforms.Compose([transforms.CenterCrop(600), bicubic, *FINISH])
    dataset = dataset_of(IMAGE.resize((1200, 1000)), "jpeg", tmp_path)
    tuned = prepare(composed, dataset, tuned=True)
    [picked] = pick(dataset, tuned.steps.crop, seed=0, transform=tuned)
    rows_decoded, _ = jpeg_size(picked.upper_part)
    assert (picked.reduction, SCALED_NOTE in tuned.where) == (8, True)
    assert 800 <= rows_decoded < 850
    batch = plain.forms([picked], tuned, on_cpu=True)["collate", "tuned"]()
    assert batch.images.shape == (1, 3, 32, 32)


@pytest.mark.parametrize(("rate", "is_pick"), [(3000, True), (700, False)])
def test_the_advice_labels_it_as_ours_and_offers_the_one_line_only_if_it_is_the_pick(rate, is_pick):
    cells = [cell("pytorch", "default", 500), cell("pytorch", "tuned", 1000), cell("loaderkit", "tuned", rate)]
    advice = advice_on(cells)
    script = Script(Path("load_data.py"), shell=["pip install"], python=["import load_data"])
    handover = Handover(Path("report.html"), took_s=1, command="advise", revision="1", script=script)
    text = advice_text(advice, handover)
    page = advice_page(advice, handover)
    assert text.startswith("Use loaderkit (ours), tuned recipe") == is_pick
    assert "<b>loaderkit (ours)</b>" in page
    for shown in (text, page):
        assert ("from loaderkit import DataLoader" in shown) == is_pick
        assert ("Your own Dataset was not timed" in shown) == is_pick
    content = advice_json(advice, handover)
    assert content["ours"] == is_pick
    assert [raced["loader"] for raced in content["raced"] if raced["ours"]] == ["loaderkit"]
    assert "loaderkit (ours, tuned)" in conclusion(decide(cells), cells)
