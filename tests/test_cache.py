"""The `cache` of loaderkit.DataLoader, and `loaderkit.cached`."""

import multiprocessing
import os
import random
import signal
import types
import warnings
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors

import dataloader_cases as cases
from dataloader_cases import assert_same, folder, outcome, picture, shared_memory
from loaderkit import DataLoader, UserError, cached
from loaderkit.dataloader import image_files
from loaderkit.dataloader.cache import Cache, create_file
from loaderkit.dataloader.cache_sharing import open_cache
from loaderkit.dataloader.cache_size import cache_bytes
from loaderkit.dataloader.cached import CALLS_REPEATED, caching_in
from workspace import wait_for

MB = 10**6


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """They take 1.4 MB when they are decoded, besides one that is large enough to be decoded at a smaller scale."""
    root = cases.write_photos(tmp_path_factory.mktemp("photos"), count=6)
    for number in range(6):
        picture(number, 300, 250).save(root / "class 0" / f"larger {number}.jpg")
    picture(7, 1203, 901).save(root / "class 1" / "large.jpg")
    return root


@pytest.fixture
def cache():
    opened = Cache(create_file(10 * MB, samples=100))
    with caching_in(opened):
        yield opened


@pytest.fixture
def files_read(monkeypatch, tmp_path):
    """Returns a function that tells how many images any process has read from files since it was last called."""
    log = tmp_path / "reads"
    log.touch()
    read = image_files._read

    def logged(path, loader):
        with log.open("a") as file:
            file.write(".")
        return read(path, loader)

    def count():
        reads = len(log.read_text())
        log.write_text("")
        return reads

    monkeypatch.setattr(image_files, "_read", logged)
    return count


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", ["v1", "no transform", "wrapper", "no batches"])
def test_the_batches_are_identical_with_a_whole_a_partial_and_no_cache(photos, case, workers):
    def build():
        return cases.CASES[case](photos)

    expected = outcome(DataLoader, build, num_workers=workers)
    for size in ("1MB", "20MB"):
        assert_same(outcome(DataLoader, build, num_workers=workers, cache=size), expected)


def centre_crops(photos):
    return folder(photos, transform=v1.Compose([v1.CenterCrop(32), v1.ToTensor()]))


def test_what_one_worker_has_read_no_process_reads_again(photos, files_read):
    loader = DataLoader(centre_crops(photos), batch_size=2, shuffle=True, num_workers=2, cache="20MB")
    list(loader)
    assert files_read() == 13
    list(loader)
    loader.num_workers = 0
    list(loader)
    assert files_read() == 0


def test_a_dataset_that_doesnt_fit_is_cached_in_part(photos, files_read):
    loader = DataLoader(centre_crops(photos), cache="1MB")
    list(loader)
    assert files_read() == 13
    list(loader)
    assert 0 < files_read() < 13
    status = os.fstat(loader._cache_slot.cache.file.descriptor)
    assert status.st_size == MB


def test_a_cache_that_is_assigned_later_is_used(photos, files_read):
    loader = DataLoader(centre_crops(photos))
    loader.cache = "20MB"
    list(loader)
    list(loader)
    assert files_read() == 13


def test_a_rewritten_or_deleted_file_is_seen(tmp_path):
    path = tmp_path / "class" / "image.bmp"  # whose size stays the same
    path.parent.mkdir()
    Image.new("RGB", (40, 40), "black").save(path)
    os.utime(path, (1, 1))
    loader = DataLoader(centre_crops(tmp_path), cache="9MB")
    assert next(iter(loader))[0].mean() == 0
    Image.new("RGB", (40, 40), "white").save(path)
    assert next(iter(loader))[0].mean() == 1
    path.unlink()
    with pytest.raises(FileNotFoundError):
        next(iter(loader))


def test_the_cache_goes_with_its_loader(photos):
    before = shared_memory("cache")
    loader = DataLoader(centre_crops(photos), batch_size=7, num_workers=1, cache="9MB")
    held = list(loader)
    assert shared_memory("cache") - before
    del loader
    assert shared_memory("cache") <= before
    assert len(held) == 2


def train_until_killed(photos, connection):
    iterator = iter(DataLoader(centre_crops(photos), batch_size=4, num_workers=1, cache="9MB"))
    next(iterator)
    connection.send(iterator._workers[0].pid)
    signal.pause()


