"""Running all checks on a loader."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks import delivery, machine, splits, text, values
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, failed


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    """Returns the outcomes of all checks. Those of text and of delivery build on each other, and so fail together."""
    outcomes = values.run_checks(loader, context)
    for group in (text, splits, delivery):
        try:
            outcomes += group.run_checks(loader, context)
        except Exception as error:
            outcomes += [failed(code, error) for code in group.CODES]
    return outcomes + machine.run_checks(loader, context)
