"""Running all checks on a loader."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks import delivery, machine, splits, text, values
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    outcomes = []
    for group in (values, text, splits, delivery, machine):
        outcomes += group.run_checks(loader, context)
    return outcomes
