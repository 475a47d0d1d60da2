"""loaderkit.DataLoader in use: `explain`, `device`, training with it, frameworks, and the oldest torch."""

import collections
import dataclasses
import types
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1

import dataloader_cases as cases
from dataloader_cases import Numbers, Pair, assert_same, folder, outcome
from exports import TORCHRUN, run_outside
from loaderkit import DataLoader, UserError
from loaderkit.dataloader.fetching import Fetcher, FetchSettings
from loaderkit.dataloader.to_device import ByteImages
from workspace import PROBES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

IMPORT_PATH = f"{ROOT / 'loaderkit' / 'src'}:{ROOT / 'tests'}"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return cases.write_photos(tmp_path_factory.mktemp("photos"))


def loader_for(case, photos, **options):
    dataset, arguments = cases.CASES[case](photos)
    return DataLoader(dataset, **{"batch_size": 5} | arguments | options)


@pytest.mark.parametrize("case", cases.CASES)
def test_explain_reads_no_sample_and_draws_no_number(tmp_path, monkeypatch, case):
    loader = loader_for(case, cases.write_photos(tmp_path, count=6), num_workers=1, cache="9MB")
    for file in tmp_path.glob("*/*"):
        file.unlink()
    for own_class in (Numbers, cases.OddTypes, cases.Nested):
        monkeypatch.setattr(own_class, "__getitem__", None)
    cases.seed_everything()
    assert "Cache: 0 of 9 MB in use" in loader.explain()
    after = cases.draws()
    cases.seed_everything()
    assert after == cases.draws()


GO_ON = "They go on to the next epoch"
STRAIGHT = "each image is normalised straight into its batch"
OWN_CODE = "its own code reads each sample"


@pytest.mark.parametrize(
    ("case", "options", "said", "not_said"),
    [
        ("v1", {}, ["down to its crop's last row", "RandomResizedCrop     faster", STRAIGHT, GO_ON], ["as written"]),
        ("v1", {"cache": "9MB"}, ["decoded whole", "It holds ImageFolder's"], ["last row"]),
        ("v1", {"num_workers": 0}, ["ahead, on 2 threads", "Workers: none"], ["last row"]),
        ("v1", {"persistent_workers": True}, [STRAIGHT, "Cache: off"], [GO_ON]),
        ("v2", {"device": "meta"}, ["go to meta as uint8"], ["as written"]),
        ("own collate_fn", {"device": "meta"}, ["tuple makes them, and they are moved to meta"], ["uint8", GO_ON]),
        ("own loader", {"cache": "9MB"}, ["its own `loader`", "No ImageFolder was found"], [GO_ON]),
        ("no batches", {}, [OWN_CODE, "faster", "default_convert makes them"], [GO_ON]),
        ("target_transform", {}, [STRAIGHT], [GO_ON]),
        ("concatenation", {}, ["dataset.datasets[0].transform", "dataset.datasets[1].dataset.transform"], []),
        ("wrapper", {"cache": "9MB"}, [OWN_CODE, "dataset.views", "It holds ImageFolder's"], [STRAIGHT]),
        ("cifar", {}, ["CIFAR10: its arrays are read directly", STRAIGHT], [GO_ON]),
        ("stream", {}, [OWN_CODE, "No transform of torchvision's"], [STRAIGHT]),
    ],
)
def test_explain_says_what_happens(photos, monkeypatch, case, options, said, not_said):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    text = loader_for(case, photos, **{"num_workers": 1} | options).explain()
    assert [words for words in said if words not in text] == [], text
    assert [words for words in not_said if words in text] == [], text


def test_explain_names_a_step_of_the_users_own(photos):
    text = DataLoader(folder(photos, transform=v1.Compose([cases.augmentation(), torch.neg]))).explain()
    assert "as written" in text
    assert STRAIGHT not in text


@pytest.mark.parametrize("case", ["v1", "v2", "cifar"])
def test_images_that_are_sent_as_bytes_become_the_same_floats(photos, case):
    dataset, _ = cases.CASES[case](photos)
    torchs = data._DatasetKind.create_fetcher(data._DatasetKind.Map, dataset, True, data.default_collate, False)
    cases.seed_everything()
    floats, labels = Fetcher(torchs, FetchSettings()).fetch(range(12))
    cases.seed_everything()
    images, same_labels = Fetcher(torchs, FetchSettings(sends_bytes=True)).fetch(range(12))
    assert (type(images), images.levels.dtype) == (ByteImages, torch.uint8)
    assert images.erased or case == "cifar"
    torch.testing.assert_close([images.normalised(torch.clone), same_labels], [floats, labels])


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}])
def test_images_arrive_on_the_device_as_floats(photos, options):
    loader = DataLoader(folder(photos), batch_size=12, device="meta", **options)
    for _ in range(2):
        [(images, labels)] = loader
        assert (images.shape, images.dtype) == ((12, 3, cases.SIDE, cases.SIDE), torch.float32)
        assert images.is_meta and labels.is_meta


