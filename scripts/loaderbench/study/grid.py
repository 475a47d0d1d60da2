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
RUNS_FOR_AN_INTERVAL = 2  # the fewest runs that give an interval to a cell that is timed separately
BOUNDS = ("seconds", "batches", "epochs")


@dataclass(frozen=True)
class Resolved:
    """A cell of one experiment, with its names resolved to the dataset, loader, consumer, storage and transform."""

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
    once_if_interleaved: bool = False  # set by `repeats: fewest`: one interleaved run already gives an interval
    as_is: bool = False  # it reads the user's shards or bucket, with no store
    resume: bool = False  # its resuming is audited too

    @property
    def format(self) -> str:
        return AS_IS if self.as_is else self.loader.format

    @property
    def medium(self) -> str:
        return self.dataset.source.medium

    @property
    def data_name(self) -> str:
        """The dataset's name, and how it is shrunk if it is."""
        if self.cell.shrink == "none":
            return self.cell.dataset
        return f"{self.cell.dataset} ({self.cell.shrink})"


@contextmanager
def located(where: str) -> Iterator[None]:
    """Puts `where` in front of the message of a UserError that the block raises."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def expand(study: Study, staged: bool = False, as_exported: bool = False) -> list[Resolved]:
    """Returns the cells of all experiments.

    `staged` says that stores are copied to a node's scratch, and `as_exported` that loaders get an export's options.
    """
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
            datasets = {dataset: dataset_of(dataset) for dataset in grid["dataset"]}
            cells += _cells(name, grid, datasets, study, as_exported)
    _refuse_namesakes("models", [resolved.consumer for resolved in cells])
    _refuse_namesakes("transforms", [resolved.transform for resolved in cells])
    return [_as_is_if_it_can(resolved, staged) for resolved in cells]


def _as_is_if_it_can(resolved: Resolved, staged: bool) -> Resolved:
    """Returns the cell with `as_is` set if it can read the user's own files, without a converted store.

    Its loader must support their layout, and its storage must be where they are: the local disk, or the same bucket.
    """
    cell = resolved.cell
    source = resolved.dataset.source
    if cell.shrink != "none" or not can_read(resolved.loader.about.reads, source, resolved.dataset.packed):
        return resolved
    if not source.remote:
        return replace(resolved, as_is=not (resolved.storage or staged))
    bucket = split_url(source.path)[0]
    reads_that_bucket = resolved.storage.bucket == bucket if resolved.storage else cell.storage == AS_IS
    if reads_that_bucket:
        return replace(resolved, as_is=True, storage=Storage(bucket))
    return resolved


def _repeats(grid: Json) -> int:
    return RUNS_FOR_AN_INTERVAL if grid["repeats"] == "fewest" else int(grid["repeats"])


def _refuse_namesakes(plural: str, parts: Iterable[Consumer | TransformRef]) -> None:
    """Raises if models or transforms from two files have the same name, as the tables could not tell them apart."""
    files: dict[str, str | None] = {}
    for part in parts:
        if files.setdefault(part.name, part.file) != part.file:
            raise UserError(f"two of its own {plural} are both called {part.name}; rename one")


def _full_grids(study: Study) -> dict[tuple[str, str], Json]:
    """Returns the grids with a value on every axis, by experiment and medium, as some defaults depend on the medium."""
    defaults = {axis: [value] for axis, value in DEFAULTS.items()} | {"repeats": study.repeats}
    grids: dict[tuple[str, str], Json] = {}
    for name, typed in study.experiments.items():
        for dataset in typed["dataset"]:
            medium = medium_of_entry(study.datasets.get(dataset, {}))
            if (name, medium) not in grids:
                of_medium = {"transform": [TRAITS[medium].transform], "batch_size": [TRAITS[medium].batch_size]}
                grids[name, medium] = defaults | of_medium | typed | {"experiment": [name], "dataset": []}
            grids[name, medium]["dataset"].append(dataset)
    return grids


def _narrowed_grids(study: Study) -> dict[tuple[str, str], Json]:
    """Returns the grids with only the values that the study's `only` leaves."""
    grids = _full_grids(study)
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


