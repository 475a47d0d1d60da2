"""Wording a setting as the change that the user would make."""

from typing import Any

from loaderbench.profile.agent.tuning.trial_messages import Setting
from loaderbench.profile.analysis.loaders import Loader, workers_of
from loaderbench.profile.checks.delivery.worker_randomness import SEEDED_BY_TORCH, WORKER_SEED
from loaderbench.profile.cure.controls import ARGUMENTS, Control, Controls

ONE_THREAD = "one thread in each worker"
LOADERKIT = "loaderkit.DataLoader"
FORK = 'multiprocessing_context="fork"'


def changed_fields(before: Setting, after: Setting) -> dict[str, Any]:
    """Returns the fields of a setting that have changed, with their new values."""
    changed = {name: value for name, value in after._asdict().items() if value != getattr(before, name)}
    if "prefetch" in changed and not after.workers:
        changed["prefetch"] = None
    return changed


def describe_change(loader: Loader, controls: Controls, changed: dict[str, Any]) -> str:
    """Returns what to change, such as `loaderkit.DataLoader, num_workers=4` or `--workers 4`."""
    parts = [LOADERKIT] if changed.get("loaderkit") else []
    for name in ARGUMENTS:
        if name in changed and name in controls.by_field:
            parts.append(describe_value(controls.by_field[name], changed[name]))
    if needs_fork(loader, changed) and not controls.library:
        parts.append(FORK)
    if changed.get("one_thread"):
        parts.append(ONE_THREAD)
    return ", ".join(parts)


def describe_value(control: Control, value: Any) -> str:
    if control.flag:
        return f"{control.flag} {value}"
    argument = f"{control.argument}={as_python(value)}"
    return f"{argument} (through `{control.expression}`)" if control.expression else argument


def as_python(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else str(value)


def needs_fork(loader: Loader, changed: dict[str, Any]) -> bool:
    """Returns whether the loader gets its first workers, in a script that may not be ready for spawning them."""
    return bool(changed.get("workers")) and not loader.settings.workers and loader.settings.start_method != "fork"


def cautions(loader: Loader, controls: Controls, before: Setting, after: Setting) -> list[str]:
    """Returns notes on what else the change takes."""
    notes = []
    if after.one_thread:
        notes.append(
            f"For {ONE_THREAD}, end `worker_init_fn` with `torch.set_num_threads(1)`, "
            "`threadpoolctl.threadpool_limits(1)`, and `cv2.setNumThreads(1)` if you use OpenCV."
        )
    if after.persistent and not before.persistent:
        if is_rebuilt(loader):
            notes.append("The loader is built again and again. Workers persist only if you build it once.")
        notes.append("Persistent workers don't see changes that the loop makes to the Dataset.")
    seeds_its_generators = loader.settings.loader_class.startswith("monai.")  # in its own `worker_init_fn`
    if before.workers < 2 <= after.workers and not seeds_its_generators:
        generators = _generators_that_torch_does_not_seed(loader)
        if generators:
            notes.append(
                f"Each worker would get a copy of `{min(generators)}`. Seed it anew there, from {WORKER_SEED}."
            )
    if after.cache:
        notes.append(
            f"The gain with `cache` is that of later epochs. The first epoch fills it, with up to {after.cache} of "
            "memory."
        )
    if not after.in_order:
        notes.append(
            "With `in_order=False`, batches come as they are ready. Their order then changes from run to run, so a "
            "seed no longer repeats a training."
        )
    if controls.library:
        notes.append(f"{controls.library} builds this loader, so no patch is written. Give it the change's arguments.")
    elif controls.is_shared:
        notes.append("That line may build other loaders too. The change was checked and timed only on this one.")
    return notes


def is_rebuilt(loader: Loader) -> bool:
    return len({epoch.start.instance for epoch in loader.epochs}) > 1


def _generators_that_torch_does_not_seed(loader: Loader) -> set[str]:
    names: set[str] = set()
    for worker in workers_of(loader.epochs):
        names.update(draw.name for draw in worker.draws if draw.streams)
    return names - set(SEEDED_BY_TORCH)
