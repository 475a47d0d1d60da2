"""Tries the tf.data adapter in its own env, and prints what it sees as JSON. It writes to the working folder."""

import io
import json
import random
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional

from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.source import content_hash
from loaderkit.feeding.randomness import Draws
from loaderkit.feeding.request import Request
from loaderkit.libraries import tfdata
from loaderkit.libraries.tfdata import operators, regions
from loaderkit.libraries.tfdata.runtime import tf
from loaderkit.libraries.tfdata.store import Sample
from loaderkit.media.image.boxes import random_crop_keeping
from loaderkit.media.image.cropping import draw_erased_region, draw_region
from loaderkit.media.image.steps import RandomCrop, Stretch

COUNT = 12
DRAWS = 4000
BOXES = [[20.5, 30.0, 50.0, 41.5], [35.0, 12.0, 90.2, 38.0]]
# For pictures whose sides are 3 to 5, so that torchvision's central crop, in whole pixels of its output, is central.
CENTRE = [transforms.Resize(30), transforms.CenterCrop(30), transforms.RandomHorizontalFlip(1)]


def picture(width, height):
    """Returns smooth colours with some grain, which shows a lack of antialiasing."""
    generator = np.random.default_rng(0)
    colours = Image.fromarray(generator.integers(0, 216, (5, 7, 3), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(colours) + generator.integers(0, 40, (height, width, 3), np.uint8))


def new_folder():
    return Path(tempfile.mkdtemp(dir=Path.cwd()))


def request_for(size, formats=("JPEG",), encoding="jpeg"):
    """Returns a request for a new store, whose samples are one picture in these formats by turns."""
    files = []
    for image_format in formats:
        file = io.BytesIO()
        picture(*size).save(file, image_format)
        files.append(file.getvalue())
    folder = new_folder()
    with (folder / MANIFEST).open("w") as manifest:
        for number in range(COUNT):
            data = files[number % len(files)]
            (folder / str(number)).write_bytes(data)
            manifest.write(Entry(number, str(number), False, content_hash(data), *size, {"label": 0}).line())
    dataset = Dataset(
        folder=folder,
        source=None,
        task="classification",
        classes=["a"],
        count=COUNT,
        total_bytes=COUNT * len(data),
        max_bytes=len(data),
        size=32,
        resize=True,
        mean=[0.5] * 3,
        std=[0.25] * 3,
        encoding=encoding,
    )
    store = new_folder()
    tfdata.write(dataset, store, {"shard_size": 4})
    return Request(
        dataset=dataset,
        store=str(store),
        batch_size=5,
        workers=2,
        rank=0,
        ranks=1,
        device=torch.device("cpu"),
        seed=0,
        augment=True,
        filter=None,
        options={},
        scratch=new_folder(),
    )


def first_epoch(request):
    return list(tfdata.read(request).epoch(0))


def pixel_error(request, steps, tuned):
    """Returns the largest mean difference of an image from torchvision's, in levels of 255."""
    request = replace(request, given=transforms.Compose([*steps, transforms.ToTensor()]), tuned=tuned)
    assert "Python" not in tfdata.read(request).operators
    expected = [request.given(Image.open(io.BytesIO(data))) for _, data in request.dataset.samples()]
    errors = []
    for batch in first_epoch(request):
        for sample_id, image in zip(batch.ids, batch.images, strict=True):
            errors.append(255 * (image - expected[sample_id]).abs().mean().item())
    assert len(errors) == COUNT
    return max(errors)


def pixel_errors():
    mixed = request_for((150, 90), ("JPEG", "PNG"), "mixed")
    return {
        "shrinking": pixel_error(mixed, CENTRE, tuned=False),
        "shrinking, tuned": pixel_error(mixed, CENTRE, tuned=True),
        "enlarging, tuned": pixel_error(mixed, [transforms.Resize((160, 200))], tuned=True),
        "one side each way, tuned": pixel_error(mixed, [transforms.Resize((150, 40))], tuned=True),
        "raw pixels": pixel_error(request_for((150, 90), ["PPM"], "ppm"), CENTRE, tuned=False),
        "a smaller scale, tuned": pixel_error(request_for((1008, 1680)), CENTRE, tuned=True),
    }


def colour_errors():
    """Returns each change's largest mean difference from torchvision's on a tensor, whose HSV is not quantised."""
    pixels = np.array(picture(60, 40))
    errors = {}
    for name, change in operators.COLOUR_CHANGES.items():
        differences = []
        for amount in (-0.3, 0.1) if name == "hue" else (0.6, 1.7):
            expected = getattr(functional, f"adjust_{name}")(torch.from_numpy(pixels).permute(2, 0, 1), amount)
            changed = change(tf.constant(pixels), tf.constant(amount)).numpy()
            differences.append(np.abs(changed.astype(float) - expected.permute(1, 2, 0).numpy()).mean())
        errors[name] = max(differences)
    return errors


def distance_of_regions(draw_window, draw_plainly):
    """Returns the largest Kolmogorov-Smirnov distance between the two, over a region's edges and its sides."""

    def edges(sample_id):
        window = draw_window(regions.GraphDraws(tf.constant(1, tf.int64), sample_id))
        start = tf.where(tf.reduce_all(window.sides > 0), window.corner[::-1], 0)
        return tf.concat([start, start + window.sides[::-1]], axis=0)

    edges = tf.autograph.experimental.do_not_convert(edges)
    [in_graph] = tf.data.Dataset.range(DRAWS).map(edges).batch(DRAWS).as_numpy_iterator()
    plain = np.array([draw_plainly(seed) or (0, 0, 0, 0) for seed in range(DRAWS)])
    shares = []
    for drawn in (in_graph, plain):
        with_sides = np.hstack([drawn, drawn[:, 2:] - drawn[:, :2]])
        shares.append((with_sides[..., None] <= np.arange(plain.max() + 1)).mean(axis=0))
    return np.abs(shares[0] - shares[1]).max()


def region_distances():
    def window_of(crop, width, height):
        def draw(draws):
            extent = tf.constant([height, width], tf.float32)
            sample = Sample(id=None, encoded=None, extent=extent, labels=tf.constant([0, 1]), boxes=tf.constant(BOXES))
            return regions.crop_window(crop, sample, draws)

        return draw

    def of_crop(scale, ratio, width, height):
        crop = RandomCrop((32, 32), scale, ratio)
        return distance_of_regions(
            window_of(crop, width, height), lambda seed: draw_region(crop, width, height, Draws(seed))
        )

    erasing = transforms.RandomErasing(p=0.7, ratio=(0.2, 1.5))
    return {
        "the usual crop": of_crop((0.08, 1), (3 / 4, 4 / 3), 100, 60),
        "a crop that often falls back": of_crop((0.6, 1), (1, 1.5), 50, 70),
        "a crop around boxes": distance_of_regions(
            window_of(Stretch((32, 32), keep_boxes=True), 100, 60),
            lambda seed: random_crop_keeping(BOXES, 100, 60, random.Random(seed)),
        ),
        "erasing": distance_of_regions(
            lambda draws: regions.erased_window(erasing, (30, 50), draws),
            lambda seed: draw_erased_region(erasing, 50, 30, Draws(seed)),
        ),
    }


def error_of(request):
    try:
        first_epoch(request)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def store_errors():
    request = request_for((40, 40))
    shard = Path(request.store, "000001.tfrecord")
    whole = shard.read_bytes()
    first_record_end = int.from_bytes(whole[:8], "little") + 16  # its length, and two checksums
    damaged = {
        "cut inside a record": whole[:-100],
        "cut between records": whole[:first_record_end],
        "empty": b"",
        "a changed byte": whole[:200] + bytes([whole[200] ^ 1]) + whole[201:],
    }
    errors = {}
    for name, data in damaged.items():
        shard.write_bytes(data)
        errors[name] = error_of(request)
    shard.unlink()
    return errors | {"missing": error_of(request)}


def step_error():
    """Returns the error of an epoch in which a user's step raises the one that TensorFlow takes for a dataset's end."""

    def step(image):
        if threading.get_ident() != threading.main_thread().ident:
            raise StopIteration("no more masks")
        return image

    steps = [transforms.Resize((8, 8)), step, transforms.ToTensor()]
    return error_of(replace(request_for((40, 40)), given=transforms.Compose(steps)))


def most_steps_at_once(workers, tuned):
    running = []
    counts = []

    def transform(image):
        running.append(None)
        counts.append(len(running))
        time.sleep(0.01)
        running.pop()
        return torch.zeros(1, 2, 2)

    first_epoch(replace(request_for((40, 40)), given=transform, workers=workers, tuned=tuned))
    return max(counts)


def order_after_seeding(seed):
    """Returns an epoch's ids, in a script that has set TensorFlow's global seed."""
    tf.random.set_seed(seed)
    return torch.cat([batch.ids for batch in first_epoch(request_for((40, 40)))]).tolist()


if __name__ == "__main__":
    seen = {
        "pixel errors": pixel_errors(),
        "error at an uneven scale": pixel_error(request_for((1005, 1675)), CENTRE, tuned=True),
        "colour errors": colour_errors(),
        "region distances": region_distances(),
        "store errors": store_errors(),
        "step error": step_error(),
        "steps at once": {"0": most_steps_at_once(0, tuned=False), "3": most_steps_at_once(3, tuned=True)},
        "orders": [order_after_seeding(seed) for seed in (None, 0, 5)],
    }
    print(json.dumps(seen))
