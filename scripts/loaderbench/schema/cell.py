"""A cell: one point of a study's grid.

Each axis is declared here once. The study's schema and defaults, jobs' names and titles, the tables' columns and
what is ranked together all follow from it.
"""

import json
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from loaderbench.schema.serial import Json

NAME: Json = {"type": "string", "minLength": 1}
SHRINK: Json = {
    "type": "string",
    "pattern": r"^(none|tokens|(jpeg|raw|h264):[1-9][0-9]{0,4})$",
    "description": "`none`, `tokens`, or a format and the shorter side with no space, such as jpeg:256 or raw:256",
}


@dataclass(frozen=True)
class Axis:
    values: Json  # the JSON Schema of one value
    phrase: str = "{}"  # how titles say a value other than the default
    # Cells are ranked together if they share every `scenario` axis. Each loader may be at its best `tuning`.
    role: Literal["scenario", "tuning", "loader"] = "scenario"
    # A change of value reruns from this stage on. `resolved`: what the name stands for counts, and not the name.
    reruns: Literal["audit", "measure", "resolved"] = "audit"


def axis(values: Json, default: Any = MISSING, **declared: Any) -> Any:
    return field(default=default, metadata={"axis": Axis(values, **declared)})


def _whole(least: int, most: int) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most}


@dataclass(frozen=True)
class Cell:
    """A new axis goes last, with the default that means what cells meant without it."""

    dataset: str = axis(NAME, reruns="resolved")
    loader: str = axis(NAME, role="loader")
    recipe: str = axis({"enum": ["default", "tuned", "nvjpeg"]}, "default", role="tuning")
    consumer: str = axis(NAME, "none", reruns="measure")
    batch_size: int = axis(_whole(1, 65536), 64, role="tuning", phrase="batch {}")
    workers: int = axis(_whole(0, 1024), 2, role="tuning", phrase="{} workers")
    ranks: int = axis(_whole(1, 4096), 1, phrase="{} ranks")
    filter: tuple[str, ...] = axis(
        {"type": ["array", "string", "integer", "null"], "items": {"type": ["string", "integer"]}},
        (),
        phrase="filter {}",
    )
    storage: str = axis(NAME, "local", phrase="from {}", reruns="resolved")
    cache: str = axis({"enum": ["warm", "cold"]}, "warm", phrase="{} cache", reruns="measure")
    transform: str = axis(NAME, "paper", phrase="{} transform", reruns="resolved")
    shrink: str = axis(SHRINK, "none", phrase="shrunk to {}", reruns="resolved")
    nodes: int = axis(_whole(1, 1024), 1, phrase="{} nodes", reruns="resolved")

    @property
    def workload(self) -> tuple[str, str, str]:
        """Cells with the same one have the same ceilings."""
        return self.dataset, self.transform, self.shrink

    @property
    def tuned(self) -> bool:
        """The nvjpeg recipe is a tuned one too."""
        return self.recipe != "default"

    @property
    def label(self) -> str:
        return self.loader + (f" ({self.recipe})" if self.tuned else "")

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes

    @property
    def on_one_node(self) -> "Cell":
        """What each of its nodes does, done alone."""
        return replace(self, ranks=self.ranks_per_node, nodes=1)

    @property
    def cpus(self) -> int:
        """On each node."""
        return self.ranks_per_node * (max(self.workers, 1) + 1)

    def columns(self) -> dict[str, str | int]:
        return {name: as_column(getattr(self, name)) for name in AXES}

    def rerunning(self, stage: str) -> list[object]:
        return [getattr(self, name) for name, declared in AXES.items() if declared.reruns == stage]

    def title(self, timed: bool) -> str:
        always = [f"{self.loader} on {self.dataset}", format_workers(self.workers), f"batch {self.batch_size}"]
        return ", ".join([*always, *self._unusual(timed, besides=("workers", "batch_size"))])

    def setting(self, timed: bool) -> str:
        """As paths say it."""
        always = [self.recipe, self.transform, f"w{self.workers}", f"b{self.batch_size}"]
        return " ".join([*always, *self._unusual(timed, besides=("recipe", "transform", "workers", "batch_size"))])

    def audited(self) -> "Cell":
        """Cells that differ only in how they are timed share an audit."""
        return replace(self, **{name: DEFAULTS[name] for name in AXES if AXES[name].reruns == "measure"})

    def _unusual(self, timed: bool, besides: tuple[str, ...]) -> list[str]:
        columns = (self if timed else self.audited()).columns()
        return [text for name in DEFAULTS if name not in besides and (text := phrase(name, columns[name]))]


def as_column(value: Any) -> str | int:
    """A name with a plus in it is quoted, or the class a+b would pass for the classes a and b."""
    if not isinstance(value, tuple):
        return value
    return "+".join(json.dumps(name, ensure_ascii=False) if "+" in name or name[:1] == '"' else name for name in value)


def format_workers(workers: int) -> str:
    return "1 worker" if workers == 1 else f"{workers} workers"


def phrase(name: str, column: object) -> str:
    """Empty for the axis's default."""
    if name in DEFAULTS and column == as_column(DEFAULTS[name]):
        return ""
    if (name, column) == ("shrink", "tokens"):
        return "tokenised beforehand"
    is_long_list = isinstance(DEFAULTS.get(name), tuple) and len(str(column)) > 20
    return AXES[name].phrase.format(f"{column:.19}…" if is_long_list else column)


AXES: dict[str, Axis] = {each.name: each.metadata["axis"] for each in fields(Cell)}
DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Cell) if each.default is not MISSING}
WORKLOAD = ("dataset", "transform", "shrink")
# Columns keep their places, so those of later axes come last in a table.
FIRST_AXES, LATER_AXES = list(AXES)[:10], list(AXES)[10:]
