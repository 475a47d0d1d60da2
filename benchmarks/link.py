"""How much of a slow link each loader uses: ./run python benchmarks/link.py photos/ --loaders pytorch spdl

Every run is one first epoch on `wan`, timed from before the loader is built. So each sample that counts has crossed the
link in that time, also for a loader that keeps a copy or reads far ahead. A longer epoch would only raise the rates.
"""

import argparse
import itertools
import sys
from pathlib import Path

import pandas as pd
from harness import ROOT, add_keep, run_study, working_folder

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.study.yaml_files import write_yaml

LOADERS = ["pytorch", "spdl", "webdataset", "litdata"]
LOWEST_LINK_MB_S = 22.5  # 90% of wan's cap


def link_photos(source: Path, folder: Path, megabytes: float) -> int:
    """Fill class folders with links, going through the photos as often as it takes. Return their bytes."""
    photos = [path for path in source.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg")]
    if not photos:
        sys.exit(f"{source} has no JPEGs in class folders")
    total = 0
    for number, photo in enumerate(itertools.cycle(sorted(photos, key=lambda path: path.name))):
        link = folder / photo.parent.name / f"{number:07d}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photo)
        total += photo.stat().st_size
        if total >= megabytes * 1e6:
            break
    return total


def show(summary: pd.DataFrame, dataset_bytes: int) -> None:
    print(f"{'':20}{'samples/s (95%)':>24}{'of the ceiling':>16}{'ceiling':>16}{'link, MB/s':>12}{'fetched':>9}")
    for row in summary.sort_values("share_of_ceiling", ascending=False).itertuples():
        rate = f"{row.samples_per_s:,.0f} ({row.ci_low:,.0f} to {row.ci_high:,.0f})"
        ceiling = f"{row.ceiling_samples_per_s:,.0f} {row.ceiling_stage}"
        name = f"{row.loader}, {row.recipe}"
        print(
            f"{name:20}{rate:>24}{row.share_of_ceiling:>16.0%}{ceiling:>16}"
            f"{row.bandwidth_mb_s:>12.1f}{row.bytes_fetched / dataset_bytes:>8.2f}×"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--loaders", nargs="+", default=LOADERS)
    parser.add_argument("--recipes", nargs="+", default=["tuned"], choices=["default", "tuned"])
    parser.add_argument("--megabytes", type=float, default=200, help="the size of an epoch")
    parser.add_argument("--repeats", type=int, default=3)
    add_keep(parser)
    arguments = parser.parse_args()
    source = arguments.photos.resolve()
    with working_folder(arguments.keep):
        dataset_bytes = link_photos(source, Path("photos"), arguments.megabytes)
        grid = {"dataset": "photos", "loader": arguments.loaders, "recipe": arguments.recipes}
        study = {
            "datasets": {"photos": {"kind": "folder", "path": "photos"}},
            "experiments": {"link": grid | {"transform": "imagenet", "storage": "wan", "epochs": 1}},
            "repeats": arguments.repeats,
            "warm_up_seconds": arguments.megabytes,  # outlasts the epoch, so the rate covers the whole run
        }
        summary, seconds = run_study(write_yaml(Path("link.yaml"), study))
    if summary.empty:
        sys.exit("no cell ran")
    print(f"{dataset_bytes / 1e6:.0f} MB on wan, in {seconds / 60:.1f} min, on {summary.hardware.iloc[0]}")
    show(summary, dataset_bytes)
    if summary.bandwidth_mb_s.min() < LOWEST_LINK_MB_S:
        sys.exit("the link fell short of its cap, so the shares are too high; run it on a quieter machine")
    print(f"the best reaches {summary.share_of_ceiling.max():.0%} of its ceiling")


if __name__ == "__main__":
    main()
