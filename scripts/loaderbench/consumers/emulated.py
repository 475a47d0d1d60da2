"""An emulated accelerator: holds each batch for a set time and uses no CPU meanwhile."""

from collections.abc import Callable
from typing import Any

from loaderbench.manifest import Dataset
from loaderbench.schema.parts import Consumer
from loaderbench.timing import seat


def build(settings: Consumer, dataset: Dataset, device: Any, ranks: int) -> Callable[[Any], None]:
    overslept = 0.0

    def step(batch: Any) -> None:
        # Sleeps run long. Taking that off the next one keeps the mean step time true.
        nonlocal overslept
        share = batch.units / dataset.units_per_sample / settings.of_samples if settings.of_samples else 1
        hold = max((settings.step_s or 0) * share - overslept, 0)
        started = seat.now()
        seat.hold(hold)
        overslept = seat.now() - started - hold

    return step
