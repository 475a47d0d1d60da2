"""Handing the advice to the user: the export, a study, the page, advice.json, advice.txt and the terminal."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from loaderbench.advise import exporting, nodes_study
from loaderbench.advise.advice import Advice, Pick
from loaderbench.advise.export_folder import SCRIPT
from loaderbench.advise.handover import Handover, Script, StudyFile
from loaderbench.advise.page import advice_page
from loaderbench.advise.planning import RacePlanner
from loaderbench.advise.question import Question
from loaderbench.advise.terminal import advice_text
from loaderbench.envs.cuda_builds import choose_build
from loaderbench.envs.environments import with_cuda_build
from loaderbench.host.disk import write_atomically
from loaderbench.inspect.survey import Survey
from loaderbench.results.records import FORMAT_VERSION, read_record, without_nan
from loaderbench.schema.jobs import AS_IS, DatasetJob
from loaderbench.schema.parts import TransformRef
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import DatasetResult
from loaderbench.schema.serial import Json
from loaderbench.study.entries import all_loaders, resolve_loader
from loaderkit.dataset.source import Source

JSON_FILE = "advice.json"
TEXT_FILE = "advice.txt"
PAGE_FILE = "report.html"
PICTURE_FILE = "shrunk.png"


@dataclass(frozen=True)
class Order:
    """What the user asked `advise` for, as far as the export and the files depend on it."""

    planner: RacePlanner
    transform: TransformRef

    @property
    def question(self) -> Question:
        return self.planner.question

    @property
    def survey(self) -> Survey:
        return self.planner.whole


def deliver(advice: Advice, plan: Plan, order: Order, took_s: float, has_tables: bool = True) -> None:
    """Writes the export and the advice's files into the plan's folder, and prints the advice."""
    folder = Path(plan.folder)
    folder.mkdir(parents=True, exist_ok=True)
    handover = Handover(page=folder / PAGE_FILE, took_s=took_s, command=plan.command, revision=plan.revision)
    if advice.first_answer:
        handover.notes.append(f"The tables and figures in {folder} are written next.")
    elif not has_tables:
        handover.notes.append(
            f"Not all of this race's tables and figures could be made. Those in {folder} may be from an earlier advice."
        )
    try:
        _export(advice, plan, order, handover)
        _replace_study(advice, folder, order, handover)
    except Exception:
        print(f"\n{advice_text(advice)}\n", flush=True)  # so that a full disk doesn't lose what the race has found
        raise

    (folder / PICTURE_FILE).unlink(missing_ok=True)
    if advice.crops_png:
        handover.picture = folder / PICTURE_FILE
        handover.picture.write_bytes(advice.crops_png)
    text = advice_text(advice, handover)
    write_atomically(handover.page, advice_page(advice, handover))
    write_atomically(folder / TEXT_FILE, f"{text}\n")
    as_json = json.dumps(advice_json(advice, handover), indent=2)
    for path in (folder / JSON_FILE, order.question.json_path):
        if path:
            write_atomically(path, f"{as_json}\n")
    print(f"\n{text}", flush=True)


def advice_json(advice: Advice, handover: Handover) -> Json:
    """Returns the content of advice.json, which has the pick's keys at its top."""
    keys = without_nan(replace(advice, crops_png=None))
    del keys["crops_png"]
    pick_keys = keys.pop("pick") or {"loader": None}
    if advice.shrunk:
        keys["shrunk"]["script"] = _path_of(handover.shrunk_script)
        keys["shrunk"]["picture"] = str(handover.picture) if handover.picture else None
    if advice.shortfall:
        keys["shortfall"]["study"] = str(handover.study.path) if handover.study else None
    file_keys = {"took_s": handover.took_s, "report": str(handover.page), "script": _path_of(handover.script)}
    return {"format_version": FORMAT_VERSION} | pick_keys | keys | file_keys


def _path_of(script: Script | None) -> str | None:
    return str(script.path) if script else None


