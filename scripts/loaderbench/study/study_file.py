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
from loaderbench.study.yaml_files import as_json, read_yaml

SECTIONS = ("datasets", "storages", "loaders", "experiments")
NAMED_AXES = ("dataset", "loader", "storage", "experiment")  # whose values are names, which may be numbers
FINEST_PRECISION = 0.005
COARSEST_PRECISION = 0.5


def find_study(name: str, relative_to: Path) -> Path:
    """Returns the file of a shipped study by its name, or of a user's by its path."""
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
    """Returns the study in this file, with its defaults filled in and its paths made absolute."""
    return _as_study(_read_with_parents(path, ()), str(path))


def study_from(content: Json, origin: str) -> Study:
    """Returns the study that a file in the current folder would be with this content. Errors name `origin`."""
    return _as_study(_checked(as_json(content), Path.cwd(), origin), origin)


def precision_of(study: Study) -> float | None:
    """Returns the precision that the study asks for as a fraction, or None if it asks for none."""
    return float(study.precision.strip("± %")) / 100 if study.precision else None


def _as_study(content: Json, origin: str) -> Study:
    study = from_json(Study, content)
    precision = precision_of(study)
    try:
        for requirement in study.packages:
            package_name(requirement)
        if precision is not None and not FINEST_PRECISION <= precision <= COARSEST_PRECISION:
            raise UserError(f"precision: {study.precision} is not from 0.5% to 50%")
    except UserError as error:
        raise UserError(f"{origin}: {error}") from None
    return study


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> Json:
    """Returns the file's content, merged over that of the study which it extends.

    `children` are the files that extend this one, directly or not. They are passed on to detect a cycle.
    """
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise UserError(f"{path}: a study is a mapping with `datasets` and `experiments`")
    content = _checked(content, path.parent, str(path))
    inherited: Json = {}
    if "extends" in content:
        parent = find_study(content.pop("extends"), path.parent)
        chain = (*children, path.resolve())
        if parent.resolve() in chain:
            raise UserError(f"{path}: `extends` goes round in a circle")
        inherited = _read_with_parents(parent, chain)
    sections = {section: inherited.get(section, {}) | content.get(section, {}) for section in SECTIONS}
    return inherited | content | sections


def _checked(content: Json, folder: Path, origin: str) -> Json:
    """Checks the content against the schema, and returns it.

    Single values become lists where a list is expected, and paths that are relative to `folder` become absolute.
    """
    _make_lists(content)
    check(content, "study", origin)
    _anchor_paths(content, folder)
    return content


def _make_lists(content: Json) -> None:
    if isinstance(content.get("packages"), str):
        content["packages"] = [content["packages"]]
    grids = [content.get("only")]
    if isinstance(content.get("experiments"), dict):
        grids += content["experiments"].values()
    for grid in grids:
        if not isinstance(grid, dict):  # the schema refuses it
            continue
        for axis in {*AXES, "experiment"} & grid.keys():
            values = grid[axis] if isinstance(grid[axis], list) else [grid[axis]]
            if axis in NAMED_AXES:
                values = [str(value) if isinstance(value, int) else value for value in values]
            grid[axis] = values


def _anchor_paths(content: Json, folder: Path) -> None:
    def anchor(entry: Json, key: str) -> None:
        if key in entry and "://" not in entry[key]:
            path = folder / expanded(entry[key])
            # A table or a shard may be a symlink into a cache, while the dataset's other files lie beside the symlink.
            # So such a path is not resolved.
            keeps_links = key == "path" and not path.is_dir()
            entry[key] = str(path.absolute() if keeps_links else path.resolve())

    anchor(content, "data_dir")
    for dataset in content.get("datasets", {}).values():
        for key in ("path", "url", "annotations_url"):
            anchor(dataset, key)
        if "tokenizer" in dataset and names_a_file(dataset["tokenizer"], folder):
            dataset["tokenizer"] = str((folder / expanded(dataset["tokenizer"])).absolute())
    for grid in (content.get("only", {}), *content.get("experiments", {}).values()):
        for axis in {"consumer", "transform"} & grid.keys():
            grid[axis] = [anchored(name, folder) for name in grid[axis]]
    for loader in content.get("loaders", {}).values():
        anchor(loader, "env")
        if loader["adapter"].endswith(".py"):
            anchor(loader, "adapter")
