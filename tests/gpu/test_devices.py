"""Which GPU an export's batches go to."""

import pytest
import torch
from torch.utils.data import default_collate

from loaderkit.errors import UserError
from loaderkit.training.collating import collated
from loaderkit.training.devices import DeviceChoice


def chosen(device):
    choice = DeviceChoice(device)
    choice.start()
    return choice.current()


def test_without_an_index_it_is_the_scripts_current_gpu(gpu):
    assert chosen(None) == chosen("cuda") == gpu


def test_a_gpu_that_is_named_becomes_the_current_one(gpu):
    for name in (gpu.index, str(gpu), gpu):
        torch.cuda.set_device(0)
        assert chosen(name) == gpu
        assert torch.cuda.current_device() == gpu.index


def test_a_script_that_has_chosen_none_gets_that_of_its_local_rank(gpu, monkeypatch):
    assert chosen("cpu") == torch.device("cpu")
    torch.cuda.set_device(0)
    assert chosen(None).index == 0
    monkeypatch.setenv("LOCAL_RANK", str(gpu.index))
    assert chosen(None) == gpu


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(UserError, match="the number of GPUs"):
        chosen(torch.cuda.device_count())


def test_what_a_scripts_collate_function_makes_on_the_cpu_goes_to_the_gpu(gpu):
    images, labels = collated((torch.ones(2, 3, device=gpu), torch.tensor([4, 5], device=gpu)), default_collate, gpu)
    assert images.device == labels.device == gpu
    assert labels.tolist() == [4, 5]
