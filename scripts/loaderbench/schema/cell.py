"""A cell: one point of a study's grid.

Each axis is declared here once. The study's schema and defaults, jobs' names and titles, the tables' columns and
what is ranked together all follow from it. A new axis also needs its field in `Description`, in rows.py.
"""

import json
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from loaderbench.schema.serial import Json

OUR_LOADER = "loaderkit"  # it is labelled as ours wherever its numbers are shown
ABOUT_OUR_LOADER = "loaderkit is this project's own loader. It is audited, timed and ranked like the others."
LONGEST_LIST = 20  # characters, in a title
NAME: Json = {"type": "string", "minLength": 1}
SHRINK: Json = {
    "type": "string",
    "pattern": r"^(none|tokens|(jpeg|raw|h264):[1-9][0-9]{0,4})$",
    "description": "`none`, `tokens`, or a format and the shorter side with no space, such as jpeg:256 or raw:256",
}


@dataclass(frozen=True)
class Axis:
    """What is declared about one field of `Cell`."""

    values: Json  # the JSON Schema of one value
    phrase: str = "{}"  # how titles word a value other than the default
    # Cells are ranked together if they share every `scenario` axis. Within a ranking, the `tuning` axes may differ.
    role: Literal["scenario", "tuning", "loader"] = "scenario"
    # The first stage that runs again when the value changes. `resolved` means that jobs depend on what the value
    # stands for, such as a dataset's content, and not on the value itself.
    reruns: Literal["audit", "measure", "resolved"] = "audit"


def axis(values: Json, default: Any = MISSING, **declared: Any) -> Any:
    """Declare a field of `Cell`. The further arguments are those of `Axis`."""
    return field(default=default, metadata={"axis": Axis(values, **declared)})


def _integer(least: int, most: int) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most}


@dataclass(frozen=True)
class Cell:
    """One value for each axis.

    A new axis goes last. Its default must describe the cells that were measured before the axis existed.
    """

    dataset: str = axis(NAME, reruns="resolved")
    loader: str = axis(NAME, role="loader")
    recipe: str = axis({"enum": ["default", "tuned", "nvjpeg"]}, "default", role="tuning")
    consumer: str = axis(NAME, "none", reruns="measure")
    batch_size: int = axis(_integer(1, 65536), 64, role="tuning", phrase="batch {}")
    workers: int = axis(_integer(0, 1024), 2, role="tuning", phrase="{} workers")
    ranks: int = axis(_integer(1, 4096), 1, phrase="{} ranks")
    filter: tuple[str, ...] = axis(
        {"type": ["array", "string", "integer", "null"], "items": {"type": ["string", "integer"]}},
        (),
        phrase="filter {}",
    )
    storage: str = axis(NAME, "local", phrase="from {}", reruns="resolved")
    cache: str = axis({"enum": ["warm", "cold"]}, "warm", phrase="{} cache", reruns="measure")
    transform: str = axis(NAME, "paper", phrase="{} transform", reruns="resolved")
    shrink: str = axis(SHRINK, "none", phrase="shrunk to {}", reruns="resolved")
    nodes: int = axis(_integer(1, 1024), 1, phrase="{} nodes", reruns="resolved")
    # Further machines that only load. Each runs `workers` workers for every rank, and the ranks' own node runs none.
    loading_nodes: int = axis(_integer(0, 1024), 0, phrase="{} loading nodes", reruns="resolved")

    @property
    def workload(self) -> tuple[str, str, str]:
        """Cells with the same workload have the same ceilings."""
        return self.dataset, self.transform, self.shrink

    @property
    def tuned(self) -> bool:
        """Whether its recipe is other than the default, so the nvjpeg recipe counts too."""
        return self.recipe != "default"

    @property
    def label(self) -> str:
        return label_of(self.loader, self.recipe)

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes

    @property
    def on_one_node(self) -> "Cell":
        """The cell in which one node does alone what each of this cell's nodes does."""
        return replace(self, ranks=self.ranks_per_node, nodes=1)

    @property
    def cpus(self) -> int:
        """How many processes it keeps busy on each node that has ranks: every rank, and its workers.

        If the workers are on loading nodes, each rank is allowed one process that receives its batches.
        """
        helpers = 1 if self.loading_nodes else max(self.workers, 1)
        return self.ranks_per_node * (helpers + 1)

    @property
    def workers_per_loading_node(self) -> int:
        return self.ranks * self.workers

    @property
    def workers_per_rank(self) -> int:
        """How many workers load for one rank, on all nodes together."""
        return self.workers * max(self.loading_nodes, 1)

    def columns(self) -> dict[str, str | int]:
        return {name: as_column(getattr(self, name)) for name in AXES}

    def rerunning(self, stage: str) -> list[object]:
        """Return the values of the axes whose change reruns the cell from this stage on."""
        return [getattr(self, name) for name, declared in AXES.items() if declared.reruns == stage]

    def title(self, timed: bool) -> str:
        """Return the cell in words. Unless it is `timed`, the axes that matter only to timing are left out."""
        always = [
            f"{label_of(self.loader)} on {self.dataset}",
            format_workers(self.workers),
            f"batch {self.batch_size}",
        ]
        return ", ".join([*always, *self._unusual(timed, besides=("workers", "batch_size"))])

    def setting(self, timed: bool) -> str:
        """Return the part of a record's path that tells this cell from its loader's others.

        It starts with the loading nodes if there are any, by which rules/runs.smk knows those cells' records.
        """
        first = [self.recipe, self.transform, f"w{self.workers}", f"b{self.batch_size}"]
        if self.loading_nodes:
            first.insert(0, phrase("loading_nodes", self.loading_nodes))
        others = self._unusual(timed, besides=("loading_nodes", "recipe", "transform", "workers", "batch_size"))
        return " ".join([*first, *others])

    def audited(self) -> "Cell":
        """Return the cell whose audit holds for this one. Cells that differ only in how they are timed share it."""
        return replace(self, **{name: DEFAULTS[name] for name in AXES if AXES[name].reruns == "measure"})

    def _unusual(self, timed: bool, besides: tuple[str, ...]) -> list[str]:
        """Return a phrase for each axis that is not at its default."""
        cell = self if timed else self.audited()
        columns = cell.columns()
        phrases = [phrase(name, columns[name]) for name in DEFAULTS if name not in besides]
        return [text for text in phrases if text]


