"""The study that would confirm the estimate for loading nodes: its content, its file, and the command that runs it.

The file's last line has a hash of the rest. A file whose hash is missing or wrong is the user's, and is never replaced.
"""

import hashlib
import io
import itertools
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml import YAML

from loaderbench.advise.advice import LoadingNodes, Pick
from loaderbench.advise.planning import RacePlanner
from loaderbench.advise.shortfall import NODES_LOADER, round_up
from loaderbench.host.disk import write_atomically
from loaderbench.schema.serial import Json
from loaderbench.study.entries import SHIPPED_STORAGES, all_loaders, resolve_loader
from loaderbench.study.plan import plan_study, read_settings
from loaderbench.study.study_file import study_from
from loaderbench.study.yaml_files import as_json

STEM = "loading-nodes"
FILE_NAME = re.compile(rf"{STEM}(-\d+)?\.yaml")
PROFILE = "profiles/slurm"
# The study takes a sample of the dataset. An epoch of it lasts this long at the step's rate, so that starting an epoch
# is a small part of a run.
EPOCH_S = 30
FEWEST_SAMPLES = 20_000
HEADER = """\
# Written by `loaderbench advise`, to confirm its estimate of the loading nodes that would keep the GPU busy.
# The estimate holds if `stall_fraction` is at most 0.1 with loading nodes.
# Each loading node runs `workers` workers for every rank, and needs one more core. For nodes of another size, change
# `workers` and `loading_nodes`, and keep their product.
"""
SEAL = "# The next `advise` replaces or removes this file, unless you edit it. "


@dataclass(frozen=True)
class NodesStudy:
    content: Json  # in the keys of a study file
    differences: list[str]  # from the race, in sentences


def refusal(planner: RacePlanner) -> str | None:
    """Returns why the user's work can't run on loading nodes, as the study's planner says it; or None if it can."""
    grid, _ = _users_grid(planner)
    content = planner.users_study(FEWEST_SAMPLES, own_loaders=[], surveyed=True)
    content["experiments"] = {"loading nodes": _on_nodes(nodes=1, workers=1) | grid}
    content |= {"ceilings": False, "turns": False}
    # Whether a cluster has the GPUs and the packages is not known here, so leave those out of the question.
    settings = read_settings({"cluster": {"gpus_per_node": 0}, "data_dir": str(planner.folder / "data")})
    settings = replace(settings, results_dir=planner.settings.results_dir)
    study = study_from(content, origin="advise")
    plan = plan_study(study, settings, use_conda=True, name=STEM, origin="advise", command="")
    return next((row.unsupported.message for row in plan.rows if row.unsupported), None)


def nodes_study(pick: Pick, nodes: LoadingNodes, step_samples_per_s: float, planner: RacePlanner) -> NodesStudy:
    """Returns the study that compares the pick on one machine with the estimated loading nodes, on the user's work."""
    grid, differences = _users_grid(planner)
    samples = max(round_up(EPOCH_S * step_samples_per_s), FEWEST_SAMPLES)
    is_shipped = pick.loader in all_loaders()
    content = planner.users_study(samples, own_loaders=[] if is_shipped else [pick.loader])
    if is_shipped:  # give it the options with which it was raced and exported
        options = resolve_loader(pick.loader, {}).set_up(planner.question.resumable, exported=True).options
        if options:
            content["loaders"] = {pick.loader: {"adapter": pick.loader, "options": options}}
    content["ceilings"] = False
    content["experiments"] = {
        "one machine": {"loader": pick.loader, "recipe": pick.recipe, "workers": pick.workers} | grid,
        "loading nodes": _on_nodes(nodes.nodes, nodes.workers) | grid,
    }
    return NodesStudy({key: value for key, value in content.items() if value not in ({}, [])}, differences)


def _on_nodes(nodes: int, workers: int) -> Json:
    return {"loader": NODES_LOADER, "recipe": "tuned", "workers": workers, "loading_nodes": nodes}


def _users_grid(planner: RacePlanner) -> tuple[Json, list[str]]:
    """Returns the race's grid keys, less what loading nodes refuse, and a sentence for each difference."""
    grid = planner.users_grid()
    differences = []
    if grid["cache"] == "cold":
        grid["cache"] = "warm"
        differences.append("The study reads from memory, as loading nodes can't be timed cold; it tests no storage.")
    if grid["storage"] in SHIPPED_STORAGES:
        grid["storage"] = "local"
        differences.append("The study reads from the shared disk, as loading nodes can't reach the emulated server.")
    if planner.settings.stage_dir and grid["storage"] == "local":
        differences.append("Take `stage_dir` out of your profile first, as it makes no copies on loading nodes.")
    return grid, differences


def remove_earlier(folder: Path) -> list[Path]:
    """Removes the studies that an earlier advice wrote there. Returns those that stay, as they are the user's."""
    kept = []
    for path in sorted(folder.iterdir()):
        if not FILE_NAME.fullmatch(path.name):
            continue
        if _is_as_written(path):
            path.unlink()
        else:
            kept.append(path)
    return kept


def write(study: NodesStudy, folder: Path) -> Path:
    """Writes the study under the first name that is free, and returns its path."""
    for number in itertools.count(1):
        path = folder / (f"{STEM}.yaml" if number == 1 else f"{STEM}-{number}.yaml")
        if not (path.exists() or path.is_symlink()):
            break
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.width = 10_000  # so that a long path stays on one line
    text = io.StringIO()
    text.write(HEADER)
    text.writelines(f"# {difference}\n" for difference in study.differences)
    yaml.dump(as_json(study.content), text)
    write_atomically(path, _sealed(text.getvalue(), path.name))
    return path


def commands(study: Path) -> list[str]:
    """Returns the lines that run the study on SLURM, from the current folder."""
    run = shlex.join(["loaderbench", "run", str(study), "--profile", PROFILE])
    if Path(PROFILE).is_dir():
        return [run]
    # `init` also writes an example study, and stops if that file exists.
    example = " example.yaml" if Path("study.yaml").exists() else ""
    return [f"loaderbench init{example} --slurm  # then describe your cluster in {PROFILE}/site.yaml", run]


def _sealed(text: str, file_name: str) -> str:
    """Returns the text with its last line. The hash covers the file's name, so that a user's copy counts as theirs."""
    digest = hashlib.sha256(f"{file_name}\n{text}".encode()).hexdigest()
    return f"{text}{SEAL}{digest[:16]}\n"


def _is_as_written(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    text = path.read_bytes().decode(errors="replace")
    before_seal, _, _ = text.rpartition(SEAL)
    return text == _sealed(before_seal, path.name)
