"""Each installed loader's images on the GPU, against plain Pillow and torchvision on the CPU."""

import importlib
import itertools
from dataclasses import replace

import material
import pytest
import torch
from libraries import INSTALLED
from material import MEAN, SIZE, STD, as_steps_saw, in_levels, never_waiting
from torchvision import transforms

from loaderkit.errors import Unsupported
from loaderkit.media.image.presets.paper import Paper
from loaderkit.media.image.transform import prepare

COUNT = 46  # more batches than any loader has buffers, and a short last one
FINISH = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
CENTRE = [transforms.Resize(SIZE), transforms.CenterCrop(SIZE), transforms.RandomHorizontalFlip(1)]
RANDOM = [transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()]
JITTER = transforms.ColorJitter(0.01, 0.01, 0.01)
ERASE = transforms.RandomErasing(scale=(0.02, 0.1))
# A dataset, and a transform; None is `paper`. Random ones get images of one colour, so their results are known.
CASES = {
    "centre": ("pictures", [*CENTRE, *FINISH]),
    "mixed": ("mixed", [*CENTRE, *FINISH]),
    "imagenet": ("flat", [*RANDOM, *FINISH]),
    "paper": ("flat", None),
    "jitter": ("flat", [*RANDOM, JITTER, *FINISH, ERASE]),
    "some_python": ("pictures", [*CENTRE, transforms.RandomVerticalFlip(1), *FINISH]),
    "all_python": ("pictures", [transforms.RandomVerticalFlip(1), *CENTRE, *FINISH]),
    "boxes": ("boxes", None),
}
WITH_OWN_OPERATORS = ("pytorch", "dali", "ffcv", "tfdata")
CELLS = [
    (loader, recipe, case)
    for loader, recipe, case in itertools.product(INSTALLED, ("default", "tuned"), CASES)
    if loader in WITH_OWN_OPERATORS or case in ("centre", "boxes")
]
CELLS += [("pytorch", "nvjpeg", case) for case in ("centre", "mixed", "imagenet", "paper")]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    def write(name, kind_of=lambda number: "JPEG", target_of=lambda number: {"label": number % 3}, **facts):
        images = [material.picture(number, flat=name == "flat") for number in range(COUNT)]
        samples = [
            (material.encoded(image, kind_of(number)), image.size, target_of(number))
            for number, image in enumerate(images)
        ]
        return material.write_dataset(tmp_path_factory.mktemp(name) / "data", samples, **facts)

    def boxes_of(number):
        count = number % 3
        return {"labels": [2, 0][:count], "boxes": [[10.0, 20.0, 50.0, 70.0], [30.0, 5.0, 90.0, 40.0]][:count]}

    return {
        "pictures": write("pictures"),
        "flat": write("flat"),
        # So many are PNGs that some batches have no JPEG.
        "mixed": write("mixed", lambda number: "PNG" if number % 4 else "JPEG", encoding="mixed"),
        "boxes": write("boxes", target_of=boxes_of, task="detection"),
    }


def feed_of(loader, recipe, dataset, steps, device, folder, workers=2):
    library = importlib.import_module(f"loaderkit.libraries.{loader}")
    options = {"default": {}, "tuned": library.ABOUT.get("tuned_options", {}), "nvjpeg": {"decoder": "nvjpeg"}}[recipe]
    store = ""
    if hasattr(library, "write"):
        (folder / "store").mkdir()
        library.write(dataset, folder / "store", options)
        store = str(folder / "store")
    request = material.request_for(
        dataset,
        device,
        folder / "scratch",
        recipe,
        given=steps and transforms.Compose(steps),
        augment=not dataset.detection,
        store=store,
        options=options,
        workers=workers,
    )
    return request.feed_from(library.read)


@pytest.mark.parametrize(("loader", "recipe", "case"), CELLS)
def test_images_are_those_of_the_cpu(datasets, gpu, tmp_path, loader, recipe, case):
    name, steps = CASES[case]
    dataset = datasets[name]
    plain = Paper(dataset, augment=False)
    if steps:
        known = [step for step in steps if step not in (JITTER, ERASE)]
        plain = prepare(transforms.Compose(known), dataset, tuned=False)
    expected = [plain(entry.id, data, entry.target) for entry, data in dataset.samples()]

    feed = feed_of(loader, recipe, dataset, steps, gpu, tmp_path)
    if recipe == "nvjpeg" or (loader == "dali" and "python" not in case):
        assert feed.gpu_decodes
    for number, ahead in enumerate((0, 2, 7)):
        torch.cuda._sleep(material.BUSY_CYCLES)  # the last epoch's steps are still running
        batches = as_steps_saw(material.fetched_ahead(feed.epoch(number), ahead), gpu)
        assert sorted(torch.cat([batch.ids for batch in batches]).tolist()) == list(range(COUNT))
        for batch in batches:
            for place, sample_id in enumerate(batch.ids.tolist()):
                check_sample(batch, place, expected[sample_id], is_erased=case in ("paper", "jitter"))
                assert case != "paper" or (batch.images[place].abs() < 0.02).all(0).sum() >= 8 * 8


def check_sample(batch, place, expected, is_erased):
    errors = in_levels(batch.images[place] - torch.from_numpy(expected["image"]))
    # Decoders and resizing filters differ a little, and the jitter moves a colour by a few levels.
    if is_erased:
        assert errors.median() < 7
    else:
        assert errors.mean() < 4
    if "label" in expected:
        assert batch.labels[place] == expected["label"]
    else:
        assert batch.labels[place].tolist() == list(expected["labels"])
        boxes = torch.tensor(expected["boxes"], dtype=torch.float32).view(-1, 4)
        assert torch.allclose(batch.boxes[place], boxes, atol=0.5)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("loader", "recipe"), [cell[:2] for cell in CELLS if cell[2] == "centre"])
def test_an_epoch_that_is_left_early_does_no_harm_to_the_next(datasets, gpu, tmp_path, loader, recipe, workers):
    feed = feed_of(loader, recipe, datasets["pictures"], CASES["centre"][1], gpu, tmp_path, workers)
    assert len(as_steps_saw(itertools.islice(feed.epoch(0), 2), gpu)) == 2
    ids = torch.cat([batch.ids for batch in as_steps_saw(feed.epoch(1), gpu)])
    assert sorted(ids.tolist()) == list(range(COUNT))


@pytest.mark.parametrize("recipe", ["default", "tuned"])
def test_pytorch_never_waits_for_the_gpu(datasets, gpu, tmp_path, recipe):
    feed = feed_of("pytorch", recipe, datasets["pictures"], CASES["imagenet"][1], gpu, tmp_path)
    with never_waiting():
        assert sum(batch.to(gpu).units for batch in feed.epoch(0)) == COUNT


@pytest.mark.parametrize(
    ("case", "encoding", "on_gpu", "reason"),
    [
        ("centre", "jpeg", False, "needs a GPU"),
        ("centre", "png", True, "only JPEGs"),
        ("some_python", "jpeg", True, "only crops"),
        ("boxes", "jpeg", True, "no boxes"),
    ],
)
def test_nvjpeg_says_what_pytorch_cannot_do_with_it(datasets, gpu, tmp_path, case, encoding, on_gpu, reason):
    name, steps = CASES[case]
    dataset = replace(datasets[name], encoding=encoding)
    with pytest.raises(Unsupported, match=reason):
        feed_of("pytorch", "nvjpeg", dataset, steps, gpu if on_gpu else torch.device("cpu"), tmp_path)
