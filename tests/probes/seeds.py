"""Prints, as JSON, which promises about random numbers a library breaks in each case.

Its arguments are the library and the cases, each as recipe:transform:workers. It writes to the working folder.
"""

import copy
import hashlib
import importlib
import io
import json
import random
import sys
import tempfile
import wave
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms
from torchvision.transforms import v2

from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.source import Source, content_hash
from loaderkit.feeding.request import Request
from loaderkit.media.traits import about_for

COUNT = 42
BATCH_SIZE = 4
SIZE = 32
MEAN = [0.4, 0.5, 0.6]
STD = [0.2, 0.3, 0.25]
SAVED_AFTER = 5  # batches of the second epoch
SMALL_BUFFERS = {"shuffle_buffer": 10, "pool": 2}  # so that the state is from a later one of audio's pools
# All samples have this picture, so any two that come out alike have had the same random numbers.
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((96, 80))
KINDS = {"boxes": "boxes", "clip": "video", "waveform": "audio"}  # of dataset, for the transforms that need another


def own_step(image):
    return ImageOps.solarize(image.rotate(random.uniform(-30, 30)), np.random.randint(256))


def transform_named(name, dataset):
    if name in ("paper", "boxes"):
        return None
    if name in ("clip", "waveform"):
        return importlib.import_module(f"loaderkit.media.{dataset.medium}.presets.{name}").build(dataset)
    crop = [transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()]
    finish = [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    colours = [transforms.ColorJitter(0.4, 0.4, 0.4), transforms.RandAugment()]
    steps = {
        "imagenet": [*crop, *finish],
        "heavy": [*crop, *colours, *finish, transforms.RandomErasing()],
        "unknown": [transforms.RandomCrop(SIZE), transforms.ToTensor(), v2.GaussianNoise()],
        "own": [*crop, own_step, *finish],
    }
    return transforms.Compose(steps[name])


def photo(number):
    file = io.BytesIO()
    PICTURE.save(file, "JPEG")
    return file.getvalue(), {"label": number % 3}


def photo_with_a_box(number):
    data, _ = photo(number)
    return data, {"labels": [number % 3], "boxes": [[30, 30, 60, 50]]}


def recording(number):
    frames = 800 + 37 * number
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16000, frames, "NONE", ""))
        sound.writeframes(np.random.default_rng(number).integers(-9000, 9000, frames, np.int16).tobytes())
    return file.getvalue(), {"label": number % 3, "length": frames, "frames": frames, "rate": 16000, "channels": 1}


@cache
def video_file():
    import av

    from loaderkit.media.video import videos

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libvpx-vp9", 30, {"deadline": "realtime"})
        stream.width, stream.height = PICTURE.size
        for angle in range(12):
            container.mux(stream.encode(av.VideoFrame.from_image(PICTURE.rotate(angle))))
        container.mux(stream.encode())
    source = Source("video", "classification", SIZE, MEAN, STD)
    return file.getvalue(), videos.Medium().check(file.getvalue(), None, source).facts


def video(number):
    data, facts = video_file()
    return data, facts | {"label": number % 3}


@cache
def stored(library, kind):
    """Returns a dataset of that kind, and the library's store of it."""
    make_sample, facts = {
        "photos": (photo, {}),
        "boxes": (photo_with_a_box, {"task": "detection"}),
        "audio": (recording, {"medium": "audio", "encoding": "", "units": 1500 * COUNT}),
        "video": (video, {"medium": "video", "encoding": "", "settings": {"frames": 3, "stride": 2}}),
    }[kind]
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    lengths = []
    with (folder / MANIFEST).open("w") as manifest:
        for number in range(COUNT):
            data, target = make_sample(number)
            (folder / f"{number}.jpg").write_bytes(data)
            manifest.write(Entry(number, f"{number}.jpg", False, content_hash(data), *PICTURE.size, target).line())
            lengths.append(len(data))
    usual = {"task": "classification", "classes": ["a", "b", "c"], "size": SIZE, "resize": True, "mean": MEAN}
    dataset = Dataset(
        folder, None, count=COUNT, total_bytes=sum(lengths), max_bytes=max(lengths), std=STD, **usual | facts
    )
    if library.ABOUT.get("format") == "files":
        return dataset, ""
    store = tempfile.mkdtemp(dir=Path.cwd())
    # With fewer than ten shards for each worker, Datasets fails to load its own state.
    library.write(dataset, Path(store), {"shard_size": 2})
    return dataset, store


