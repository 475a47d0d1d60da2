"""A setting as the change that the user would make, and where."""

import ast
from contextlib import suppress
from pathlib import Path

from loaderbench.profile.checks import randomness
from loaderbench.profile.checks.base import shown
from loaderbench.profile.emulation import Setting
from loaderbench.profile.recording import Loader

KEYWORDS = {"workers": "num_workers", "persistent": "persistent_workers", "prefetch": "prefetch_factor"}
KEYWORDS |= {"pinned": "pin_memory"}
ONE_THREAD = "one thread in each worker"


def describe(loader: Loader, before: Setting, after: Setting) -> str:
    prefix = "dataloader_" * _is_trainers(loader)
    names = [name for name in KEYWORDS if getattr(before, name) != getattr(after, name)]
    parts = [
        f"{prefix}{KEYWORDS[name]}={getattr(after, name) if after.workers or name != 'prefetch' else None}"
        for name in names
    ]
    if after.workers and not before.workers and loader.settings.start_method != "fork":
        parts.append(f'{prefix}multiprocessing_context="fork"')
    return ", ".join(parts + [ONE_THREAD] * (after.one_thread and not before.one_thread))


def cautions(loader: Loader, before: Setting, after: Setting) -> list[str]:
    """What else the change takes."""
    notes = []
    if after.one_thread:
        how = "`threadpoolctl.threadpool_limits(1)`, and `cv2.setNumThreads(1)` if you use OpenCV"
        notes.append(f"For {ONE_THREAD}, end `worker_init_fn` with `torch.set_num_threads(1)`, {how}.")
    if after.persistent and not before.persistent:
        if len({epoch.start.instance for epoch in loader.epochs}) > 1:
            notes.append("The loader is built again and again. Workers persist only if you build it once.")
        notes.append("Persistent workers don't see changes that the loop makes to the Dataset.")
    if before.workers < 2 <= after.workers:
        drawn = {drew.name for epoch in loader.epochs for share in epoch.shares for drew in share.drew if drew.streams}
        if own := sorted(drawn - set(randomness.SEEDED_BY_TORCH)):
            notes.append(f"Each worker would get a copy of `{own[0]}`. Seed it anew there, from {randomness.OWN_SEED}.")
    return notes


def line(loader: Loader) -> str:
    """Hugging Face's Trainer builds the loader from its arguments."""
    file = loader.settings.site.rpartition(":")[0]
    if _is_trainers(loader):
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(Path(file).read_bytes())):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("TrainingArguments"):
                    return shown(f"{file}:{node.lineno}")
    return shown(loader.settings.site)


def _is_trainers(loader: Loader) -> bool:
    return loader.settings.builder == "transformers"
