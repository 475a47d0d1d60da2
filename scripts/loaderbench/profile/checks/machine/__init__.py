"""The checks of how a loader's workers use the machine."""

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.machine import idle_workers, memory_growth, shared_core, shared_memory
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.failures import attempt


def run_checks(loader: Loader, _context: Context) -> list[Outcome]:
    if loader.settings.has_thread_workers:
        return []
    checks = (memory_growth, idle_workers, shared_core, shared_memory)
    return [attempt(module.CODE, module.check, loader) for module in checks]
