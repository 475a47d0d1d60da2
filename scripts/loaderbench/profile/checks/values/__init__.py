"""The checks of the values in a loader's batches."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    return []