def _bound_of(grid: Json, study: Study) -> Bound:
    given = {key: grid[key] for key in BOUNDS if key in grid}
    if len(given) > 1:
        raise UserError(f"a run has one bound, not {' and '.join(f'`{key}`' for key in given)}")
    return Bound(**given) if given else Bound(seconds=study.seconds)


def _cells(
    experiment: str, grid: Json, datasets: dict[str, Located], study: Study, as_exported: bool
) -> list[Resolved]:
    """Returns the cells of one grid, whose datasets are all of one medium."""
    bound = _bound_of(grid, study)
    tasks = {dataset.source.task for dataset in datasets.values()}
    [medium] = {dataset.source.medium for dataset in datasets.values()}
    resume = grid.get("resume", False)
    for shrink in set(grid["shrink"]) - {"none"}:
        with located("shrink"):
            Shrink.named(shrink, medium)

    loaders = {}
    for name in grid["loader"]:
        loaders[name] = resolve_loader(name, study.loaders).for_medium(medium).set_up(resume, exported=as_exported)
    consumers = {}
    for name, task in itertools.product(grid["consumer"], tasks):
        consumer = resolve_consumer(name, study, task, medium)
        consumers[name, task] = with_step(consumer, study.paper_step, grid.get("compile", study.compile))
    transforms = {}
    for name, task in itertools.product(grid["transform"], tasks):
        transforms[name, task] = resolve_transform(name, task, medium)
    storages = {name: resolve_storage(name, study.storages) for name in grid["storage"]}

    cells = {}  # a value typed twice is still one cell
    for values in itertools.product(*(grid[axis] for axis in AXES)):
        typed = dict(zip(AXES, values, strict=True))
        dataset = datasets[typed["dataset"]]
        task = dataset.source.task
        consumer = consumers[typed["consumer"], task]
        transform = transforms[typed["transform"], task]
        if consumer.task not in (None, task):
            raise UserError(f"{consumer.name} is for {consumer.task}, but {typed['dataset']!r} is for {task}")
        with located(f"dataset {typed['dataset']}"):
            classes = _class_names(typed["filter"], dataset)
        cell = from_json(Cell, typed | {"consumer": consumer.name, "transform": transform.name, "filter": classes})
        resolved = Resolved(
            experiment=experiment,
            cell=cell,
            bound=bound,
            repeats=_repeats(grid),
            target_accuracy=grid.get("target_accuracy"),
            dataset=dataset,
            loader=loaders[cell.loader],
            consumer=consumer,
            storage=storages[cell.storage],
            transform=transform,
            once_if_interleaved=grid["repeats"] == "fewest",
            resume=resume,
        )
        if resolved.target_accuracy:
            _check_accuracy(resolved)
        cells[cell, consumer.file, transform.file] = resolved
    return list(cells.values())


def _check_accuracy(resolved: Resolved) -> None:
    """Raises unless the cell can be trained to a `target_accuracy`."""
    needs = {
        "`epochs`, the most to train for": resolved.bound.epochs,
        f"a real classifier, not {resolved.consumer.name}": resolved.consumer.module == "classifier",
        f"a `holdout` on the dataset {resolved.cell.dataset!r} to validate on": resolved.dataset.source.holdout,
        "every class, so no `filter`": not resolved.cell.filter,
    }
    for need, is_met in needs.items():
        if not is_met:
            raise UserError(f"`target_accuracy` needs {need}")


def _class_names(value: object, dataset: Located) -> tuple[str, ...]:
    """Returns the dataset's own spelling of each class in a filter."""
    if value in (None, ()) or (value == "none" and "none" not in dataset.classes):
        return ()
    # macOS keeps accents in file names decomposed, and keyboards type them composed.
    classes = {unicodedata.normalize("NFC", name): name for name in dataset.classes}
    names = set()
    for name in value if isinstance(value, list) else [value]:
        typed = unicodedata.normalize("NFC", str(name))
        if typed not in classes:
            raise UserError(unknown("class", typed, classes))
        names.add(classes[typed])
    return tuple(sorted(names))