def label_of(loader: str, recipe: str = "default") -> str:
    """Return the name to show for a loader in one recipe, such as "ffcv (tuned)" or "loaderkit (ours, tuned)"."""
    remarks = []
    if loader == OUR_LOADER:
        remarks.append("ours")
    if recipe != "default":
        remarks.append(recipe)
    return f"{loader} ({', '.join(remarks)})" if remarks else loader


def as_column(value: Any) -> str | int:
    """Return an axis's value as the tables give it. A filter's classes are joined by a plus."""
    if not isinstance(value, tuple):
        return value
    return "+".join(_quoted_if_ambiguous(name) for name in value)


def _quoted_if_ambiguous(name: str) -> str:
    """Quote a class's name that has a plus, or the class a+b would pass for the classes a and b."""
    if "+" in name or name.startswith('"'):
        return json.dumps(name, ensure_ascii=False)
    return name


def format_workers(workers: int) -> str:
    return "1 worker" if workers == 1 else f"{workers} workers"


def phrase(name: str, column: object) -> str:
    """Return an axis's value in words, such as "2 ranks". The default value needs none, and gives an empty text."""
    if name in DEFAULTS and column == as_column(DEFAULTS[name]):
        return ""
    if (name, column) == ("shrink", "tokens"):
        return "tokenised beforehand"
    if (name, column) == ("loading_nodes", 1):
        return "1 loading node"
    is_long_list = isinstance(DEFAULTS.get(name), tuple) and len(str(column)) > LONGEST_LIST
    if is_long_list:
        column = str(column)[: LONGEST_LIST - 1] + "…"
    return AXES[name].phrase.format(column)


AXES: dict[str, Axis] = {entry.name: entry.metadata["axis"] for entry in fields(Cell)}
DEFAULTS: dict[str, Any] = {entry.name: entry.default for entry in fields(Cell) if entry.default is not MISSING}
WORKLOAD = ("dataset", "transform", "shrink")
# Columns keep their places, so those of later axes come last in a table.
FIRST_AXES = list(AXES)[:10]
LATER_AXES = list(AXES)[10:]
