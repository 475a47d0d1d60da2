"""The checks of how a loader's workers use the machine."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.machine import idle_workers, memory_growth, shared_core, shared_memory
from loaderbench.profile.checks.outcomes import Outcome


def run_checks(loader: Loader, _context: Context) -> list[Outcome]:
    if loader.settings.has_thread_workers:
        return []
    return [
        check(loader) for check in (memory_growth.check, idle_workers.check, shared_core.check, shared_memory.check)
    ]
