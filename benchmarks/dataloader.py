"""loaderkit's DataLoader against torch's, on the same Datasets: ./run python benchmarks/dataloader.py PYTHON flowers/

Each loader has a process of its own, and the two take turns. A turn is one epoch of warm-up, and then whole epochs
that are timed, with whatever the loader does between them.
"""

import argparse
import json
import os
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from select import select

import numpy as np
import psutil
from harness import ROOT, add_keep, photos_in, working_folder
from photo_sets import enlarge_some, linked_dataset
from PIL import Image

from loaderbench.host.hardware import usable_cores
from loaderbench.report.statistics import ratio_interval

SIDE = Path(__file__).with_name("dataloader_side.py")
LARGE_SAMPLES = 64
MEMORY_INTERVAL_S = 0.02


@dataclass(frozen=True)
class Case:
    name: str
    target: float | None = None
    steps: str = "crop"
    dataset: str = "ImageFolder"
    files: str = "photos"
    batch_size: int = 64
    workers: int = usable_cores()
    cache: str | None = None


CASES = [
    Case("crop and flip", 3),
    Case("with ColorJitter", 4, steps="jitter"),
    Case("with RandAugment", 3, steps="randaugment"),
    Case("with TrivialAugment", 3, steps="trivial"),
    Case("two views, in a Dataset class", 4, steps="views", dataset="TwoViews"),
    Case("validation", 2.5, steps="validation"),
    Case("crop and flip, cached", 10, cache="2GB"),
    Case("32 px arrays, in torchvision's CIFAR10", 4, steps="cifar", dataset="Cifar", batch_size=128),
    Case("32 px arrays, in a Dataset class", 4, steps="cifar", dataset="OwnArrays", batch_size=128),
    Case("12 MP, enlarged with generated grain", 3, files="large", batch_size=8),
    Case("unknown Dataset of photos", 0.98, dataset="Unknown"),
    Case("unknown Dataset of tokens", 0.98, dataset="Tokens"),
    Case("unknown Dataset of tokens, 0 workers", 0.98, dataset="Tokens", workers=0),
    Case("PNGs", files="png"),
    Case("batches of 8", batch_size=8),
    Case("batches of 512, 2,048 samples", batch_size=512, files="long"),
    Case("0 workers", workers=0),
    Case("crop and flip, 2,048 samples", 3, files="long"),
]


def make_files(kind: str, photos: list[Path]) -> Path:
    """Returns a folder of class folders, which it makes unless it is there."""
    folder = Path(kind).absolute()
    if folder.exists():
        return folder
    if kind == "png":
        for number, photo in enumerate(photos):
            (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
            Image.open(photo).convert("RGB").save(folder / photo.parent.name / f"{number}.png", icc_profile=None)
    elif kind == "large":
        linked_dataset(enlarge_some(photos), LARGE_SAMPLES, folder)
    else:
        linked_dataset(photos, 2048 if kind == "long" else len(photos), folder)
    return folder


def shared_mb() -> float:
    return psutil.virtual_memory().shared / 1e6


class Side:
    """A running dataloader_side.py."""

    def __init__(self, python: str, case: Case, root: Path, name: str) -> None:
        description = json.dumps(asdict(case) | {"root": str(root), "side": name})
        variables = os.environ | {"PYTHONPATH": str(ROOT / "loaderkit" / "src")}
        self.process = psutil.Popen(
            [python, SIDE, description], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
        )
        self.first_batch_s = float(self.process.stdout.readline())
        self.rates: list[float] = []

    def time_turn(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)
        self.rates.append(float(self.process.stdout.readline()))

    def peak_mb(self, shared_before: float) -> float:
        """Returns the most private and shared memory that it has during one more turn, which is not timed."""
        print(1, file=self.process.stdin, flush=True)
        peak = 0.0
        while not select([self.process.stdout], [], [], MEMORY_INTERVAL_S)[0]:
            private = sum(map(private_mb, [self.process, *self.process.children()]))
            peak = max(peak, private + shared_mb() - shared_before)
        self.process.stdout.readline()
        return peak

    def stop(self) -> None:
        self.process.communicate()


def private_mb(process: psutil.Process) -> float:
    """Returns its share of the memory that belongs to no file, so that pages that a fork shares count once."""
    try:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        return int(rollup.split("Pss_Anon:")[1].split()[0]) * 1024 / 1e6
    except (OSError, IndexError):  # it has ended
        return 0


def compare(case: Case, python: str, root: Path, turns: int, seconds: float) -> list[str]:
    shared_before = shared_mb()
    torchs = Side(python, case, root, "torch")
    torchs_mb = torchs.peak_mb(shared_before)
    time.sleep(0.1)  # for its last batch to be freed
    ours = Side(python, case, root, "loaderkit")
    ours_mb = ours.peak_mb(shared_before)
    for turn in range(turns):
        for side in (ours, torchs) if turn % 2 else (torchs, ours):
            side.time_turn(seconds)
    torchs.stop()
    ours.stop()

    ratio, low, high = ratio_interval(ours.rates, torchs.rates)
    difference = np.abs(np.load("loaderkit.npy") - np.load("torch.npy")).mean()
    target = "" if case.target is None else f"{case.target:g}×{'' if ratio >= case.target else ', missed'}"
    return [
        case.name,
        f"{np.mean(torchs.rates):,.0f}",
        f"{np.mean(ours.rates):,.0f}",
        f"{ratio:.2f}× ({low:.2f} to {high:.2f})",
        target,
        f"{difference:.2f}",
        f"{torchs.first_batch_s:.2f}, {ours.first_batch_s:.2f}",
        f"{torchs_mb:,.0f}, {ours_mb:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="one that has torch and torchvision")
    parser.add_argument("photos", type=Path, help="a folder of class folders, with JPEGs")
    parser.add_argument("--only", nargs="+", default=[""], help="the cases that have one of these texts in their names")
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=1.2, help="a turn goes on to the first epoch's end after this")
    add_keep(parser)
    arguments = parser.parse_args()
    python = os.path.abspath(arguments.python)  # noqa: PTH100  (a venv's Python is a link, which must not be resolved)
    photos = photos_in(arguments.photos)

    headings = ["work", "torch, samples/s", "loaderkit", "gain (95% interval)", "target", "difference, levels"]
    headings += ["first batch, s", "memory, MB"]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    with working_folder(arguments.keep, may_exist=True):
        for case in CASES:
            if any(text in case.name for text in arguments.only):
                row = compare(case, python, make_files(case.files, photos), arguments.turns, arguments.seconds)
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
