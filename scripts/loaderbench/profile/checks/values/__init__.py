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


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    with np.errstate(all="ignore"):  # the values may be anything
        return [
            not_finite.check(loader, context),
            constant_input.check(loader),
            scaled_twice.check(loader),
            scaled_differently.check(loader, context),
            mask_interpolated.check(loader),
            mask_misaligned.check(loader, context),
        ]
