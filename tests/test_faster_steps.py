"""The faster forms of torchvision's steps give torchvision's results, draws and errors."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from loaderkit import faster
from loaderkit.feeding.randomness import Draws
from loaderkit.media.image.fast import running
from loaderkit.media.image.fast.explaining import try_forms
from loaderkit.media.image.fast.faster import Twin
from loaderkit.media.image.fast.picture import realised
from loaderkit.media.image.steps import take_apart
from probes import random_pipelines
from probes.random_pipelines import difference, picture
from workspace import PROBES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")

PIPELINES = 600
IMAGE = picture(random.Random(0), (50, 40))
TENSOR = v1.functional.pil_to_tensor(IMAGE)
BOTH_VERSIONS = pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def twin_around(T, *steps):
    """Return a pipeline of the steps and its twin. The last step changes nothing, but makes a twin worth while."""
    transform = T.Compose([*steps, T.RandomAdjustSharpness(1, p=0)])
    twin = faster(transform)
    assert isinstance(twin, Twin)
    return transform, twin


def assert_same(T, *steps, images=(IMAGE, TENSOR), levels=1.0):
    transform, twin = twin_around(T, *steps)
    for image in images:
        for seed in range(6):
            assert difference(transform, twin, image, seed, levels) < 0.3, (transform, seed)


def test_random_pipelines_give_torchvisions_pixels_and_draws_in_every_form():
    _, never_run = random_pipelines.check(range(PIPELINES))
    assert never_run == []


@pytest.mark.release
@pytest.mark.parametrize("env", ["python310", "fallback"])
def test_the_same_holds_on_older_versions_of_torch_and_pillow(space, env):
    space.study.write_text(f"extends: {PROBES / 'release.yaml'}")
    python = space.pythons()[env]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "loaderkit" / "src")}

    def output_of(probe):
        return subprocess.check_output([python, PROBES / probe, "0", str(PIPELINES)], env=environment, text=True)

    assert "forms that never ran: none" in output_of("random_pipelines.py")
    assert "same pixels" in output_of("random_jpegs.py")


@BOTH_VERSIONS
@pytest.mark.parametrize("mode", ["L", "1", "P", "RGBA", "CMYK", "I", "F", "YCbCr"])
def test_images_of_other_modes_give_what_they_do_in_torchvision(T, mode):
    steps = [T.RandomResizedCrop(20), T.RandomCrop(20, 2), T.RandomHorizontalFlip(), T.ToTensor()]
    assert_same(T, *steps, images=[IMAGE.convert(mode)], levels=255)


@BOTH_VERSIONS
@pytest.mark.parametrize("mean", [[0.13], [0.1, 0.2, 0.3]])
@pytest.mark.parametrize("value", [0, "random", (1, 0, 1)])
def test_a_greyscale_image_is_normalised_and_erased_as_in_torchvision(T, mean, value):
    steps = [T.ToTensor(), T.Normalize(mean, [0.3]), T.RandomErasing(value=value)]
    assert_same(T, *steps, images=[IMAGE.convert("L")], levels=255)


def test_a_greyscale_image_becomes_floats_in_the_faster_forms():
    transform = v1.Compose([v1.ToTensor(), v1.Normalize(0.13, 0.3)])
    assert running.run(transform, IMAGE.convert("L"), Draws(0)).is_normalised


@BOTH_VERSIONS
def test_tensors_of_other_shapes_types_and_strides_give_what_they_do_in_torchvision(T):
    tensors = [TENSOR.float() / 255, TENSOR[:1], TENSOR[None], TENSOR.short(), TENSOR.transpose(1, 2), TENSOR[:, :0]]
    assert_same(T, T.RandomCrop(20, 2), T.ColorJitter(0.4), images=[*tensors, tv_tensors.Image(TENSOR)])


ODD_SETTINGS = {
    "a fill of NumPy's": lambda T: T.Pad(3, fill=np.int64(128)),
    "a fill that is no level": lambda T: T.Pad(3, fill=300),
    "two numbers as a fill": lambda T: T.Pad(3, fill=(1, 2)),
    "a colour with reflection": lambda T: T.Pad(3, fill=(1, 2, 3), padding_mode="reflect"),
    "negative padding": lambda T: T.Pad(-3),
    "more padding than image": lambda T: T.Pad(45, padding_mode="reflect"),
    "a crop that is too large": lambda T: T.RandomCrop(60),
    "a size of NumPy's": lambda T: T.RandomResizedCrop((np.int64(20), np.int64(30))),
    "a ratio of NumPy's": lambda T: T.RandomResizedCrop(20, ratio=tuple(np.array([0.7, 1.3]))),
    "Pillow's code of a filter": lambda T: T.Resize(20, Image.LANCZOS),
    "no antialiasing": lambda T: T.Resize(20, antialias=None),
    "an expanding rotation": lambda T: T.RandomRotation(30, expand=True),
    "a tensor as a probability": lambda T: T.RandomHorizontalFlip(torch.tensor(0.5)),
    "a tensor as a threshold": lambda T: T.RandomSolarize(torch.tensor(100)),
    "a threshold just above a level": lambda T: T.RandomSolarize(int(TENSOR.mode().values.mode().values[0]) + 1e-6),
    "a factor of NumPy's": lambda T: T.RandomAdjustSharpness(np.float32(1.5)),
    "a magnitude of NumPy's": lambda T: T.RandAugment(magnitude=np.int64(9)),
    "a magnitude that is no index": lambda T: T.RandAugment(magnitude=9.0),
    "too great a magnitude": lambda T: T.RandAugment(magnitude=31),
    "too large a kernel": lambda T: T.GaussianBlur(101),
}


@BOTH_VERSIONS
@pytest.mark.parametrize("case", ODD_SETTINGS)
def test_an_odd_setting_gives_torchvisions_result_or_error(T, case):
    try:
        step = ODD_SETTINGS[case](T)
    except TypeError:
        assert (T, case) == (v2, "a fill of NumPy's")  # v2 refuses it at once
        return
    assert_same(T, step)


@BOTH_VERSIONS
@pytest.mark.parametrize("std", [np.array([0.2, 0.3, 0.4]), torch.tensor([0.2]), [0.2, 0.3], [0, 1, 1], [[[0.3]]]])
def test_a_std_of_any_kind_gives_torchvisions_result_or_error(T, std):
    assert_same(T, T.ToTensor(), T.Normalize([0.5], std), images=[IMAGE], levels=255)


@BOTH_VERSIONS
@pytest.mark.parametrize(
    ("name", "arguments", "changes"),
    [
        ("RandomResizedCrop", [20], {"size": (30, 24), "scale": (0.5, 0.6), "ratio": (0.5, 0.6), "interpolation": 3}),
        ("Resize", [20], {"size": 30, "max_size": 33}),
        ("Resize", [20], {"interpolation": "bicubic"}),
        ("RandomCrop", [20], {"size": (60, 60), "pad_if_needed": True, "fill": 200}),
        ("Pad", [2], {"padding_mode": "wrap"}),
        ("ColorJitter", [0.1], {"brightness": (0.2, 0.3), "hue": (0.1, 0.2)}),
        ("ColorJitter", [0.1], {"hue": (0.6, 0.7)}),
        ("ColorJitter", [0.1], {"contrast": (-0.2, -0.1)}),
        ("GaussianBlur", [3], {"kernel_size": (4, 4)}),
        ("RandAugment", [], {"magnitude": 25, "num_ops": 3}),
        ("RandomHorizontalFlip", [0], {"p": 1}),
    ],
)
def test_a_setting_that_is_changed_later_holds_as_it_does_in_torchvision(T, name, arguments, changes):
    step = getattr(T, name)(*arguments)
    transform, twin = twin_around(T, step)
    twin(IMAGE)
    vars(step).update(changes)
    for seed in range(6):
        assert difference(transform, twin, IMAGE, seed) < 0.3


@BOTH_VERSIONS
@pytest.mark.parametrize("name", ["RandomResizedCrop", "Resize"])
def test_a_leading_crop_is_recognised_however_its_bilinear_filter_is_given(T, name):
    def crop_with(**settings):
        return take_apart(getattr(T, name)((20, 30), **settings)).crop

    assert crop_with().size == (20, 30)
    for bilinear in (T.InterpolationMode.BILINEAR, Image.Resampling.BILINEAR, 2):
        assert crop_with(interpolation=bilinear) == crop_with()
    for bicubic in (T.InterpolationMode.BICUBIC, Image.Resampling.BICUBIC, 3):
        assert crop_with(interpolation=bicubic) is None


def test_a_draw_that_equals_the_probability_in_float32_is_judged_as_torchvision_does():
    torch.manual_seed(0)
    number = torch.rand(1).item()
    for probability in (number, number + 1e-10, number - 1e-10):
        for T in (v1, v2):
            for step in (T.RandomHorizontalFlip(probability), T.RandomApply([T.RandomInvert(1)], probability)):
                assert difference(*twin_around(T, step), IMAGE, seed=0) == 0


def test_noise_that_is_added_to_a_tensor_is_torchvisions():
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.GaussianNoise()]
    assert_same(v2, *steps, images=[IMAGE], levels=255)


@BOTH_VERSIONS
def test_a_later_step_that_draws_on_its_image_leaves_the_datasets_own_alone(T):
    def cut_out(image):
        image.paste((0, 0, 0), (5, 5, 20, 20))
        return image

    image = IMAGE.copy()
    for step in (v1.RandomCrop((40, 50)), T.CenterCrop((40, 50)), T.Pad(0)):
        assert_same(T, step, cut_out, images=[image])
    assert image.tobytes() == IMAGE.tobytes()


def test_floats_that_are_put_off_dont_change_with_the_tensor_that_they_come_from():
    tensor = TENSOR.contiguous()
    put_off = running.run(v1.ConvertImageDtype(torch.float32), tensor, Draws(0))
    tensor.zero_()
    assert torch.equal(realised(put_off), TENSOR / 255)


def test_a_hook_a_subclass_or_a_replaced_method_runs_as_written(monkeypatch):
    class Untouched(v1.RandomInvert):
        def forward(self, image):
            return image

    hooked = v1.RandomInvert(1)
    hooked.register_forward_hook(lambda step, inputs, result: inputs[0])
    replaced = v1.RandomInvert(1)
    replaced.forward = lambda image: image
    steps = [Untouched(1), hooked, replaced, v1.RandomSolarize(0, p=1), v1.CenterCrop(5)]
    _, twin = twin_around(v1, *steps)
    monkeypatch.setattr(v1.RandomSolarize, "forward", lambda step, image: image)
    monkeypatch.setattr(v1.CenterCrop, "__call__", lambda step, image: image)
    assert twin(IMAGE) is IMAGE
    assert all(verdict.reason for verdict in try_forms(*steps).verdicts)
    assert running.KnownClass(v1.RandomSolarize, running.FORMS[v1.RandomSolarize]).methods is None  # patched earlier


def test_a_hook_on_all_modules_sees_every_step():
    seen = []
    _, twin = twin_around(v1, v1.ColorJitter(0.4))
    with torch.nn.modules.module.register_module_forward_hook(lambda step, *_: seen.append(type(step))):
        twin(IMAGE)
    assert seen == [v1.ColorJitter, v1.RandomAdjustSharpness]


def test_several_inputs_and_other_types_are_left_to_v2():
    transform = v2.Compose([v2.RandomResizedCrop(20), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4)])
    mask = tv_tensors.Mask(TENSOR)
    for inputs in [(TENSOR, mask), ({"image": TENSOR, "mask": mask},), (mask,), (tv_tensors.Video(TENSOR[None]),)]:
        torch.manual_seed(0)
        expected = transform(*inputs)
        torch.manual_seed(0)
        torch.testing.assert_close(faster(transform)(*inputs), expected, rtol=0, atol=0)


def test_another_default_dtype_gives_torchvisions_floats_and_draws():
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(v1, v1.RandomResizedCrop(20), v1.ToTensor(), images=[IMAGE], levels=255)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_thread_can_draw_first_in_inference_mode_and_then_outside_it():
    def in_both_modes():
        with torch.inference_mode():
            assert_same(v2, v2.RandomResizedCrop(20), v2.ToImage())
        assert_same(v2, v2.RandomResizedCrop(20), v2.ToImage())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(in_both_modes).result()


def test_threads_that_share_a_transform_get_what_each_would_get_alone():
    transform = v1.Compose([v1.RandomResizedCrop(70), v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.RandAugment()])

    def result(seed):
        return realised(running.run(transform, IMAGE, Draws(seed))).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(result, range(200))) == list(map(result, range(200)))
