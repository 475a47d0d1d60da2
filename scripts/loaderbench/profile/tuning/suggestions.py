"""Wording a setting as the change that the user would make, and finding the line to make it at."""

import ast
from contextlib import suppress
from pathlib import Path

from loaderbench.profile.agent.trial_messages import Setting
from loaderbench.profile.analysis.loaders import Loader, workers_of
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.checks.worker_randomness import SEEDED_BY_TORCH, WORKER_SEED

ONE_THREAD = "one thread in each worker"


def describe_change(loader: Loader, before: Setting, after: Setting) -> str:
    """Returns the arguments to change, such as `num_workers=4, persistent_workers=True`."""
    arguments = []
    if after.workers != before.workers:
        arguments.append(f"num_workers={after.workers}")
    if after.persistent != before.persistent:
        arguments.append(f"persistent_workers={after.persistent}")
    if after.prefetch != before.prefetch:
        arguments.append(f"prefetch_factor={after.prefetch if after.workers else None}")
    if after.pinned != before.pinned:
        arguments.append(f"pin_memory={after.pinned}")
    if after.workers and not before.workers and loader.settings.start_method != "fork":
        arguments.append('multiprocessing_context="fork"')
    if _is_built_by_trainer(loader):
        arguments = [f"dataloader_{argument}" for argument in arguments]
    if after.one_thread and not before.one_thread:
        arguments.append(ONE_THREAD)
    return ", ".join(arguments)


def cautions(loader: Loader, before: Setting, after: Setting) -> list[str]:
    """Returns notes on what else the change takes."""
    notes = []
    if after.one_thread:
        notes.append(
            f"For {ONE_THREAD}, end `worker_init_fn` with `torch.set_num_threads(1)`, "
            "`threadpoolctl.threadpool_limits(1)`, and `cv2.setNumThreads(1)` if you use OpenCV."
        )
    if after.persistent and not before.persistent:
        if len({epoch.start.instance for epoch in loader.epochs}) > 1:
            notes.append("The loader is built again and again. Workers persist only if you build it once.")
        notes.append("Persistent workers don't see changes that the loop makes to the Dataset.")
    if before.workers < 2 <= after.workers:
        generators = _generators_that_torch_does_not_seed(loader)
        if generators:
            notes.append(
                f"Each worker would get a copy of `{min(generators)}`. Seed it anew there, from {WORKER_SEED}."
            )
    return notes


def _generators_that_torch_does_not_seed(loader: Loader) -> set[str]:
    names: set[str] = set()
    for worker in workers_of(loader.epochs):
        names.update(draw.name for draw in worker.draws if draw.streams)
    return names - set(SEEDED_BY_TORCH)


def line_to_change(loader: Loader) -> str:
    """Returns where the loader is built. Hugging Face's Trainer builds it from its TrainingArguments."""
    if _is_built_by_trainer(loader):
        file = loader.settings.site.rpartition(":")[0]
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(Path(file).read_bytes())):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("TrainingArguments"):
                    return relative_place(f"{file}:{node.lineno}")
    return relative_place(loader.settings.site)


def _is_built_by_trainer(loader: Loader) -> bool:
    return loader.settings.builder == "transformers"
