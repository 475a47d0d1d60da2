"""The checks of the values in a loader's batches."""

import numpy as np

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.checks.values import (
    constant_input,
    mask_interpolated,
    mask_misaligned,
    not_finite,
    scaled_differently,
    scaled_twice,
)
from loaderbench.profile.failures import attempt


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    with np.errstate(all="ignore"):  # the values may be anything
        return [
            attempt(not_finite.CODE, not_finite.check, loader, context),
            attempt(constant_input.CODE, constant_input.check, loader),
            attempt(scaled_twice.CODE, scaled_twice.check, loader),
            attempt(scaled_differently.CODE, scaled_differently.check, loader, context),
            attempt(mask_interpolated.CODE, mask_interpolated.check, loader),
            attempt(mask_misaligned.CODE, mask_misaligned.check, loader, context),
        ]
