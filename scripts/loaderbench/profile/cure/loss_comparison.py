"""Judging whether the first losses of two runs agree."""

import json
import math
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, stdev
from typing import NamedTuple

from loaderbench.profile.agent.tuning.trial_messages import LOSSES, FirstSteps
from loaderbench.profile.tuning.results import Losses

FEWEST_LOSSES = 3
COMPARED_STEPS = 10  # after these, the training has magnified small differences
FEWEST_FOR_MEANS = 10
ROUNDING = 1e-4  # of a loss
SHARE_OF_VARIATION = 0.1  # of the difference from one batch's loss to the next, which other batches would show
STANDARD_ERRORS = 3


class Verdict(NamedTuple):
    losses: Losses
    sentence: str


def read_first_steps(folder: Path) -> FirstSteps | None:
    """Returns what the lowest rank recorded in a profile's folder. Of a sweep, that is its first training."""
    files = sorted(folder.glob(f"*{LOSSES}"), key=lambda file: file.stat().st_mtime)
    records = [FirstSteps(*json.loads(file.read_text())) for file in files]
    return min(records, key=lambda record: record.rank, default=None)


def compare_losses(before: FirstSteps | None, after: FirstSteps | None, changes_random_numbers: bool) -> Verdict:
    if not before or not after or min(len(before.losses), len(after.losses)) < FEWEST_LOSSES:
        return Verdict(Losses.NOT_COMPARED, "The losses were not compared, as too few backward passes were seen.")
    pairs = list(zip(before.losses, after.losses, strict=False))
    if not all(math.isfinite(old) for old, _ in pairs):
        return Verdict(Losses.NOT_COMPARED, "The losses were not compared, as the original's are not finite.")
    if not all(math.isfinite(new) for _, new in pairs):
        return Verdict(Losses.DIFFER, "The losses differ: with the change, they are not finite.")
    if len({old for old, _ in pairs}) == 1 and all(old == new for old, new in pairs):
        return Verdict(Losses.NOT_COMPARED, "The losses say nothing of the data, as they are the same in every step.")

    first = pairs[:COMPARED_STEPS]
    largest = max(abs(new - old) for old, new in first)
    reason = _why_they_may_differ(before, after, changes_random_numbers)
    if before.weights == after.weights and _are_close(first):
        extent = f"to within {largest:.2g}" if largest else "exactly"
        return Verdict(Losses.AGREE, f"The first {len(first)} losses agree, {extent}.")
    if reason is None:
        sentence = (
            f"The first {len(first)} losses differ by up to {largest:.2g}, though the seed and the first weights are "
            "the same. Check whether two runs of your unchanged script agree before you trust the change."
        )
        return Verdict(Losses.DIFFER, sentence)
    return _compare_means(pairs, f"The losses can't be compared step by step, as {reason}.")


def _why_they_may_differ(before: FirstSteps, after: FirstSteps, changes_random_numbers: bool) -> str | None:
    if before.seed != after.seed:
        return "the script sets no fixed seed"
    if before.weights != after.weights:
        return "the runs began from other weights, as when the second resumes from the first's checkpoint"
    if changes_random_numbers:
        return "the change gives the batches other random numbers or another order"
    for name in before.other_generators.keys() | after.other_generators.keys():
        if before.other_generators.get(name) != after.other_generators.get(name):
            return f"the script sets no fixed seed for `{name}`"
    return None


def _are_close(pairs: list[tuple[float, float]]) -> bool:
    """Returns whether the losses are far closer than those of other batches would be."""
    originals = [old for old, _ in pairs]
    variation = median(abs(later - earlier) for earlier, later in pairwise(originals))
    allowed = max(SHARE_OF_VARIATION * variation, ROUNDING * abs(median(originals)))
    return fmean(abs(new - old) for old, new in pairs) <= allowed


def _compare_means(pairs: list[tuple[float, float]], opening: str) -> Verdict:
    if len(pairs) < FEWEST_FOR_MEANS:
        return Verdict(Losses.NOT_COMPARED, opening)
    differences = [new - old for old, new in pairs]
    old_mean = fmean(old for old, _ in pairs)
    new_mean = fmean(new for _, new in pairs)
    means = f"{opening} The means of the first {len(pairs)} are {old_mean:.4g} and {new_mean:.4g}"
    if abs(new_mean - old_mean) <= STANDARD_ERRORS * stdev(differences) / math.sqrt(len(pairs)):
        return Verdict(Losses.ALIKE, f"{means}, which is within their noise.")
    return Verdict(Losses.NOT_COMPARED, f"{means}. Two runs can't tell whether that comes from the change.")
