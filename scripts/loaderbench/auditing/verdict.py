"""From every rank's observations to the audit's result."""

import math
from collections import Counter
from itertools import chain
from statistics import fmean

from loaderbench.auditing import order
from loaderbench.auditing.observer import Observations
from loaderbench.records import Json

FALSE_ALARM = 1e-6  # the chance that a fair coin is called unfair


def judge(expected: set[int], ranks: list[Observations], batch_size: int) -> Json:
    epochs = [
        order.count_delivery(expected, list(chain.from_iterable(orders)))
        for orders in zip(*(rank.orders for rank in ranks), strict=True)
    ]
    worst = max(epochs, key=lambda counts: counts["missing"] + counts["duplicates"] + counts["unexpected"])
    scores = [order.shuffle_score(expected, epoch) for rank in ranks for epoch in rank.orders]
    score = fmean(known) if (known := [score for score in scores if score is not None]) else None
    errors = [error for rank in ranks for error in rank.pixel_errors]

    faults = _delivery_faults(worst, len(ranks), batch_size) + _transform_faults(ranks)
    first_seen = {what: sample_id for rank in ranks for what, sample_id in rank.faults.items()}
    faults += [f"{what} (first on sample {sample_id})" for what, sample_id in first_seen.items()]
    if any(rank.steps != ranks[0].steps for rank in ranks):
        faults.append(f"ranks take unequal numbers of steps: {[rank.steps for rank in ranks]}")
    if any(order.repeats_order(*rank.orders) for rank in ranks):
        faults.append("the second epoch repeats the first one's order")
    if score is not None and score < order.LOWEST_SHUFFLE_SCORE:
        faults.append(f"class-sorted data is barely mixed (shuffle score {score:.2f})")
    return {
        "status": "invalid" if faults else "ok",
        "reason": "; ".join(faults),
        **worst,
        "pixel_error": fmean(errors) if errors else None,
        "worst_pixel_error": max(errors, default=None),
        "shuffle_score": score,
    }


def _delivery_faults(counts: dict[str, int], ranks: int, batch_size: int) -> list[str]:
    missing, duplicates = counts["missing"], counts["duplicates"]
    # Ranks may pad or drop to stay in step, but not both, and by less than one global batch.
    evening_out = ranks > 1 and not (missing and duplicates) and missing + duplicates < ranks * batch_size
    faults = []
    if missing and not (evening_out and counts["delivered"]):
        faults.append(f"{missing} of {counts['expected']} samples missing in an epoch")
    if duplicates and not evening_out:
        faults.append(f"{duplicates} duplicates in an epoch")
    if counts["unexpected"]:
        faults.append(f"{counts['unexpected']} samples that were not asked for")
    return faults


def _transform_faults(ranks: list[Observations]) -> list[str]:
    applied = sum((rank.applied for rank in ranks), Counter[str]())
    visible = sum((rank.visible for rank in ranks), Counter[str]())
    wrong = {
        "flip": _two_sided_p(applied["flip"], visible["flip"]) < FALSE_ALARM,
        "cutout": applied["cutout"] < visible["cutout"],
        "crop": visible["crop"] >= 8 and applied["crop"] < visible["crop"] / 4,
    }
    return [f"{name} applied to {applied[name]} of {visible[name]} checked samples" for name in wrong if wrong[name]]


def _two_sided_p(heads: int, tosses: int) -> float:
    return 2 * sum(math.comb(tosses, count) for count in range(min(heads, tosses - heads) + 1)) / 2**tosses
