"""The `advise` command that a profile prints names the script's own transform and data, or says why it can't."""

import random
import runpy
import shlex
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import layouts
from loaderbench.profile.agent.advice import image_work, packed_files
from loaderbench.profile.agent.advice.image_work import RGB_ARRAY, RGB_IMAGE, RGB_TENSOR, describe, kind_of_input
from loaderbench.profile.analysis.advise_data import NotNamed, name_loose_files, name_packed_files
from loaderbench.profile.analysis.advise_transform import PRESETS, name_transform
from loaderbench.study.datasets import USUAL
from loaderbench.study.transforms import resolve_transform
from profiles import by_case, furnish, profile, unwatched
from standins import write_files
from workspace import PROBES, Workspace

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8))
BICUBIC = v1.InterpolationMode.BICUBIC
NORMALISE = v1.Normalize(USUAL["mean"], USUAL["std"])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags_for(transform, folder, kind=RGB_IMAGE):
    return name_transform(describe(transform), kind, "train.py:1", folder).words


def loaded(flags):
    reference = resolve_transform(flags[1], "classification")
    return runpy.run_path(reference.file)[reference.attribute]


def outputs(transform, image):
    torch.manual_seed(0)
    random.seed(0)
    return torch.stack([transform(image) for _ in range(8)])


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("size", [64, 224])
def test_a_preset_is_named_with_the_scripts_size(name, size, tmp_path):
    build = runpy.run_path(resolve_transform(name, "classification").file)["build"]
    transform = build(SimpleNamespace(size=size, mean=tuple(USUAL["mean"]), std=USUAL["std"]))
    assert flags_for(transform, tmp_path) == ["--transform", name, "--size", str(size)]


def patched_flip():
    flip = v1.RandomHorizontalFlip()
    flip.eval()
    return flip


REBUILT = {
    "another scale": [v1.RandomResizedCrop(64, (0.5, 1)), v1.RandomHorizontalFlip(), v1.ToTensor(), NORMALISE],
    "not square": [v1.RandomResizedCrop((64, 48)), v1.RandomHorizontalFlip(), v1.ToTensor(), NORMALISE],
    "another mean": [v1.RandomResizedCrop(64), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.Normalize(0.5, 0.5)],
    "an attribute that was set": [v1.RandomResizedCrop(64), patched_flip(), v1.ToTensor(), NORMALISE],
    "v1": [
        v1.Resize(70, BICUBIC),
        v1.RandomCrop(64, padding=4, padding_mode="reflect"),
        v1.RandomApply(torch.nn.ModuleList([v1.ColorJitter(0.3, hue=0.05), v1.GaussianBlur(5)]), p=0.7),
        v1.RandomChoice([v1.RandomRotation(10), v1.RandomAffine(5, (0.1, 0.1), shear=3), v1.AutoAugment()]),
        v1.TrivialAugmentWide(),
        v1.PILToTensor(),
        torch.nn.Sequential(v1.ConvertImageDtype(torch.float32), v1.RandomErasing(value="random")),
        v1.Normalize(torch.tensor(USUAL["mean"]), np.array(USUAL["std"])),
    ],
    "v2": [
        v2.ToImage(),
        v2.RandomResizedCrop(64, antialias=True),
        v2.RandomPhotometricDistort(),
        v2.RandomApply([v2.RandAugment(3, 7, fill=128), v2.GaussianBlur(3)]),
        v2.RandomChoice([v2.AugMix(), v2.RandomGrayscale(), v2.RandomRotation(30)], p=[1, 2, 4]),
        v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
        v2.Normalize(USUAL["mean"], USUAL["std"]),
        v2.RandomErasing(0.3),
    ],
}


@pytest.mark.parametrize("name", REBUILT)
def test_any_other_transform_is_written_to_a_file_that_gives_the_same_pixels(name, tmp_path):
    transform = (v2 if name == "v2" else v1).Compose(REBUILT[name])
    states = (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist())
    flags = flags_for(transform, tmp_path)
    assert states == (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist())
    assert flags == ["--transform", "script_transform.py:transform"]
    assert torch.equal(outputs(loaded(flags), PHOTO), outputs(transform, PHOTO))


@pytest.mark.parametrize(
    ("image", "kind", "steps"),
    [
        (v1.PILToTensor()(PHOTO), RGB_TENSOR, [v2.RandomCrop(32), v2.ToDtype(torch.float32, scale=True)]),
        (np.array(PHOTO), RGB_ARRAY, [v1.ToPILImage(), v1.RandomCrop(32), v1.ToTensor()]),
    ],
)
def test_a_transform_of_tensors_or_arrays_gets_them(image, kind, steps, tmp_path):
    transform = v1.Compose(steps)
    assert kind_of_input((image,), {}) == kind
    assert torch.equal(outputs(loaded(flags_for(transform, tmp_path, kind)), PHOTO), outputs(transform, image))