def test_nothing_is_left_after_a_kill(photos):
    """A file in memory that has no name ends with the last process that has it."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    script = context.Process(target=train_until_killed, args=(photos, sender))
    script.start()
    assert receiver.poll(60)
    worker = psutil.Process(receiver.recv())
    mapped = [line for line in Path(f"/proc/{worker.pid}/maps").read_text().splitlines() if "loaderkit-" in line]
    script.kill()
    script.join()
    assert any("loaderkit-cache" in line for line in mapped)
    assert all("memfd:" in line for line in mapped)
    assert not list(Path("/dev/shm").glob(f"torch_{script.pid}_*"))
    wait_for(lambda: has_ended(worker), seconds=60)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_ranks_of_one_job_share_a_cache_and_other_jobs_dont(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", f"job {os.getpid()}")
    first = open_cache(MB, range(5))
    first.put(b"key", b"content")
    assert open_cache(MB, range(5)).get(b"key") == b"content"
    monkeypatch.setenv("MASTER_ADDR", f"other job {os.getpid()}")
    assert open_cache(MB, range(5)).get(b"key") is None


@given(st.lists(st.tuples(st.binary(max_size=1), st.integers(0, 3000))))
def test_the_table_gives_a_keys_first_content_or_nothing(entries):
    table = Cache(create_file(8000, samples=1))  # it runs out of both room and slots
    stored = {}
    for number, (key, length) in enumerate(entries):
        content = bytes([number % 256]) * length
        if table.has_room(length):
            stored.setdefault(key, content)
        table.put(key, content[:7], content[7:])
        assert table.used_bytes <= table.size
    for key, _ in entries:
        assert table.get(key) == stored.get(key)


def test_a_reader_never_gets_a_key_that_took_its_empty_slot(monkeypatch):
    table = Cache(create_file(MB, samples=1))
    find = table._find

    def find_and_be_overtaken(digest):
        word, offset = find(digest)
        table._words[word] = 4096  # as another process's `put` does
        return word, offset

    monkeypatch.setattr(table, "_find", find_and_be_overtaken)
    assert table.get(b"key") is None


@pytest.mark.parametrize(
    ("setting", "size"),
    [("16MB", 16 * MB), (" 1.5 MiB", 1.5 * 2**20), ("0.002g", 2 * MB), (3e6, 3 * MB), (np.int64(MB), MB)],
)
def test_sizes(setting, size):
    assert cache_bytes(setting) == size


@pytest.mark.parametrize("setting", [True, False, 0, 16, -MB, "16", "ram", "", "1KB", "-1GB", np.nan, np.inf, [MB]])
def test_a_bad_size_is_refused_at_once(setting):
    with pytest.raises(UserError, match=r"`cache` is .* such as '16GB'"):
        DataLoader(cases.Numbers(), cache=setting)


def test_a_size_beyond_the_machines_memory_is_lowered():
    with pytest.warns(UserWarning, match="this machine's memory allows"):
        assert cache_bytes("900TB") < psutil.virtual_memory().total


@pytest.mark.parametrize("workers", [0, 1])
def test_a_cache_that_holds_nothing_warns_once(photos, workers):
    loader = DataLoader(cases.Numbers(2), num_workers=workers, cache="9MB")
    with pytest.warns(UserWarning, match=r"nothing of the first batch.*loaderkit\.cached") as caught:
        list(loader)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "`cache`")
        list(loader)
        list(DataLoader(centre_crops(photos), batch_size=13, num_workers=workers, cache="9MB"))


calls = []


@cached
def echo(*args, **kwargs):
    calls.append(args)
    return repr((args, kwargs))


@cached
def other_echo(*args):
    return "other"


def test_arguments_that_differ_have_their_own_results(cache):
    arguments = [1, 1.0, True, "1", b"1", Path("1"), (1,), [1], None, np.int32(1), np.float32(1), -0.0, 0.0, "\udc80"]
    for _ in range(2):
        calls.clear()
        for argument in arguments:
            assert echo(argument) == repr(((argument,), {}))
            assert echo(named=argument) == repr(((), {"named": argument}))
            assert other_echo(argument) == "other"
    assert calls == []


def test_without_a_cache_the_function_is_just_called():
    calls.clear()
    assert echo(1) == echo(1)
    assert len(calls) == 2


def test_a_function_that_is_defined_again_has_its_own_results(cache):
    for size in (64, 128):
        notebook = {"cached": cached}
        exec(f"@cached\ndef read(): return {size}", notebook)
        assert notebook["read"]() == size


def with_a_cycle():
    node = types.SimpleNamespace(value=1)
    node.parent = node
    return node


RESULTS = {
    "image": lambda: picture(0),
    "palette": lambda: picture(0).convert("P"),
    "array": lambda: np.arange(24.0).reshape(2, 3, 4).T,
    "tensors": lambda: [torch.arange(9)[::4][1:2], torch.tensor(1.5), torch.empty(0, 4), torch.ones(2).bfloat16()],
    "odd types": lambda: cases.OddTypes()[1],
    "texts": lambda: {"caption": "a cat", "words": ["a", "cat"], "raw": b"\0"},
}


@cached
def result_named(name):
    return RESULTS[name]()


@cached
def unusual_results(path):
    boxes = tv_tensors.BoundingBoxes([[0, 1, 2, 3]], format="XYWH", canvas_size=(8, 9))
    return boxes, Image.open(path), with_a_cycle()


@pytest.mark.parametrize("name", RESULTS)
def test_usual_results_come_back_as_they_were(cache, name):
    for _ in range(2):
        assert_same(result_named(name), RESULTS[name]())
    assert cache.used_bytes


def test_boxes_open_images_and_cycles_come_back(cache, photos):
    for path in photos.glob("class 1/00*"):
        unusual_results(path)
        boxes, image, node = unusual_results(path)
        assert (boxes.tolist(), boxes.format.name, boxes.canvas_size) == ([[0, 1, 2, 3]], "XYWH", (8, 9))
        assert_same(image.convert("RGB"), Image.open(path).convert("RGB"))
        assert node.parent is node


def test_each_caller_gets_a_copy_of_its_own(cache):
    for _ in range(3):
        array = result_named("array")
        tensors = result_named("tensors")
        assert (array.max(), tensors[1]) == (23, 1.5)
        array += 1
        tensors[1] += 1


OWN_GENERATOR = np.random.default_rng(0)
DRAWS = {
    "torch": lambda: torch.rand(1) < 2,
    "python": lambda: random.random() < 2,
    "numpy": lambda: np.random.rand() < 2,
    "own": OWN_GENERATOR.random,
}


def draw_from(name):
    return DRAWS[name]()


@pytest.mark.parametrize("name", DRAWS)
def test_a_random_function_is_refused_each_time(cache, name):
    function = cached(draw_from)
    for _ in range(CALLS_REPEATED + 1):
        with pytest.raises(UserError, match="draw_from is cached, but it draws random numbers"):
            function(name)
    assert cache.used_bytes == 0


class OwnFiles(torch.utils.data.Dataset):
    """Each sample also tells which process read its file."""

    def __init__(self, root):
        self.paths = sorted(root.glob("*/0*"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.read(self.paths[index])

    @cached
    @staticmethod
    def read(path):
        return np.array(Image.open(path).resize((8, 8))), os.getpid()

    @cached
    def method(self, index):
        return index


@cached
def unpicklable():
    return lambda: None


def test_what_its_arguments_dont_decide_is_refused(cache, photos):
    with pytest.raises(UserError, match=r"got a OwnFiles.*Make a method static"):
        OwnFiles(photos).method(0)
    with pytest.raises(UserError, match="got a dict"):
        echo({})
    for function in (lambda: 1, OwnFiles(photos).__len__, len, torch.no_grad()(draw_from)):
        with pytest.raises(UserError, match="at the top level of a file"):
            cached(function)
    with pytest.raises(UserError, match="unpicklable is cached, but its result can't be pickled"):
        unpicklable()


def test_a_spawned_worker_gets_what_another_process_has_cached(photos):
    loader = DataLoader(OwnFiles(photos), batch_size=3, cache="9MB")
    expected = list(loader)
    loader.num_workers = 1
    loader.prefetch_factor = 2
    loader.multiprocessing_context = "spawn"
    assert_same(list(loader), expected)
