"""How sharp the ratios are, and whether their intervals can be believed: ./run python benchmarks/sharpness.py twins

`twins` enters PyTorch's DataLoader again and again beside itself, and `slowed` does so with it slowed by 15%.
`smoke`, `landscape` or any other study's name times that study, and gives its widest intervals.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import ROOT, add_keep, run_study, working_folder

sys.path.insert(0, str(ROOT / "scripts"))

from loaderbench.report.statistics import Estimate, Outcome, outcome
from loaderbench.study.yaml_files import write_yaml

ADAPTERS = {"twins": "pytorch", "slowed": str(ROOT / "benchmarks" / "slowed.py")}


def beside_pytorch(kind: str, tries: int, repeats: int, seconds: float) -> None:
    """Time one adapter many times beside PyTorch, and print how often each outcome came."""
    loaders = {f"{kind} {number}": {"adapter": ADAPTERS[kind]} for number in range(tries)}
    study = {"datasets": {"noise": {"kind": "random", "samples": 512, "size": 256}}, "loaders": loaders}
    grid = {"dataset": "noise", "loader": ["pytorch", *loaders], "recipe": "tuned", "batch_size": 32}
    settings = {"experiments": {kind: grid}, "repeats": repeats, "seconds": seconds, "ceilings": False}
    summary, _ = run_study(write_yaml(Path(f"{kind}.yaml"), study | settings))
    tried = summary.query("loader != 'pytorch'")
    if len(tried) < tries:
        sys.exit(f"only {len(tried)} of {tries} cells ran")
    ratios = [Estimate(*row) for row in tried[["relative", "relative_low", "relative_high"]].to_numpy()]
    outcomes = pd.Series([outcome(ratio) for ratio in ratios]).value_counts()
    tally = ", ".join(f"{outcomes.get(name, 0)} {name}" for name in Outcome)
    holding_one = sum(ratio.low <= 1 <= ratio.high for ratio in ratios)
    print(f"{kind}, {tries} times: {tally}; {holding_one} intervals hold 1")
    print(f"  the ratio is {tried.relative.mean():.3f}, and varies by {np.log(tried.relative).std():.1%}")
    rates = pd.read_csv(f"results/{kind}/runs.csv").query("loader != 'pytorch'").samples_per_s
    print(f"  their own runs vary by {np.log(rates).std():.1%}, on {summary.hardware.iloc[0]}")


def widths(study: str) -> None:
    """Run a study, and print how wide its intervals are."""
    summary, seconds = run_study(study)
    ratios = (summary.relative_high / summary.relative - 1)[summary.relative != 1]
    print(f"{study}: {seconds / 60:.1f} min for {len(summary)} cells, on {summary.hardware.iloc[0]}")
    if ratios.isna().all():  # a study of one repeat
        return
    print(f"  ratios: ±{ratios.median():.1%} at the median, and ±{ratios.max():.1%} at the widest")
    print(f"  within ±5%: {(ratios <= 0.05).sum()} of {len(ratios)}; within ±15%: {(ratios <= 0.15).sum()}")
    print(f"  with no interval: {ratios.isna().sum()} ratios and {summary.ci_high.isna().sum()} rates")
    print(f"  the widest interval of a rate spans {(summary.ci_high / summary.ci_low).max():.2f}×")
    print(f"  unstable: {summary.codes.fillna('').str.contains('unstable').sum()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", help="twins, slowed, or a shipped study")
    parser.add_argument("--tries", type=int, default=20, help="for twins and slowed")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    add_keep(parser)
    arguments = parser.parse_args()
    with working_folder(arguments.keep):
        if arguments.study in ADAPTERS:
            beside_pytorch(arguments.study, arguments.tries, arguments.repeats, arguments.seconds)
        else:
            widths(arguments.study)


if __name__ == "__main__":
    main()
