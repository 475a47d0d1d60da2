"""loaderkit.DataLoader gives the batches, the random numbers and the errors that torch's gives."""

import copy
import inspect
import os
import pickle
import signal
import time
from itertools import islice

import pytest
import torch
from PIL import ImageFile
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from torchvision import transforms as v1

import dataloader_cases as cases
from dataloader_cases import Numbers, assert_like_torch, assert_same, encoded, folder, picture
from loaderkit import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return cases.write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def build(photos):
    return lambda: (folder(photos), {})


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", cases.CASES)
def test_it_gives_what_torch_gives(photos, case, workers):
    assert_like_torch(lambda: cases.CASES[case](photos), num_workers=workers)


@pytest.mark.parametrize("case", ["v1", "own draws", "stream"])
@pytest.mark.parametrize(("workers", "is_persistent"), [(1, False), (3, False), (3, True)])
def test_with_any_number_of_workers(photos, case, workers, is_persistent):
    assert_like_torch(lambda: cases.CASES[case](photos), num_workers=workers, persistent_workers=is_persistent)


@pytest.mark.parametrize("threads", [1, 3])
def test_decoding_on_threads_changes_nothing(build, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_like_torch(build)


def test_with_a_fork_server_and_a_cache(build):
    """The workers' seeds don't depend on how they start, so torch's are forked, which saves seconds."""
    assert_like_torch(build, num_workers=1, only_ours={"multiprocessing_context": "forkserver", "cache": "9MB"})


def test_out_of_order_every_sample_still_comes_once(photos):
    loader = DataLoader(folder(photos), batch_size=2, num_workers=2, in_order=False)
    for _ in range(2):
        assert sorted(torch.cat([labels for _, labels in loader]).tolist()) == loader.dataset.targets


def breaking_out(loader):
    return [list(islice(loader, 1)), list(loader), list(islice(loader, 3)), list(loader)]


def two_at_once(loader):
    finished = iter(loader)
    return [list(finished), list(zip(loader, loader, strict=True)), list(finished), len(finished), list(loader)]


def stopping_workers(loader):
    batches = []
    for count in (1, None, None):
        iterator = iter(loader)
        batches.append(list(islice(iterator, count)))
        if loader.num_workers:
            iterator._shutdown_workers()
    return batches


def copying(loader):
    first = list(loader)
    return [first, list(copy.copy(loader)), list(copy.deepcopy(loader)), list(pickle.loads(pickle.dumps(loader)))]


def in_inference_mode(loader):
    with torch.inference_mode():
        first = [images.clone() for images, _ in loader]
    return [first, list(loader)]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}], ids=["no workers", "workers"])
@pytest.mark.parametrize("script", [breaking_out, two_at_once, stopping_workers, copying, in_inference_mode])
def test_scripts_that_do_more_than_loop(build, script, options):
    assert_like_torch(build, script, **options, only_ours={"cache": "9MB"})


def test_persistent_workers_start_afresh_after_a_break(build):
    assert_like_torch(build, breaking_out, num_workers=2, persistent_workers=True, only_ours={"device": "cpu"})


class Repeating:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


def multi_epoch(base):
    """Returns a subclass that works as timm's and Ultralytics's do: one iterator serves all epochs."""

    class MultiEpochLoader(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self._DataLoader__initialized = False
            self.batch_sampler = Repeating(self.batch_sampler)
            self._DataLoader__initialized = True
            self.iterator = super().__iter__()

        def __iter__(self):
            return islice(self.iterator, len(self.batch_sampler.sampler))

        def __del__(self):
            self.iterator._shutdown_workers()

    return MultiEpochLoader


def test_a_multi_epoch_subclass(build):
    expected = cases.outcome(multi_epoch(data.DataLoader), build, num_workers=2)
    assert_same(cases.outcome(multi_epoch(DataLoader), build, num_workers=2), expected, cases.LEVEL)


def test_it_has_torchs_signature_and_attributes(photos):
    parameters = dict(inspect.signature(DataLoader).parameters)
    assert [parameters.pop(name).default for name in ("cache", "device")] == [None, None]
    assert parameters == dict(inspect.signature(data.DataLoader).parameters)

    arguments = (folder(photos), 4, False, range(8), None, 1)
    ours = DataLoader(*arguments, multiprocessing_context="fork")
    torchs = data.DataLoader(*arguments, multiprocessing_context="fork")
    assert isinstance(iter(ours), data.dataloader._BaseDataLoaderIter)
    for name in vars(torchs).keys() - {"batch_sampler"}:
        assert getattr(ours, name) == getattr(torchs, name), name
    assert ours.multiprocessing_context.get_start_method() == "fork"
    with pytest.raises(ValueError, match="should not be set after"):
        ours.batch_size = 2
    with pytest.raises(ValueError, match="valid start method"):
        DataLoader(*arguments, multiprocessing_context="spoon")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_function_in_default_collates_table_is_used(build, monkeypatch, workers):
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda tensors, **_: torch.cat(tensors))
    assert_like_torch(build, num_workers=workers)


def test_another_default_dtype_is_respected(build):
    torch.set_default_dtype(torch.float64)
    try:
        assert_like_torch(build)
    finally:
        torch.set_default_dtype(torch.float32)


class FailingViews(cases.TwoViews):
    def __getitem__(self, index):
        return super().__getitem__(index) if index < 8 else 1 / 0


