"""What the pipeline has made and can do without."""

import re
from pathlib import Path

from loaderbench.results.history import read_all, tabled_runs
from loaderbench.schema.jobs import ConvertJob, DatasetJob, ShrinkJob, UploadJob
from loaderbench.study.places import DIGEST
from loaderbench.workflow.usage import read_uses

DEFAULT_DATA_DIR = Path("resources")
RACE_PREFIX, RACE_MARK = "advice-", ".loaderbench-race"


def data_dirs(results_dir: Path) -> set[Path]:
    """Those of this folder's studies."""
    return {DEFAULT_DATA_DIR.resolve(), *(Path(each.data_dir).resolve() for each in read_uses(results_dir))}


def stores(results_dir: Path, unused: bool) -> list[Path]:
    """The folders of datasets, stores and uploads, and those that a killed race has left."""
    uses = read_uses(results_dir)
    used = {Path(each.data_dir, folder).resolve() for each in uses for folder in each.folders}
    races = (path.parent for path in DEFAULT_DATA_DIR.glob(f"{RACE_PREFIX}*/{RACE_MARK}"))
    found = [race.resolve() for race in races if not race.is_symlink()]
    for data_dir in data_dirs(results_dir):
        if any(map(data_dir.is_relative_to, found)):
            continue
        for kind in (DatasetJob, ShrinkJob, ConvertJob, UploadJob):
            folder = data_dir / kind.folder_name
            # Only a job leaves a lock in a folder that is named by a digest.
            for made in (lock.parent for depth in ("*", "*/*") for lock in folder.glob(f"{depth}/lock")):
                if re.search(f"-{DIGEST}$", made.name) and not (unused and made.resolve() in used):
                    found.append(made)
    return sorted(found)


def superseded_records(results_dir: Path) -> list[Path]:
    """Those that no study uses or shows, and for which a study has a later, good one from the same kind of machine."""
    current = {results_dir / path for each in read_uses(results_dir) for path in each.records}
    shown = {path for table in results_dir.glob("*/runs.csv") for path in tabled_runs(table.parent)}
    runs, audits = (read_all((results_dir / "records" / kind).rglob("*.json")) for kind in ("runs", "audits"))
    good = (each for each in (*runs, *audits) if each.path in current and each.record.result.status == "ok")
    newest = {(each.subject, each.machine, each.record.repeat): each.started for each in good}
    free = [
        each
        for each in (*runs, *audits)
        if each.started < newest.get((each.subject, each.machine, each.record.repeat), "")
    ]
    paths = {each.path for each in free} - current - shown
    # A run that stays keeps its audit, which those of the first release don't name.
    kept = [each.record for each in runs if each.path not in paths]
    named = {Path(record.audit).name for record in kept if record.audit}
    unnamed = {record.cell.audited() for record in kept if record.cell and not record.audit}
    needed = {each.path for each in audits if each.path.name in named or each.subject[1] in unnamed}
    return sorted(paths - needed)
