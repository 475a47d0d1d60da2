"""What a user asks `advise`, and which loaders that puts into the race."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.serial import Json
from loaderbench.schema.study import LoaderEntry
from loaderbench.study.entries import Loader, all_loaders, require_adapter, resolve_loader, shipped_loaders
from loaderbench.study.paths import expanded

BASELINE = "pytorch"


@dataclass(frozen=True, kw_only=True)
class Question:
    """The options of `advise`, which docs/advise.md explains. None means the default for the data."""

    path: str
    reading: Json = field(default_factory=dict)  # how the path is read, in the keys of a study's dataset
    model: str | None = None
    step_ms: float | None = None
    batch_size: int | None = None
    size: int = 224
    transform: str | None = None
    packages: list[str] = field(default_factory=list)
    loaders: list[str] | None = None
    shrink: list[str] | None = None
    storage: str = AS_IS
    ranks: int = 1
    cache: str | None = None
    max_memory_mb: int | None = None
    resumable: bool = False
    epochs: int | None = None
    budget_s: float = 600
    samples: int | None = None
    json_path: Path | None = None
    command: str = "loaderbench advise"  # as it was typed


def named_loaders(typed: list[str] | None) -> dict[str, Loader]:
    """Returns the loaders of --loaders by name, in the order to try them: the baseline, then the user's own."""
    shipped = {name: resolve_loader(name, {}) for name in all_loaders()}
    if not typed:
        # The likeliest winners go first, so that a short budget is spent where it counts.
        typed = sorted(shipped, key=lambda name: (shipped[name].about.race_order, name))
        typed = [name for name in typed if not shipped[name].about.raced_if_named]
    users_loaders: dict[str, Loader] = {}
    chosen = {}
    for word in _words(typed):
        if word.endswith(".py"):
            loader = _users_loader(expanded(word).resolve(), taken=list(shipped))
            if users_loaders.setdefault(loader.name, loader).adapter != loader.adapter:
                raise UserError(f"--loaders: two files are both called {loader.adapter.name}; rename one")
        elif word.lower() in shipped:
            chosen[word.lower()] = shipped[word.lower()]
        else:
            raise UserError(f"--loaders: {unknown('loader', word, shipped)}")
    return {BASELINE: shipped[BASELINE]} | users_loaders | chosen


def _words(typed: list[str]) -> list[str]:
    """Splits the arguments at spaces and commas. An argument that names an existing file is kept whole."""
    words: list[str] = []
    for argument in typed:
        words += [argument] if Path(argument).is_file() else re.findall(r"[^\s,]+", argument)
    return words


def _users_loader(adapter: Path, taken: list[str]) -> Loader:
    name = adapter.name if adapter.stem in taken else adapter.stem
    loader = resolve_loader(name, {name: LoaderEntry(str(adapter))})
    require_adapter(loader)
    return loader


def eligible_loaders(loaders: dict[str, Loader], question: Question, medium: str) -> dict[str, Loader]:
    """Returns the loaders to race on this medium.

    A loader that the user named is kept even if it can't read the medium, so that the advice says why it can't.
    """
    if not question.loaders:
        loaders = {name: loader for name, loader in loaders.items() if not loader.about.refusal_of(medium)}
    if not question.resumable:
        return loaders
    # The user's own loaders are all kept, as only the audit shows whether they can resume.
    may_resume = [name for name, loader in loaders.items() if is_users(loader) or _resumes(loader, medium)]
    if not may_resume:
        others = [name for name in shipped_loaders(medium) if _resumes(resolve_loader(name, {}), medium)]
        raise UserError(f"--resumable: none of these loaders has a way of resuming; {', '.join(others)} do")
    lacking = [name for name in loaders if name not in (*may_resume, BASELINE)]
    if lacking and question.loaders:
        print(f"Left out, with no way of resuming: {', '.join(lacking)}.", file=sys.stderr)
    return {name: loaders[name] for name in (BASELINE, *may_resume)}


def is_users(loader: Loader) -> bool:
    return loader.name not in all_loaders()


def _resumes(loader: Loader, medium: str) -> bool:
    return bool(loader.for_medium(medium).about.resume)
