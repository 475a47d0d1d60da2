"""The checks of a validation loader against its training loader."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    return []
