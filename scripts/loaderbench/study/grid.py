"""From experiments to cells, checking every name on the way."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from loaderbench.errors import UserError, unknown
from loaderbench.schema.cell import AXES, DEFAULTS, Cell
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.parts import Bound, Consumer, Storage, TransformRef
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import Study
from loaderbench.study.consumers import resolve_consumer, with_step
from loaderbench.study.datasets import Located, medium_of_entry, resolve_source
from loaderbench.study.entries import Loader, resolve_loader, resolve_storage
from loaderbench.study.transforms import resolve_transform
from loaderkit.dataset.as_is import can_read
from loaderkit.dataset.shrinking import Shrink
from loaderkit.files.s3 import split_url
from loaderkit.media.traits import TRAITS

MOST_RUNS = 50_000
RUNS_FOR_AN_INTERVAL = 2  # of a cell that is timed apart
BOUNDS = ("seconds", "batches", "epochs")


@dataclass(frozen=True)
class Resolved:
    """A cell of one experiment, with what its names stand for."""

    experiment: str
    cell: Cell
    bound: Bound
    repeats: int
    target_accuracy: float | None
    dataset: Located
    loader: Loader
    consumer: Consumer
    storage: Storage | None
    transform: TransformRef
    once_in_turns: bool = False  # such a run has an interval of its own
    as_is: bool = False  # it reads the user's shards or bucket, with no store
    resume: bool = False  # that is audited too

    @property
    def format(self) -> str:
        return AS_IS if self.as_is else self.loader.format


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def expand(study: Study, staged: bool = False) -> list[Resolved]:
    for section in ("datasets", "experiments"):
        if not getattr(study, section):
            raise UserError(f"the study has no `{section}`")
    if "local" in study.storages:
        raise UserError("storages: the name 'local' is taken")
    grids = _narrowed_grids(study)
    runs = sum(math.prod(len(grid[axis]) for axis in AXES) * _repeats(grid) for grid in grids.values())
    if runs > MOST_RUNS:
        raise UserError(f"the study has {runs:,} runs, and the limit is {MOST_RUNS:,}; split it into several")

    @cache
    def dataset_of(name: str) -> Located:
        if name not in study.datasets:
            raise UserError(unknown("dataset", name, study.datasets))
        with located(f"dataset {name}"):
            return resolve_source(study.datasets[name])

    cells: list[Resolved] = []
    for (name, _), grid in grids.items():
        with located(f"experiments.{name}"):
            cells += _cells(name, grid, {dataset: dataset_of(dataset) for dataset in grid["dataset"]}, study)
    _refuse_namesakes("models", ((each.consumer.name, each.consumer.file) for each in cells))
    _refuse_namesakes("transforms", ((each.transform.name, each.transform.file) for each in cells))
    return [_as_is_if_it_can(each, staged) for each in cells]


def _as_is_if_it_can(each: Resolved, staged: bool) -> Resolved:
    """Only where the cell's storage is the kind of place that the user's files lie in."""
    cell, source, storage = each.cell, each.dataset.source, each.storage
    if cell.shrink != "none" or not can_read(each.loader.about.reads, source, each.dataset.packed):
        return each
    if not source.remote:
        return replace(each, as_is=not (storage or staged))
    bucket = split_url(source.path)[0]
    if storage.bucket == bucket if storage else cell.storage == AS_IS:
        return replace(each, as_is=True, storage=Storage(bucket))
    return each


def _repeats(grid: Json) -> int:
    return RUNS_FOR_AN_INTERVAL if grid["repeats"] == "fewest" else int(grid["repeats"])


def _refuse_namesakes(what: str, names_and_files: Iterable[tuple[str, str | None]]) -> None:
    files: dict[str, str | None] = {}
    for name, file in names_and_files:
        if files.setdefault(name, file) != file:
            raise UserError(f"two of its own {what} are both called {name}; rename one")


def _narrowed_grids(study: Study) -> dict[tuple[str, str], Json]:
    """By experiment and medium, as some defaults go by the medium."""
    defaults = {axis: [value] for axis, value in DEFAULTS.items()} | {"repeats": study.repeats}
    grids: dict[tuple[str, str], Json] = {}
    for name, grid in study.experiments.items():
        for dataset in grid["dataset"]:
            traits = TRAITS[medium := medium_of_entry(study.datasets.get(dataset, {}))]
            usual = {"transform": [traits.transform], "batch_size": [traits.batch_size]}
            own = grids.setdefault((name, medium), defaults | usual | grid | {"experiment": [name], "dataset": []})
            own["dataset"].append(dataset)
    for axis, kept in study.only.items():
        present = [value for grid in grids.values() for value in grid[axis]]
        for value in kept:
            if value not in present:
                raise UserError(f"only: {unknown(axis, value, present)}")
        for grid in grids.values():
            grid[axis] = [value for value in grid[axis] if value in kept]
    grids = {name: grid for name, grid in grids.items() if all(grid[axis] for axis in (*AXES, "experiment"))}
    if not grids:
        raise UserError("only: no cell is left")
    return grids


def _cells(experiment: str, grid: Json, datasets: dict[str, Located], study: Study) -> list[Resolved]:
    bounds = {key: grid[key] for key in BOUNDS if key in grid} or {"seconds": study.seconds}
    if len(bounds) > 1:
        raise UserError(f"a run has one bound, not {' and '.join(f'`{key}`' for key in bounds)}")
    tasks, target = {dataset.source.task for dataset in datasets.values()}, grid.get("target_accuracy")
    [medium] = {dataset.source.medium for dataset in datasets.values()}
    for shrink in set(grid["shrink"]) - {"none"}:
        with located("shrink"):
            Shrink.named(shrink, medium)
    loaders = {name: resolve_loader(name, study.loaders).for_medium(medium) for name in grid["loader"]}
    resume = grid.get("resume", False)
    loaders = {name: each.set_up(resume, exported=bool(study.race)) for name, each in loaders.items()}
    consumers = {
        (name, task): with_step(
            resolve_consumer(name, study, task, medium), study.paper_step, grid.get("compile", study.compile)
        )
        for name in grid["consumer"]
        for task in tasks
    }
    transforms = {(name, task): resolve_transform(name, task, medium) for name in grid["transform"] for task in tasks}
    storages = {name: resolve_storage(name, study.storages) for name in grid["storage"]}

    cells = {}  # a value typed twice is still one cell
    for values in itertools.product(*(grid[axis] for axis in AXES)):
        typed = dict(zip(AXES, values, strict=True))
        dataset = datasets[typed["dataset"]]
        task = dataset.source.task
        consumer, transform = consumers[typed["consumer"], task], transforms[typed["transform"], task]
        if consumer.task not in (None, task):
            raise UserError(f"{consumer.name} is for {consumer.task}, but {typed['dataset']!r} is for {task}")
        with located(f"dataset {typed['dataset']}"):
            classes = _class_names(typed["filter"], dataset)
        cell = from_json(Cell, typed | {"consumer": consumer.name, "transform": transform.name, "filter": classes})
        parts = (dataset, loaders[cell.loader], consumer, storages[cell.storage], transform)
        resolved = Resolved(
            experiment,
            cell,
            Bound(**bounds),
            _repeats(grid),
            target,
            *parts,
            grid["repeats"] == "fewest",
            resume=resume,
        )
        if target:
            _check_accuracy(resolved)
        cells[cell, consumer.file, transform.file] = resolved
    return list(cells.values())


def _check_accuracy(each: Resolved) -> None:
    needs = {
        "`epochs`, the most to train for": each.bound.epochs,
        f"a real classifier, not {each.consumer.name}": each.consumer.module == "classifier",
        f"a `holdout` on the dataset {each.cell.dataset!r} to validate on": each.dataset.source.holdout,
        "every class, so no `filter`": not each.cell.filter,
    }
    for need in (need for need, met in needs.items() if not met):
        raise UserError(f"`target_accuracy` needs {need}")


def _class_names(value: object, dataset: Located) -> tuple[str, ...]:
    """The dataset's own spelling of each class in a filter."""
    if value in (None, ()) or (value == "none" and "none" not in dataset.classes):
        return ()
    # macOS keeps accents in file names decomposed, and keyboards type them composed.
    classes = {unicodedata.normalize("NFC", name): name for name in dataset.classes}
    names = set()
    for name in value if isinstance(value, list) else [value]:
        if (typed := unicodedata.normalize("NFC", str(name))) not in classes:
            raise UserError(unknown("class", typed, classes))
        names.add(classes[typed])
    return tuple(sorted(names))