class Untouchable:
    """A step of the user's. None of its code may run."""

    def __getattribute__(self, name):
        pytest.fail(f"{name} was read")

    def __eq__(self, other):
        pytest.fail("it was compared")


def hooked_crop():
    crop = v1.RandomCrop(32)
    crop.register_forward_hook(lambda *_: None)
    return crop


@pytest.mark.parametrize(
    ("make_step", "words"),
    [
        (lambda: v1.Lambda(lambda image: image), "has a lambda"),
        (lambda: v1.RandomApply([Untouchable()]), "has Untouchable"),
        (hooked_crop, "can't be rebuilt"),
    ],
)
def test_the_users_own_steps_are_never_run_or_left_out(make_step, words, tmp_path):
    with pytest.raises(NotNamed, match=f"{words}.*--transform FILE.py:NAME"):
        flags_for(v1.Compose([make_step(), v1.ToTensor()]), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((PHOTO.convert("L"),), {}, "mode L"),
        ((PHOTO, {"boxes": []}), {}, "several inputs"),
        ((), {"image": np.array(PHOTO), "mask": np.array(PHOTO)}, "image, mask"),
        ((torch.zeros(3, 8, 8),), {}, "not 8-bit RGB"),
    ],
)
def test_a_transform_of_other_inputs_is_not_raced(arguments, options, words, tmp_path):
    with pytest.raises(NotNamed, match=words):
        flags_for(v1.Compose([v1.ToTensor()]), tmp_path, kind_of_input(arguments, options))


@pytest.mark.parametrize("imports", ["random", "argparse"])
def test_a_module_of_the_users_is_named_if_it_stands_alone(imports, tmp_path, monkeypatch):
    file = tmp_path / "augment.py"
    file.write_text(f"import {imports}\nimport torchvision\ntrain = torchvision.transforms.Compose([lambda x: x])\n")
    module = ModuleType("augment")
    vars(module).update(runpy.run_path(str(file)))
    monkeypatch.setattr(image_work.user_code, "user_modules", lambda: [module, sys.modules["__main__"]])
    if imports == "random":
        assert flags_for(module.train, tmp_path) == ["--transform", "augment.py:train"]
    else:
        with pytest.raises(NotNamed, match=r"If importing.*--transform augment\.py:train"):
            flags_for(module.train, tmp_path)


def test_a_file_that_differs_is_never_replaced(tmp_path):
    small, large = (v1.Compose([v1.CenterCrop(size), v1.ToTensor()]) for size in (8, 16))
    names = [flags_for(transform, tmp_path)[1] for transform in (small, large, small)]
    assert names == [f"script_transform{number}.py:transform" for number in ("", "_2", "")]


def write_images(folder, names):
    write_files(folder, {name: layouts.image(number) for number, name in enumerate(names)})
    return [str(folder / name) for name in names]


def test_the_folder_is_that_of_the_scripts_split(tmp_path):
    write_images(tmp_path / "data/train", ["a/1.jpg", "b/2.jpg", "b/3.jpg"])
    files = write_images(tmp_path / "data/val", ["a/1.jpg", "b/2.jpg"])
    named = name_loose_files(str(tmp_path / "data/val"), str(tmp_path / "data"), files, 2)
    assert (named.words, named.differences) == (["data/val"], [])


def test_a_loader_that_has_only_read_its_first_class_names_all_classes(tmp_path):
    files = write_images(tmp_path / "-data", ["a/1.jpg", "a/2.jpg", "b/3.jpg"])
    named = name_loose_files(str(tmp_path / "-data/a"), "", files[:2], 3)
    assert (named.words, named.differences) == (["./-data"], [])


def test_a_subset_is_told(tmp_path):
    files = write_images(tmp_path / "data", ["a/1.jpg", "a/2.jpg", "b/3.jpg"])
    [difference] = name_loose_files(str(tmp_path / "data"), "", files[1:], 2).differences
    assert "the 3 images at its path, and the Dataset has 2" in difference


def test_a_table_of_labels_beside_the_images_is_found(tmp_path):
    files = write_images(tmp_path / "data/images", ["1.jpg", "2.jpg", "3.jpg"])
    assert "no labels" in name_loose_files(str(tmp_path / "data/images"), "", files, 3).differences[0]
    (tmp_path / "data/train.csv").write_text("image,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,cat\n")
    named = name_loose_files(str(tmp_path / "data/images"), "", files, 3)
    assert (named.words, named.differences) == (["data"], [])