def _replace_study(advice: Advice, folder: Path, order: Order, handover: Handover) -> None:
    """Removes an earlier advice's study of loading nodes, and writes this advice's if it has one."""
    for path in nodes_study.remove_earlier(folder):
        handover.notes.append(f"{path} is no part of this advice. It is left as it is, as you have made or edited it.")
    shortfall = advice.shortfall
    if not (advice.pick and shortfall and shortfall.loading_nodes):
        return
    study = nodes_study.nodes_study(advice.pick, shortfall.loading_nodes, shortfall.step_samples_per_s, order.planner)
    path = nodes_study.write(study, folder)
    handover.study = StudyFile(path, shell=nodes_study.commands(path), differences=study.differences)


def _export(advice: Advice, plan: Plan, order: Order, handover: Handover) -> None:
    """Exports the pick and the shrunk pick, and tells `handover` of their scripts."""
    folder = Path(plan.folder)
    pick_export = _export_of(advice.pick, plan, order)
    shrunk_export = _export_of(advice.shrunk, plan, order)
    if advice.pick and not pick_export:
        handover.notes.append("The pick has no script, as that loader is your own.")
    exports = [export for export in (pick_export, shrunk_export) if export]
    if not exports:
        if (folder / SCRIPT).exists():
            handover.notes.append(
                f"Nothing was exported. {folder / SCRIPT} is from an earlier advice, and is left as it is."
            )
        return

    written = exporting.export(exports[0], folder, *exports[1:])
    if written.kept:
        reasons = "; and ".join(written.kept)
        handover.notes.append(f"The new export is in {written.folder}. Nothing else was replaced, as {reasons}.")
    if any(row.storage and not row.storage.bucket for row in plan.rows):
        handover.notes.append("The race read from an emulated server, and the script reads from the local disk.")
    if pick_export:
        handover.script = _script(pick_export, written.folder)
    if shrunk_export:
        handover.shrunk_script = _script(shrunk_export, written.folder)


def _script(export: exporting.Export, folder: Path) -> Script:
    lines = exporting.lines_to_paste(export, folder)
    return Script(path=folder / export.script, shell=lines.shell, python=lines.python)


def _export_of(pick: Pick | None, plan: Plan, order: Order) -> exporting.Export | None:
    """Returns the settings of an export that loads data as the pick did in the race.

    Returns None if there is no pick, or if the pick is the user's own loader.
    """
    if not pick or pick.loader not in all_loaders():
        return None
    [dataset_job] = plan.jobs_of(DatasetJob)
    scanned = read_record(dataset_job.output, DatasetResult).result
    loader = resolve_loader(pick.loader, {}).for_medium(order.survey.source.medium)
    loader = replace(loader, env=with_cuda_build(loader.env, choose_build(pick.device, plan.cluster)))
    read_in_place = any(row.format == AS_IS and row.cell.loader == pick.loader for row in plan.rows)
    return exporting.Export(
        source=_source_as_measured(order, dataset_job, scanned, read_in_place),
        loader=loader.set_up(plan.resumable, exported=True),
        recipe=pick.recipe,
        workers=pick.workers,
        batch_size=pick.batch_size,
        device=pick.device,
        transform=order.transform,
        packages=order.question.packages,
        shrink=pick.shrink,
        storage=_storage_of_export(order),
        formats=[*order.survey.formats, *scanned.converted],
    ).with_steps(pick.transform_steps)


def _source_as_measured(order: Order, job: DatasetJob, scanned: DatasetResult, read_in_place: bool) -> Source:
    """Returns the user's whole dataset, to be read in the way that its sample was."""
    survey = order.survey
    layout_settings = dict(job.source.own)
    is_packed_or_remote = survey.packed or survey.source.remote
    # The samples of a `bundled` medium are always copied into one file, so it needs no `as_is: false`.
    if is_packed_or_remote and not read_in_place and not survey.source.traits.bundled:
        layout_settings["as_is"] = False
    return replace(
        survey.source,
        size=order.question.size,
        classes=survey.source.classes if survey.all_classes else [],
        own=layout_settings,
        levels=scanned.dataset.levels | job.source.levels,
    )


def _storage_of_export(order: Order) -> str:
    """Returns where the export reads from. The embedded server ends with the race, so the disk takes its place."""
    if order.question.storage.startswith("s3://"):
        return f"{order.question.storage.rstrip('/')}/loaderbench"
    if order.question.storage != AS_IS and order.survey.source.remote:
        return "local"
    return AS_IS
