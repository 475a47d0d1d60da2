"""Reading a study file, and saying in one line what is wrong with it."""

import math
import re
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from ruamel.yaml import YAML, YAMLError

from loaderbench.errors import UserError, unknown
from loaderbench.planning.layout import SCHEMA, STUDIES
from loaderbench.records import Json

GRID_DEFAULTS: Json = {
    "recipe": ["default"],
    "consumer": ["none"],
    "batch_size": [64],
    "workers": [2],
    "ranks": [1],
    "filter": [None],
    "storage": ["local"],
    "cache": ["warm"],
}
AXES = ("dataset", "loader", *GRID_DEFAULTS)
SECTIONS = ("datasets", "storages", "loaders", "experiments")
DEFAULTS: Json = {
    "repeats": 3,
    "seconds": 10,
    "warm_up_seconds": 1,
    "timeout_seconds": 600,
    "memory_limit_mb": None,
    "fasterrcnn_size": 800,
    "seed": 0,
    "device": "auto",
    "data_dir": None,
    "ceilings": True,
    "race": None,
    "only": {},
    **{section: {} for section in SECTIONS},
}
OWN_MODEL = re.compile(r"(?P<file>.+\.py): ?(?P<function>\w+)")
LARGEST_FILE_BYTES = 1_000_000


def find_study(name: str, relative_to: Path) -> Path:
    """A shipped study by name, or a file by its path."""
    shipped = {path.stem: path for path in STUDIES.glob("*.yaml")}
    if name in shipped:
        return shipped[name]
    path = relative_to / Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    if "/" in name or path.suffix:
        raise UserError(missing_path("study file", path))
    raise UserError(unknown("study", name, shipped))


def missing_path(what: str, path: Path) -> str:
    """Name a path that isn't there, and the nearest one that is."""
    first_missing = next((part for part in (*reversed(path.parents), path) if not part.exists()), None)
    if first_missing is None:
        return f"{path} is not a {what}"
    try:
        siblings = [sibling.name for sibling in first_missing.parent.iterdir()]
    except OSError:
        siblings = []
    hint = "; " + unknown("name", first_missing.name, siblings).rpartition("; ")[2] if siblings else ""
    return f"no such {what}: {path}{hint}"


def load_study(path: Path, extended_by: tuple[Path, ...] = ()) -> Json:
    """The study with its defaults filled in and its paths made absolute."""
    study = read_yaml(path)
    if not isinstance(study, dict):
        raise UserError(f"{path}: a study is a mapping with `datasets` and `experiments`")
    _make_lists(study)
    check(study, "study", str(path))
    _anchor_paths(study, path.parent)
    base = DEFAULTS
    if "extends" in study:
        parent = find_study(study.pop("extends"), path.parent)
        if parent.resolve() in (chain := (*extended_by, path.resolve())):
            raise UserError(f"{path}: `extends` goes round in a circle")
        base = load_study(parent, chain)
    return base | study | {section: base[section] | study.get(section, {}) for section in SECTIONS}


def check(document: Json, definition: str, source: str) -> None:
    validator = Draft202012Validator({**_schema(), "$ref": f"#/$defs/{definition}"})
    # A misspelt key is the likelier cause of a missing one, so it is told first.
    errors = sorted(validator.iter_errors(document), key=lambda error: error.validator == "required")
    if errors:
        where = ".".join(part for part in errors[0].absolute_path if isinstance(part, str))
        raise UserError(f"{source}: {where + ': ' if where else ''}{_explain(errors[0])}")


@cache
def _schema() -> Json:
    return YAML(typ="safe").load(SCHEMA)


def _explain(error: ValidationError) -> str:
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        extra = next(key for key in instance if key not in schema["properties"])
        return unknown("key", extra, schema["properties"])
    if error.validator == "enum":
        return unknown("key" if "propertyNames" in error.absolute_schema_path else "value", instance, schema["enum"])
    if error.validator == "pattern":
        return f"{instance!r} is not {schema['description']}"
    if error.validator == "type" and error.path and error.path[-1] == "version":
        return f"put the version in quotes, or YAML reads it as the number {instance}"
    if error.validator == "type" and instance is None:
        return "has no value"
    if error.validator == "type" and isinstance(instance, str) and "," in instance:
        return f"{error.message}; write a list in brackets, as [{instance}]"
    return error.message[:300]


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise UserError(f"{path}: a study file may be at most 1 MB")
        return _plain(YAML(typ="safe").load(path.read_bytes()), path, [LARGEST_FILE_BYTES])
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", error)).split()).partition(" with value")[0]
        hint = "; indent with spaces, not tabs" if "\\t" in problem else "" if mark else "; save it as UTF-8"
        raise UserError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}{hint}") from None


def write_yaml(path: Path, study: Json) -> Path:
    """For the studies that commands make."""
    path.parent.mkdir(parents=True, exist_ok=True)
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(study, path)
    return path


def _plain(value: Any, path: Path, allowance: list[int]) -> Any:
    """As JSON would have it: text keys, 2.0 as 2, dates as they were typed, and no shared parts."""
    allowance[0] -= 1
    if allowance[0] < 0:
        raise UserError(f"{path}: its aliases expand to more than a million values")
    if isinstance(value, dict):
        return {str(key): _plain(item, path, allowance) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, path, allowance) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if value is None or isinstance(value, int) else str(value)


def _make_lists(study: Json) -> None:
    experiments = study.get("experiments")
    grids = (study.get("only"), *(experiments.values() if isinstance(experiments, dict) else ()))
    for grid in (grid for grid in grids if isinstance(grid, dict)):  # the schema refuses the rest
        for axis in {*AXES, "experiment"} & grid.keys():
            values = grid[axis] if isinstance(grid[axis], list) else [grid[axis]]
            by_name = axis in ("dataset", "loader", "storage", "experiment")  # whose names may be numbers
            grid[axis] = [str(value) if by_name and isinstance(value, int) else value for value in values]


def _anchor_paths(study: Json, folder: Path) -> None:
    def anchor(owner: Json, key: str) -> None:
        if key in owner and "://" not in owner[key]:
            owner[key] = str((folder / Path(owner[key]).expanduser()).resolve())

    anchor(study, "data_dir")
    for dataset in study.get("datasets", {}).values():
        for key in ("path", "url", "annotations_url"):
            anchor(dataset, key)
    for grid in (study.get("only", {}), *study.get("experiments", {}).values()):
        for place, name in enumerate(grid.get("consumer", [])):
            if own := OWN_MODEL.fullmatch(name):
                grid["consumer"][place] = f"{(folder / Path(own['file']).expanduser()).resolve()}:{own['function']}"
    for loader in study.get("loaders", {}).values():
        anchor(loader, "env")
        if loader["adapter"].endswith(".py"):
            anchor(loader, "adapter")