def test_images_that_advise_would_not_read_are_not_named(tmp_path):
    files = write_images(tmp_path / "data", ["train/a/1.jpg", "train/b/2.jpg", "val/a/3.jpg", "val/b/4.jpg"])
    with pytest.raises(NotNamed, match="would not read data as the same images"):
        name_loose_files(str(tmp_path / "data"), "", files, 4)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ([f"train-{number:04}.tar" for number in range(8, 12)], "train-{0008..0011}.tar"),
        ([f"train-{number}.tar" for number in range(8, 12)], "train-{8..11}.tar"),
        ([f"train-0000{number}-of-00002.parquet" for number in range(2)], "train-{00000..00001}-of-00002.parquet"),
        (["train-ab.parquet", "train-cd.parquet"], "train-*.parquet"),
        (["val-1.tar", "val-3.tar"], "val-{1,3}.tar"),
        (["one.tar"], "one.tar"),
    ],
)
def test_shards_get_a_pattern_for_just_them(names, pattern, tmp_path):
    write_files(tmp_path / "data", dict.fromkeys([*names, "val-2.tar"], b""))
    dataset = SimpleNamespace(pipeline=[SimpleNamespace(urls=[f"data/{name}" for name in names])])
    assert name_packed_files(packed_files.named_by(dataset)).words == [f"data/{pattern}"]


@settings(deadline=None)
@given(st.integers(0, 1100), st.integers(2, 200), st.sampled_from([1, 6]))
def test_a_series_in_a_bucket_gets_its_range(first, count, width):
    files = [f"s3://bucket/v2/{number:0{width}}.tar" for number in range(first, first + count)]
    assert name_packed_files(files).words == [f"s3://bucket/v2/{{{first:0{width}}..{first + count - 1:0{width}}}}.tar"]


@pytest.mark.parametrize(
    "url",
    [
        "https://me:secret@example.invalid/1.tar",
        "s3://key:secret@bucket/1.tar",
        "s3://bucket/1.tar?token=secret",
        "pipe:curl -H 'Authorization: secret' example.invalid/1.tar -s",
    ],
)
def test_a_url_that_may_hold_credentials_never_leaves_the_script(url):
    files = packed_files.named_by(SimpleNamespace(urls=[url]))
    assert files == [packed_files.ELSEWHERE]
    with pytest.raises(NotNamed, match="a URL or a pipe"):
        name_packed_files(files)


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    return space.pythons()


def commands_and_notes(space, python, script, *cases):
    """Profiles a script of cases, and returns each case's command up to its batch size, and its notes on `advise`."""
    for file in space.folder.glob("photos/*/*.jpg"):  # with tiny photos, the stages' shares would be a matter of chance
        PHOTO.resize((1200, 900)).save(file)
    results = {}
    watched = profile(space, python, script, *cases, options="--watch-only --budget 5m")
    for case, loader in by_case(watched, script).items():
        command = shlex.join(shlex.split(loader["advise"])[2:]).partition(" --batch-size")[0]
        results[case] = (command, " ".join(note for note in loader["notes"] if "advise" in note))
    return results


@pytest.mark.slow
def test_a_loader_gets_a_true_command_if_the_loop_waits_for_its_images(tmp_path, pythons):
    space = furnish(Workspace(tmp_path))
    cases = ["small_preset", "hand_written", "slow_own_line", "not_waited_for"]
    results = commands_and_notes(space, pythons["oldest"], "image_work.py", *cases)
    assert results["small_preset"][0] == "photos --transform imagenet --size 64"
    assert results["hand_written"][0] == "photos --transform results/profile/script_transform.py:transform"
    assert results["slow_own_line"] == results["not_waited_for"] == ("", "")


@pytest.mark.slow
def test_work_that_cannot_be_named_gets_the_reason_and_no_command(tmp_path, pythons):
    reasons = {"with_masks": "made of 2 files", "two_views": "2 calls", "with_lambda": "a lambda", "in_memory": "files"}
    results = commands_and_notes(furnish(Workspace(tmp_path)), pythons["oldest"], "image_work.py", *reasons)
    for case, reason in reasons.items():
        command, note = results[case]
        assert not command
        assert reason in note


@pytest.mark.slow
def test_the_transforms_and_shards_of_other_libraries_are_named(tmp_path, pythons):
    space = furnish(Workspace(tmp_path))
    python = pythons["trainers"]
    results = commands_and_notes(space, python, "image_libraries.py")
    assert results["from_shards"][0] == "'shards/train-{000..002}.tar' --transform imagenet --size 96"
    packages = {"timm_randaugment": "timm", "timm_prefetcher": "timm", "with_albumentations": "albumentations"}
    written = []
    for case, package in packages.items():
        path, _, transform, _, requirement = shlex.split(results[case][0])
        assert (path, requirement.partition("==")[0]) == ("photos", package)
        written.append(f"{case}={transform.partition(':')[0]}")
    assert unwatched(space, python, "image_libraries.py", *written).split() == ["same"] * len(packages)
