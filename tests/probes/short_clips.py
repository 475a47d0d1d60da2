"""Reads short recordings with tuned recipes, and prints whether each way gives what decoding one at a time does."""

import json
import os
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import soxr

from loaderkit.media.audio.presets.waveform import Tuned
from loaderkit.training.recipe import Recipe

COUNT = 403
FORMS = [("wav", 8000, 1), ("flac", 44100, 2), ("wav", 16000, 1)]  # the ending, the rate, the channels


def write(number):
    ending, rate, channels = FORMS[number % len(FORMS)]
    generator = np.random.default_rng(number)
    path = Path("clips", "ab"[2 * number // COUNT], f"{number:03d}.{ending}")
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generator.uniform(-0.5, 0.5, (int(rate * generator.uniform(0.02, 0.2)), channels)), rate)
    return path


def plainly_decoded(path):
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return channels.mean(axis=1) if rate == 16_000 else soxr.resample(channels.mean(axis=1), rate, 16_000)


def make_loader(library, workers):
    settings = {"layout": "audio", "classes": ["a", "b"], "encoding": "", "options": {"pool": 5}, "batch_size": 4}
    recipe = Recipe(library=library, transform="waveform", data="clips", stores="stores", **settings)
    return recipe.make_loader(num_workers=workers)


def is_right(batch):
    rows = zip(batch.ids.tolist(), batch.inputs.numpy(), batch.lengths.tolist(), strict=True)
    return all(np.array_equal(row[:length], expected[at]) and not row[length:].any() for at, row, length in rows)


def read(library, workers):
    """Keeps every batch of two epochs, with a pass between them that is left early, and looks at them only then."""
    loader = make_loader(library, workers)
    kept = list(loader.batches())
    list(islice(loader.batches(), 3))
    kept += loader.batches()
    seen = {"len": len(loader), "ids": [batch.ids.tolist() for batch in kept], "right": all(map(is_right, kept))}
    loader.close()
    return seen


def noting_groups(transform, samples, of_group=Tuned.of_group):
    Path(f"group of {len(samples)}").touch()
    return of_group(transform, samples)


Tuned.of_group = noting_groups
paths = [write(number) for number in range(COUNT)]
expected = list(map(plainly_decoded, paths))
seen = {"one rank": [read("pytorch", 0), read("pytorch", 2), read("loaderkit", 2)]}
seen["largest group"] = max(int(path.name.split()[-1]) for path in Path().glob("group of *"))
seen["two ranks"] = []
for rank in "01":
    os.environ.update(RANK=rank, WORLD_SIZE="2")
    seen["two ranks"].append([read("pytorch", 0), read("pytorch", 2)])
os.environ.update(RANK="0", WORLD_SIZE="1")

loader = make_loader("pytorch", 2)
paths[9].write_bytes(b"<html>")
paths[200].unlink()
batches = list(loader.batches())
seen["after damage"] = sorted(at for batch in batches if is_right(batch) for at in batch.ids.tolist())
print(json.dumps(seen))
