"""`faster` gives a transform that can stand wherever the original did, and finds transforms without running code."""

import copy
import pickle
import random
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision import transforms as v1
from torchvision.transforms import v2

from loaderkit import faster
from loaderkit.media.image.fast import finding
from loaderkit.media.image.fast.faster import Loans, Twin
from probes.random_pipelines import difference, forms_counted, picture

IMAGE = picture(random.Random(0), (50, 40))
BOTH_VERSIONS = pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])


def pipeline(T=v1):
    return T.Compose([T.RandomResizedCrop(20), T.ColorJitter(0.4)])


def jitters_in_forms(transform):
    """Return how many ColorJitters run in their faster form when the transform is called."""
    with forms_counted() as counts:
        transform(IMAGE)
    return counts["v1.ColorJitter", "Pillow"] + counts["v2.ColorJitter", "Pillow"]


class Views:
    def __init__(self):
        self.first = pipeline()
        self.more = [pipeline(v2), {"key": pipeline()}, (pipeline(), None)]

    def __call__(self, image):
        transforms = [self.first, self.more[0], self.more[1]["key"], self.more[2][0]]
        return [transform(image) for transform in transforms][-1]


class Augment(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(v1.RandomResizedCrop(20), v1.ColorJitter(0.4))

    def forward(self, image):
        return self.steps(image)


@BOTH_VERSIONS
def test_a_twin_looks_like_its_transform_and_shares_its_attributes(T):
    step = T.RandomResizedCrop(20)
    twin = faster(step)
    assert isinstance(twin, Twin)
    assert isinstance(twin, T.RandomResizedCrop)
    assert type(step) is T.RandomResizedCrop
    assert repr(twin) == repr(step)
    assert faster(twin) is twin
    step.size = (8, 9)
    assert twin(IMAGE).size == (9, 8)
    twin.size = (5, 6)
    assert step(IMAGE).size == (6, 5)


@pytest.mark.parametrize("make", [pipeline, lambda: pipeline(v2), Views, Augment, lambda: v1.Compose([Views()])])
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), faster])
def test_a_copy_is_still_faster_and_gives_the_same(make, copied):
    transform = make()
    duplicate = copied(faster(transform))
    assert isinstance(duplicate, type(transform))
    assert repr(faster(transform)) == repr(transform)
    assert jitters_in_forms(duplicate) == (4 if "Views" in repr(transform) else 1)
    assert jitters_in_forms(transform) == 0
    assert difference(transform, duplicate, IMAGE, seed=0) < 0.3


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_change_to_a_copy_leaves_the_original_alone(copied):
    twin = faster(v1.Resize(20))
    copied(twin).size = 5
    assert twin.size == 20


def test_a_transform_and_its_twin_share_their_attributes_after_being_pickled_together():
    step = v1.Resize(20)
    step.twin = [faster(step)]  # a cycle too
    step = pickle.loads(pickle.dumps(step))
    step.size = (5, 5)
    assert step.twin[0](IMAGE).size == (5, 5)


@pytest.mark.parametrize("container", [v1.Compose, v2.Compose, lambda steps: nn.Sequential(*steps)])
@pytest.mark.parametrize("make", [lambda: pipeline(v2), Augment])
def test_the_result_can_be_a_step_of_another_pipeline(container, make):
    outer = container([faster(make()), v1.RandomHorizontalFlip()])
    assert jitters_in_forms(outer) == jitters_in_forms(faster(outer)) == 1
    assert difference(container([make(), v1.RandomHorizontalFlip()]), faster(outer), IMAGE, seed=0) < 0.3


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_sequentials_twin_can_be_sliced_and_scripted():
    twin = faster(nn.Sequential(v1.CenterCrop(30), v1.ColorJitter(0.4), v1.CenterCrop(5)))
    head = pickle.loads(pickle.dumps(twin[:2]))
    assert head(IMAGE).size == twin[:2](IMAGE).size == (30, 30)
    assert torch.jit.script(twin)(torch.zeros(3, 40, 40)).shape == (3, 5, 5)


def test_what_would_gain_nothing_is_returned_as_it_is():
    for transform in (v1.RandomHorizontalFlip(), v1.RandomPerspective(), abs, lambda image: image):
        assert faster(transform) is transform
    with pytest.raises(TypeError, match="takes a transform, not list"):
        faster([v1.ToTensor()])


def test_a_callable_has_its_own_transforms_back_after_an_error_and_keeps_one_that_it_is_given():
    views = Views()
    first = views.first
    fast = faster(views)
    with pytest.raises(TypeError):
        fast("no image")
    assert views.first is first
    fast.first = v1.CenterCrop(5)
    assert jitters_in_forms(fast) == 3
    assert type(views.first) is v1.CenterCrop


class Holder(Dataset):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 1


def names_of_transforms(dataset):
    loans = Loans()
    loans.add_twins(list(finding.places_in(dataset, "dataset")))
    return [loan.place.name for loan in loans.loans]


def test_transforms_are_found_through_subsets_long_concatenations_and_cycles():
    parts = [Holder(transform=pipeline()) for _ in range(100)]
    dataset = Subset(ConcatDataset(parts), [0])
    parts[0].parent = dataset
    parts[0].others = OrderedDict(weak=pipeline())
    expected = [f"dataset.dataset.datasets[{number}].transform" for number in range(100)]
    assert names_of_transforms(dataset) == [*expected, "dataset.dataset.datasets[0].others['weak']"]


def test_the_search_calls_none_of_the_users_code():
    calls = []

    class Watchful:
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

        def __iter__(self):
            calls.append("iter")
            return iter([])

        def __repr__(self):
            calls.append("repr")
            return ""

    class Proxy(Watchful):
        @property
        def __dict__(self):
            calls.append("dict")
            return {}

    parts = {"watchful": Watchful(), "proxy": Proxy(), "keys": {Watchful(): 1}, "steps": v1.Compose(Watchful())}
    assert names_of_transforms(Holder(**parts, transform=pipeline())) == ["dataset.transform"]
    assert calls == []


def test_the_search_ends_soon_in_an_object_with_much_data():
    nested = [[[[0] * 60 for _ in range(60)] for _ in range(60)] for _ in range(2)]
    dataset = Holder(nested=nested, rows=[{}] * 10**6, names=dict.fromkeys(range(10**5)), transform=pipeline())
    assert len(list(finding.places_in(dataset, "dataset"))) < 2 * finding.MOST_PLACES
    assert names_of_transforms(dataset) == ["dataset.transform"]
