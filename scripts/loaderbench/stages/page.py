"""Write report.html: the whole study in one file that needs no network."""

import base64
from pathlib import Path

import jinja2
import pandas as pd

from loaderbench.disk import write_atomically
from loaderbench.model.jobs import PageJob
from loaderbench.model.records import Result
from loaderbench.records import read_json
from loaderbench.report import tables
from loaderbench.report.captions import CAPTIONS
from loaderbench.report.metrics import Columns
from loaderbench.report.phrases import format_duration, format_interval, format_rate
from loaderbench.report.ranking import caveats, sentences
from loaderbench.report.statistics import is_tie

TEMPLATES = Path(__file__).resolve().parents[1] / "report"
TRANSFORM_COLUMNS = ["label", "transform", "transform_steps", "pixel_check", "not_checked"]


def run(job: PageJob) -> Result:
    folder = Path(job.folder)
    content = read_json(folder / "tables.json")
    summary = tables.frame(content["cells"], tables.SUMMARY_COLUMNS)
    summary["setting"] = [tables.describe_scenario(cell) for _, cell in summary.iterrows()]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    environment.filters |= {"rate": format_rate, "duration": format_duration}
    support = tables.support_table(summary)
    page = environment.get_template("page.html.j2").render(
        content,
        preface=job.preface and Path(job.preface).read_text("utf-8"),
        transforms=summary[summary.pixel_check != ""].drop_duplicates(TRANSFORM_COLUMNS).to_dict("records"),
        interval=format_interval,
        caveats=caveats(summary),
        conclusion=sentences(summary),
        ranking=_ranking(summary),
        figures=_figures(folder / "figures"),
        modes=list(dict.fromkeys(zip(support.dataset, support["mode"], strict=True))),
        support={
            loader: {(row.dataset, row.mode): row.status for row in own.itertuples()}
            for loader, own in support.groupby("loader", sort=False)
        },
        audits=_audits(summary),
        problems={status: _problems(summary[summary.status == status]) for status in summary.status.unique()},
        hardware=sorted(set(summary.hardware) - {""}),
        systems=summary.dropna(subset="versions").drop_duplicates(["loader", "versions"]).to_dict("records"),
    )
    write_atomically(folder / "report.html", page)
    return Result()


def _ranking(summary: pd.DataFrame) -> list[Columns]:
    """Each setting's cells, the fastest first. The settings with the most loaders come first."""
    rows = []
    for group in sorted(
        tables.scenarios(tables.ok_cells(summary[~summary.synthetic_loader])), key=lambda group: -group.loader.nunique()
    ):
        cells = group.sort_values("samples_per_s", ascending=False).to_dict("records")
        for place, cell in enumerate(cells, start=1):
            tie = place > 1 and is_tie(cells[0]["rates"], cell["rates"])
            rows.append({**cell, "rank": place, "tie": tie, "top": cells[0]["samples_per_s"]})
    return rows


def _figures(folder: Path) -> list[Columns]:
    return [
        {"caption": caption, "png": base64.b64encode(path.read_bytes()).decode()}
        for name, caption in CAPTIONS.items()
        for path in (*folder.glob(f"{name}.png"), *sorted(folder.glob(f"{name}_[0-9]*.png")))
    ]


def _audits(summary: pd.DataFrame) -> list[Columns]:
    """The worst of each loader's audits."""
    audited = summary.dropna(subset="expected").assign(passed=summary.status != "invalid")
    worst = audited.groupby("label", sort=False).agg(
        cells=("passed", "size"),
        passed=("passed", "sum"),
        missing=("missing", "max"),
        duplicates=("duplicates", "max"),
        pixel_error=("pixel_error", "max"),
        shuffle_score=("shuffle_score", "min"),
        notes=("notes", lambda notes: "; ".join(dict.fromkeys(filter(None, "; ".join(notes).split("; "))))),
    )
    return worst.reset_index().to_dict("records")


def _problems(cells: pd.DataFrame) -> list[Columns]:
    groups = cells.groupby(["label", "reason"], sort=False)
    found = groups.agg(settings=("setting", lambda settings: "; ".join(settings.unique())), log=("log", "first"))
    return found.reset_index().to_dict("records")