class Script:
    """A training script that draws from every global generator after each batch, as dropout and MixUp do."""

    def __init__(self, seed):
        self.disturbed = False
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        self.of_torch = torch.Generator().manual_seed(seed)
        self.of_python = random.Random(seed)
        self.of_numpy = np.random.RandomState(seed)

    def step(self, batch):
        """Returns each sample's id, with a digest of its values."""
        drawn = torch.rand(1).item(), random.random(), np.random.normal()
        expected = torch.rand(1, generator=self.of_torch).item(), self.of_python.random(), self.of_numpy.normal()
        self.disturbed |= drawn != expected
        digests = [hashlib.sha256(row.numpy().tobytes()).hexdigest() for row in batch.inputs]
        return list(zip(batch.ids.tolist(), digests, strict=True))

    def train(self, batches):
        return [self.step(batch) for batch in batches]


def make_feed(library, case):
    recipe, transform, workers = case.split(":")
    dataset, store = stored(library, KINDS.get(transform, "photos"))
    about = about_for(library.ABOUT, dataset.medium)
    request = Request(
        dataset=dataset,
        store=store,
        batch_size=BATCH_SIZE,
        workers=int(workers),
        rank=0,
        ranks=1,
        device=torch.device("cpu"),
        seed=7,
        augment=True,
        filter=None,
        options=about.get("options", {}) | about.get("resume_options", {}) | SMALL_BUFFERS,
        scratch=Path(tempfile.mkdtemp(dir=Path.cwd())),
        tuned=recipe == "tuned",
        given=transform_named(transform, dataset),
    )
    return request.feed_from(library.read)


def samples_of(epochs):
    """Returns each sample's digest, by its epoch and id."""
    digests = {}
    for number, batches in enumerate(epochs):
        for batch in batches:
            digests |= {(number, sample_id): digest for sample_id, digest in batch}
    return digests


def broken_promises(library, case):
    stored(library, KINDS.get(case.split(":")[1], "photos"))
    script = Script(seed=1)
    feed = make_feed(library, case)
    first = [script.train(feed.epoch(0)), []]
    state = None
    for batch in feed.epoch(1):
        first[1].append(script.step(batch))
        if feed.state_dict and len(first[1]) == SAVED_AFTER:
            state = copy.deepcopy(feed.state_dict())
    broken = {"generators"} if script.disturbed else set()

    # The same seed in a script with other numbers. A library with no state is resumed by asking for the later epoch.
    script = Script(seed=2)
    feed = make_feed(library, case)
    second = [[], []]
    for number in (0, 1) if state else (1, 0):
        second[number] = script.train(feed.epoch(number))
    samples = samples_of(first)
    if list(samples_of(second)) != list(samples):
        broken.add("order")
    if samples_of(second) != samples:
        broken.add("pixels")

    if state and not broken:
        if script.train(make_feed(library, case).epoch(1)) != first[1]:
            broken.add("later")
        feed = make_feed(library, case)
        feed.load_state_dict(state)
        if script.train(feed.epoch(1)) != first[1][SAVED_AFTER:]:
            broken.add("resumed")

    # These are no promises that a library may break.
    if len(samples) != 2 * COUNT:
        broken.add("loses samples")
    if "waveform" not in case and len(set(samples.values())) < 0.85 * len(samples):
        broken.add("repeats its augmentation")
    options = about_for(library.ABOUT, "image").get("resume_options", {})
    says_full = not hasattr(library, "has_full_batches") or library.has_full_batches(options, streams=False)
    if "waveform" not in case and says_full != (feed.full_steps is not None):
        broken.add("is wrong about having full batches")
    if feed.full_steps not in (None, sum(len(batch) == BATCH_SIZE for batch in first[0])):
        broken.add("miscounts its full batches")
    return sorted(broken)


if __name__ == "__main__":
    module = importlib.import_module(f"loaderkit.libraries.{sys.argv[1]}")
    print(json.dumps({case: broken_promises(module, case) for case in sys.argv[2:]}))
