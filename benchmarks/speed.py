"""The tuned recipes against torchvision's tutorial, on real photos: ./run python benchmarks/speed.py flowers/

The photos are timed as they are and shrunk. Some are also enlarged to 12 megapixels and given generated grain, to
stand for a camera's. Each dataset lists its files several times, so that an epoch is more than its start.
With the same --keep, it goes on where it was stopped.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from harness import ROOT, add_keep, photos_in, run_study, working_folder
from photo_sets import enlarge_some, linked_dataset
from tabulate import tabulate

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.host.hardware import usable_cores
from loaderbench.study.yaml_files import write_yaml

PHOTOS = "photos"
LARGE = "enlarged to 12 MP, generated grain"
STORES = {PHOTOS: ["none", "jpeg:256", "raw:256"], LARGE: ["none", "jpeg:256"]}
SAMPLES_PER_CORE = {PHOTOS: 1024, LARGE: 192}
BATCH_SIZES = {PHOTOS: 64, LARGE: 16}  # the tutorial takes seconds over 64 large photos


def write_study(photos: list[Path], arguments: argparse.Namespace) -> Path:
    cores = usable_cores()
    sources = {PHOTOS: photos}
    if not arguments.small_only:
        sources[LARGE] = enlarge_some(photos)
    datasets = {}
    experiments = {}
    for number, (name, files) in enumerate(sources.items()):
        datasets[name] = linked_dataset(files, cores * SAMPLES_PER_CORE[name], Path(f"linked-{number}"))
        grid = {"dataset": name, "transform": "imagenet", "workers": cores, "batch_size": BATCH_SIZES[name]}
        experiments[f"tutorial, {name}"] = grid | {"loader": "pytorch"}
        experiments[f"tuned, {name}"] = grid | {"loader": arguments.loaders, "recipe": "tuned", "shrink": STORES[name]}
    settings = {"repeats": 1, "seconds": arguments.seconds, "precision": "10%", "one_reference": True, "device": "cpu"}
    return write_yaml(Path("speed.yaml"), {"datasets": datasets, "experiments": experiments, **settings})


def gain(cell: pd.Series) -> str:
    """Return a cell's ratio to the tutorial with its interval. A larger ratio gets fewer decimals."""
    if cell.relative >= 20:
        digits = 0
    elif cell.relative >= 5:
        digits = 1
    else:
        digits = 2
    return f"{cell.relative:.{digits}f}× ({cell.relative_low:.{digits}f} to {cell.relative_high:.{digits}f})"


def table(summary: pd.DataFrame) -> str:
    rows = []
    for (dataset, shrink), cells in summary.query("recipe == 'tuned'").groupby(["dataset", "shrink"], sort=False):
        best = cells.loc[cells.relative.idxmax()]
        pytorch = cells.query("loader == 'pytorch'")
        share = best[["share_of_ceiling", "share_low", "share_high"]]
        rows.append(
            {
                "data": dataset,
                "store": "original bytes" if shrink == "none" else f"`{shrink}`",
                "best loader": f"`{best.loader}`, {gain(best)}",
                "PyTorch, tuned": gain(pytorch.iloc[0]) if len(pytorch) else "",
                "ceiling, samples/s": f"{best.ceiling_samples_per_s:,.0f}",
                "best, of the ceiling": "{:.0%} ({:.0%} to {:.0%})".format(*share),
            }
        )
    return tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--loaders", nargs="+", default=["pytorch", "ffcv", "loaderkit"])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--small-only", action="store_true", help="leave the enlarged photos out")
    add_keep(parser)
    arguments = parser.parse_args()
    photos = photos_in(arguments.photos)
    with working_folder(arguments.keep, may_exist=True):
        summary, seconds = run_study(write_study(photos, arguments))
        cells = len(pd.read_csv("results/speed/summary.csv"))
    print(f"Times the speed of torchvision's tutorial, with 95% intervals, on {summary.hardware.iloc[0]}\n")
    print(table(summary), end="\n\n")
    for cell in summary.query("recipe == 'default'").itertuples():
        print(f"The tutorial, {cell.dataset}: {cell.samples_per_s:,.1f} samples/s, in batches of {cell.batch_size}")
    above = summary.query("share_of_ceiling > 1")
    print(f"{len(summary)} of {cells} cells passed the audit and ran, in {seconds / 60:.0f} min")
    print(f"Above the ceiling: {', '.join(above.loader + ' on ' + above.dataset + ', ' + above.shrink) or 'none'}")
    sys.exit(len(summary) < cells)


if __name__ == "__main__":
    main()