def test_a_plain_loader_with_its_context_gets_floats(photos):
    """Accelerate rebuilds a loader in this way, and moves the batches itself."""
    context = DataLoader(folder(photos), num_workers=1, device="meta").multiprocessing_context

    def build():
        return folder(photos), {"num_workers": 1}

    rebuilt = outcome(data.DataLoader, build, multiprocessing_context=context)
    assert_same(rebuilt, outcome(DataLoader, build))


@dataclasses.dataclass(frozen=True)
class Record:
    to: torch.Tensor


class MovesInPlace:
    def __init__(self, tensor):
        self.tensor = tensor

    def to(self, device):
        self.tensor = self.tensor.to(device)


def test_every_part_of_a_batch_is_moved():
    one = torch.ones(1)
    batch = {
        "pair": Pair(one, [(one, "text", None, b"raw")]),
        "record": Record(one),
        "namespace": types.SimpleNamespace(tensor=one),
        "read-only": types.MappingProxyType({"tensor": one}),
        "queue": collections.deque([one]),
        "packed": nn.utils.rnn.pack_sequence([one]),
        "own": MovesInPlace(one),
    }
    [moved] = DataLoader([0], collate_fn=lambda _: batch, device="meta")
    assert {key: type(part) for key, part in moved.items()} == {key: type(part) for key, part in batch.items()}
    first, [(second, *others)] = moved["pair"]
    tensors = [first, second, moved["record"].to, moved["namespace"].tensor, moved["read-only"]["tensor"]]
    tensors += [moved["queue"][0], moved["packed"].data, moved["own"].tensor]
    assert all(tensor.is_meta for tensor in tensors)
    assert others == ["text", None, b"raw"]
    assert batch["record"].to is batch["queue"][0] is one


@pytest.mark.parametrize("device", ["gpu", "cuda:99", 1.5, ["cpu"]])
def test_a_bad_device_is_refused_at_once(device):
    with pytest.raises(UserError, match="`device` is"):
        DataLoader(Numbers(), device=device)


def loss_curve(loader_class, root, epochs, **options):
    """Returns the mean loss of each epoch of a small model. Its dropout draws from the script's generator."""
    cases.seed_everything()
    steps = [v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), v1.ColorJitter(0.2, 0.2, 0.2, 0.05), v1.ToTensor()]
    dataset = datasets.ImageFolder(root, v1.Compose([*steps, v1.Normalize(cases.MEAN, cases.STD)]))
    layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.Linear(32, len(dataset.classes)))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    loader = loader_class(dataset, batch_size=16, shuffle=True, num_workers=2, **options)
    curve = []
    for _ in range(epochs):
        losses = []
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        curve.append(sum(losses) / len(losses))
    return curve


def test_a_model_follows_the_same_loss_curve(tmp_path):
    for number in range(48):
        channel = number % 3  # which is the brightest one in this class
        bands = [band.point(lambda level: level // 2) for band in cases.picture(number).split()]
        bands[channel] = bands[channel].point(lambda level: level + 60)
        (tmp_path / str(channel)).mkdir(exist_ok=True)
        Image.merge("RGB", bands).save(tmp_path / str(channel) / f"{number}.jpg")
    expected = loss_curve(data.DataLoader, tmp_path, epochs=6)
    assert expected[-1] < expected[0] / 2
    assert loss_curve(DataLoader, tmp_path, epochs=6, cache="9MB") == pytest.approx(expected, abs=0.01)


LEAVES_THINGS_RUNNING = """
import sys
from dataloader_cases import folder
from loaderkit import DataLoader
from loaderkit.dataloader import lingering

lingering.SECONDS = 6000
unfinished = iter(DataLoader(folder(sys.argv[1]), num_workers=1))
held = next(unfinished)
loader = DataLoader(folder(sys.argv[1]), num_workers=1, cache="9MB")
print(len(list(loader)))
"""


def test_a_script_exits_quietly_without_waiting_for_its_workers(photos, tmp_path, torch_python):
    done = run_outside(torch_python, tmp_path, "-c", LEAVES_THINGS_RUNNING, photos, PYTHONPATH=IMPORT_PATH)
    assert (done.returncode, done.stdout, done.stderr) == (0, "12\n", "")


@pytest.mark.slow
def test_under_torchrun_lightning_accelerate_and_the_trainer(space, photos):
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    command = [*TORCHRUN, PROBES / "dataloader_in_frameworks.py", photos]
    done = run_outside(space.pythons()["trainers"], space.folder, *command, PYTHONPATH=IMPORT_PATH)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("All uses passed") == 2


@pytest.mark.release
def test_on_the_oldest_python_and_torch(space):
    space.study.write_text(f"extends: {PROBES / 'release.yaml'}")
    command = [Path(cases.__file__), space.folder / "photos"]
    done = run_outside(space.pythons()["python310"], space.folder, *command, PYTHONPATH=IMPORT_PATH)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "All cases passed on 2.4" in done.stdout