def test_the_dataset_is_not_changed_even_by_an_error(photos):
    dataset = FailingViews(photos)
    views = dataset.views
    before = pickle.dumps(dataset)
    with pytest.raises(ZeroDivisionError):
        for _ in DataLoader(dataset, batch_size=4, cache="9MB"):
            assert dataset.views is views
    assert dataset.views is views
    assert pickle.dumps(dataset) == before


def test_without_workers_a_change_within_an_epoch_is_seen_at_once(build):
    def script(loader):
        batches = []
        for batch in loader:
            batches.append(batch)
            loader.dataset.transform = v1.Compose([v1.Resize((9 + len(batches), 9)), v1.ToTensor()])
        return batches

    assert_like_torch(build, script)


def batches_and_errors(loader):
    """Returns each batch, or in its place the error's type and last line. A worker's error also has its traceback."""
    results = []
    iterator = iter(loader)
    for _ in range(len(loader)):
        try:
            results.append(next(iterator))
        except Exception as error:
            results.append((type(error), str(error).strip().splitlines()[-1]))
    assert list(iterator) == []  # which also stops the workers
    return results


class Faulty(Numbers):
    def __getitem__(self, index):
        if index == 0:
            raise KeyError("no such sample")
        odd_ones = {3: torch.zeros(3), 5: None}
        return odd_ones.get(index, torch.zeros(cases.LARGE))


@pytest.mark.parametrize("workers", [0, 1])
def test_errors_arrive_as_from_torch(photos, workers):
    options = {"script": batches_and_errors, "num_workers": workers, "shuffle": False}
    assert_like_torch(lambda: (data.Subset(Faulty(), [0, 1, 2, 3, 4, 5, 8, 9]), {"batch_size": 2}), **options)
    assert_like_torch(lambda: (folder(photos, transform=v1.ToTensor()), {}), **options)  # their sizes differ
    assert_like_torch(lambda: (folder(photos, transform=v1.RandomCrop(500)), {}), **options)
    assert_like_torch(lambda: (folder(photos, transform=None), {}), **options)
    assert_like_torch(lambda: (folder(photos) + folder(photos), {"sampler": [99], "shuffle": None}), **options)


class Stuck(Numbers):
    def __getitem__(self, index):
        time.sleep(1)


class Killed(Numbers):
    def __getitem__(self, index):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("dataset", "timeout", "message"),
    [(Stuck(1), 0.1, r"timed out after 0\.1 seconds"), (Killed(1), 0, "killed by signal|exited unexpectedly")],
)
def test_a_timeout_and_a_killed_worker_are_reported(dataset, timeout, message):
    iterators = []
    with pytest.raises(RuntimeError, match=message):
        iterators.append(iter(DataLoader(dataset, num_workers=1, timeout=timeout)))
        next(iterators[0])
    for iterator in iterators:
        iterator._shutdown_workers()  # if the garbage collector gets to it first, torch waits for seconds


def odd_files():
    image = picture(0, 200, 300)
    jpeg = encoded(image)
    exif = image.getexif()
    exif[0x0112] = 6  # turned by a quarter
    start_of_tables = jpeg.index(b"\xff\xc4")
    start_of_scan = jpeg.index(b"\xff\xda")
    return {
        "grey": encoded(image.convert("L")),
        "cmyk": encoded(image.convert("CMYK")),
        "rotated": encoded(image, exif=exif),
        "progressive": encoded(image, progressive=True),
        "progressive, cut off": encoded(image, progressive=True)[:-500],
        "cut off in the header": jpeg[:100],
        "cut off in the crop": jpeg[: len(jpeg) // 2],
        "cut off below the crop": jpeg[:-200],
        "no end marker": jpeg[:-2],
        "bytes after the end": jpeg + b"more",
        "gap in the header": jpeg[:start_of_tables] + b"\0\0\0" + jpeg[start_of_tables:],
        "no huffman tables": jpeg[:start_of_tables] + jpeg[start_of_scan:],
        "png": encoded(image.convert("RGBA"), "PNG"),
        "png, cut off": encoded(image, "PNG")[:-900],
        "gif": encoded(image, "GIF"),
        "text": b"<html>Not found</html>",
        "empty": b"",
        "missing": b"",
    }


@pytest.mark.parametrize("cache", [None, "20MB"])
@pytest.mark.parametrize("workers", [0, 1])
def test_odd_files_behave_as_with_pillow(tmp_path, monkeypatch, workers, cache):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 if workers else 2)
    (tmp_path / "class").mkdir()
    for name, content in odd_files().items():
        (tmp_path / "class" / f"{name}.jpg").write_bytes(content)
    cropped = folder(tmp_path, transform=v1.Compose([v1.CenterCrop(40), v1.PILToTensor()]))
    whole = folder(tmp_path, transform=None)
    (tmp_path / "class" / "missing.jpg").unlink()

    def script(loader):
        results = []
        for allows_truncated in (False, True, False):
            monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", allows_truncated)
            results.append(batches_and_errors(loader))
        return results

    dataset = cropped + whole
    alone = [[index] for index in range(len(dataset))]
    on_threads = [[index] * 4 for index in range(len(dataset))]
    arguments = {"batch_size": 1, "shuffle": None, "batch_sampler": alone + on_threads, "collate_fn": list}
    assert_like_torch(lambda: (dataset, arguments), script, num_workers=workers, only_ours={"cache": cache})
