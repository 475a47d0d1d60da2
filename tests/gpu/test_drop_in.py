"""loaderkit.DataLoader with `device` gives what it gives on the CPU, without ever waiting for the GPU."""

import pytest
import torch
from material import BUSY_CYCLES, MEAN, STD, never_waiting, picture
from torchvision import datasets, transforms

from loaderkit import DataLoader, UserError
from loaderkit.feeding.nested import map_parts, tensors_in


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number in range(10):
        (root / str(number % 2)).mkdir(exist_ok=True)
        picture(number).save(root / str(number % 2) / f"{number}.jpg")
    steps = [transforms.RandomResizedCrop(64), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    steps += [transforms.RandomErasing(value="random"), transforms.RandomErasing(value=0.5)]
    return datasets.ImageFolder(root, transforms.Compose(steps))


def in_a_dictionary(samples):
    images, labels = torch.utils.data.default_collate(samples)
    return {"images": images, "more": [labels, {"halves": images[:, :, :32].contiguous()}]}


def two_epochs(photos, **options):
    """Returns each batch as a slow training step read it."""
    torch.manual_seed(0)
    loader = DataLoader(photos, batch_size=4, shuffle=True, **options)
    seen = []
    for _ in range(2):
        for batch in loader:
            torch.cuda._sleep(BUSY_CYCLES)
            seen.append(map_parts(torch.clone, batch))
    return seen


@pytest.mark.parametrize("collate_fn", [None, in_a_dictionary], ids=["as bytes", "own collate_fn"])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_batches_are_those_of_the_cpu(gpu, photos, workers, collate_fn):
    expected = two_epochs(photos, num_workers=workers, collate_fn=collate_fn)
    with never_waiting():
        seen = two_epochs(photos, num_workers=workers, collate_fn=collate_fn, device="cuda")
    assert {tensor.device for tensor in tensors_in(seen)} == {gpu}
    torch.testing.assert_close(map_parts(torch.Tensor.cpu, seen), expected)


def test_a_gpu_that_is_named_is_used_though_another_is_current(gpu, photos):
    seen = two_epochs(photos, num_workers=1, persistent_workers=True, device="cuda:0")
    assert {tensor.device for tensor in tensors_in(seen)} == {torch.device("cuda", 0)}


def test_a_gpu_that_is_not_there_is_refused(photos):
    with pytest.raises(UserError, match="torch sees"):
        DataLoader(photos, device=f"cuda:{torch.cuda.device_count()}")
