"""From experiments to cells, checking every name on the way."""

import itertools
import math
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from loaderbench.errors import UserError, unknown
from loaderbench.planning.consumers import resolve_consumer
from loaderbench.planning.entries import Loader, resolve_loader, resolve_storage
from loaderbench.planning.sources import Source, resolve_source
from loaderbench.planning.study import AXES, GRID_DEFAULTS
from loaderbench.records import Json

MOST_RUNS = 50_000
BOUNDS = ("seconds", "batches", "epochs")


@dataclass(frozen=True)
class Cell:
    experiment: str
    point: Json  # a value for each axis
    bound: Json
    repeats: int
    source: Source
    loader: Loader
    consumer: Json
    storage: Json | None
    target_accuracy: float | None


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def expand(study: Json) -> list[Cell]:
    for section in ("datasets", "experiments"):
        if not study[section]:
            raise UserError(f"the study has no `{section}`")
    if "local" in study["storages"]:
        raise UserError("storages: the name 'local' is taken")
    grids = _narrowed_grids(study)
    runs = sum(math.prod(len(grid[axis]) for axis in AXES) * grid["repeats"] for grid in grids.values())
    if runs > MOST_RUNS:
        raise UserError(f"the study has {runs:,} runs, and the limit is {MOST_RUNS:,}; split it into several")

    @cache
    def source_of(name: str) -> Source:
        if name not in study["datasets"]:
            raise UserError(unknown("dataset", name, study["datasets"]))
        with located(f"dataset {name}"):
            return resolve_source(study["datasets"][name])

    cells: list[Cell] = []
    for name, grid in grids.items():
        with located(f"experiments.{name}"):
            sources = {dataset: source_of(dataset) for dataset in grid["dataset"]}
            cells += _cells(name, grid, sources, study)
    return cells


def _narrowed_grids(study: Json) -> dict[str, Json]:
    grids = {
        name: {**GRID_DEFAULTS, "repeats": study["repeats"], **experiment, "experiment": [name]}
        for name, experiment in study["experiments"].items()
    }
    for axis, kept in study["only"].items():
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


def _cells(experiment: str, grid: Json, sources: dict[str, Source], study: Json) -> list[Cell]:
    bound = {key: grid[key] for key in BOUNDS if key in grid} or {"seconds": study["seconds"]}
    if len(bound) > 1:
        raise UserError(f"a run has one bound, not {' and '.join(f'`{key}`' for key in bound)}")
    loaders = {name: resolve_loader(name, study) for name in grid["loader"]}
    tasks, target = {source.settings["task"] for source in sources.values()}, grid.get("target_accuracy")
    consumers = {(name, task): resolve_consumer(name, study, task) for name in grid["consumer"] for task in tasks}
    own = [each for each in consumers.values() if "file" in each]
    if len({each["name"] for each in own}) < len({(each["file"], each["function"]) for each in own}):
        raise UserError("two of its own models have the same file name and function; rename one")
    storages = {name: resolve_storage(name, study) for name in grid["storage"]}

    cells = {}  # by point, as a value typed twice is still one cell
    for values in itertools.product(*(grid[axis] for axis in AXES)):
        point = dict(zip(AXES, values, strict=True))
        source = sources[point["dataset"]]
        consumer = consumers[point["consumer"], task := source.settings["task"]]
        if target:
            _check_accuracy(point, source, consumer, bound)
        if consumer.get("task", task) != task:
            raise UserError(f"{consumer['name']} is for {consumer['task']}, but {point['dataset']!r} is for {task}")
        with located(f"dataset {point['dataset']}"):
            point |= {"consumer": consumer["name"], "filter": _class_names(point["filter"], source)}
        loader, storage = loaders[point["loader"]], storages[point["storage"]]
        cells[repr(point)] = Cell(experiment, point, bound, grid["repeats"], source, loader, consumer, storage, target)
    return list(cells.values())


def _check_accuracy(point: Json, source: Source, consumer: Json, bound: Json) -> None:
    needs = {
        "`epochs`, the most to train for": "epochs" in bound,
        f"a real classifier, not {consumer['name']}": consumer["module"] == "classifier",
        f"a `holdout` on the dataset {point['dataset']!r} to validate on": source.settings.get("holdout"),
        "every class, so no `filter`": not point["filter"],
    }
    for need in (need for need, met in needs.items() if not met):
        raise UserError(f"`target_accuracy` needs {need}")


def _class_names(value: object, source: Source) -> list[str]:
    """The dataset's own spelling of each class in a filter."""
    if value is None or (value == "none" and "none" not in source.classes):
        return []
    # macOS keeps accents in file names decomposed, and keyboards type them composed.
    classes = {unicodedata.normalize("NFC", name): name for name in source.classes}
    names = set()
    for name in value if isinstance(value, list) else [value]:
        # YAML reads 007 as 7, which must not silently pick another class.
        if isinstance(name, int) and any(c.isdecimal() and int(c) == name and c != str(name) for c in classes):
            raise UserError(f"class {name} is a number here, but text in the dataset; put it in quotes")
        if (typed := unicodedata.normalize("NFC", str(name))) not in classes:
            raise UserError(unknown("class", typed, classes))
        names.add(classes[typed])
    return sorted(names)
