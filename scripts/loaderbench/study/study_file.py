"""Reading a study file."""

from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.locations import STUDIES
from loaderbench.schema.cell import AXES
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import Study
from loaderbench.study.datasets import names_a_file
from loaderbench.study.own_code import anchored
from loaderbench.study.packages import package_name
from loaderbench.study.paths import expanded, missing_path
from loaderbench.study.validation import check
from loaderbench.study.yaml_files import read_yaml

SECTIONS = ("datasets", "storages", "loaders", "experiments")


def find_study(name: str, relative_to: Path) -> Path:
    """A shipped study by name, or a file by its path."""
    shipped = {path.stem: path for path in STUDIES.glob("*.yaml")}
    if name in shipped:
        return shipped[name]
    path = relative_to / expanded(name)
    if path.is_file():
        return path.absolute()
    if "/" in name or path.suffix:
        raise UserError(missing_path("study file", path))
    raise UserError(unknown("study", name, shipped))


def load_study(path: Path) -> Study:
    """The study with its defaults filled in and its paths made absolute."""
    study = from_json(Study, _extended(path, ()))
    try:
        for requirement in study.packages:
            package_name(requirement)
        if study.precision and not 0.005 <= precision_of(study) <= 0.5:
            raise UserError(f"precision: {study.precision} is not from 0.5% to 50%")
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return study


def precision_of(study: Study) -> float:
    """0 if it asks for none."""
    return float((study.precision or "0").strip("± %")) / 100


def _extended(path: Path, extended_by: tuple[Path, ...]) -> Json:
    study = read_yaml(path)
    if not isinstance(study, dict):
        raise UserError(f"{path}: a study is a mapping with `datasets` and `experiments`")
    _make_lists(study)
    check(study, "study", str(path))
    _anchor_paths(study, path.parent)
    base: Json = {}
    if "extends" in study:
        parent = find_study(study.pop("extends"), path.parent)
        if parent.resolve() in (chain := (*extended_by, path.resolve())):
            raise UserError(f"{path}: `extends` goes round in a circle")
        base = _extended(parent, chain)
    return base | study | {section: base.get(section, {}) | study.get(section, {}) for section in SECTIONS}


def _make_lists(study: Json) -> None:
    if isinstance(study.get("packages"), str):
        study["packages"] = [study["packages"]]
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
            path = folder / expanded(owner[key])
            # A table or a shard may be a link into some cache, and the others lie beside the link.
            owner[key] = str(path.absolute() if key == "path" and not path.is_dir() else path.resolve())

    anchor(study, "data_dir")
    for dataset in study.get("datasets", {}).values():
        for key in ("path", "url", "annotations_url"):
            anchor(dataset, key)
        if "tokenizer" in dataset and names_a_file(dataset["tokenizer"], folder):
            dataset["tokenizer"] = str((folder / expanded(dataset["tokenizer"])).absolute())
    for grid in (study.get("only", {}), *study.get("experiments", {}).values()):
        for axis in {"consumer", "transform"} & grid.keys():
            grid[axis] = [anchored(name, folder) for name in grid[axis]]
    for loader in study.get("loaders", {}).values():
        anchor(loader, "env")
        if loader["adapter"].endswith(".py"):
            anchor(loader, "adapter")
