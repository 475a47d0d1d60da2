"""An emulated accelerator, which holds each batch for a set time and uses no CPU meanwhile."""

from collections.abc import Callable
from typing import Any

from loaderbench.schema.parts import Consumer
from loaderbench.timing import run_clock
from loaderkit.dataset.manifest import Dataset


def build(settings: Consumer, dataset: Dataset, device: Any, ranks: int) -> Callable[[Any], None]:
    overslept_s = 0.0

    def step(batch: Any) -> None:
        nonlocal overslept_s
        step_s = settings.step_s or 0
        if settings.of_samples:  # the step time is that of so many samples
            step_s *= batch.units / dataset.units_per_sample / settings.of_samples
        # Sleeps run long. Taking that off the next one keeps the mean step time true.
        hold_s = max(step_s - overslept_s, 0)
        started = run_clock.now()
        run_clock.hold(hold_s)
        overslept_s = run_clock.now() - started - hold_s

    return step
