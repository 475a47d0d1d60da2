"""Write report.html: the whole study in one file that needs no network."""

import base64
from pathlib import Path

import jinja2
import pandas as pd

from loaderbench.host.disk import write_atomically
from loaderbench.report import ranking as words
from loaderbench.report import tables
from loaderbench.report.captions import CAPTIONS
from loaderbench.report.caveats import Caveat
from loaderbench.report.metrics import Columns
from loaderbench.report.phrases import (
    format_duration,
    format_efficiency,
    format_interval,
    format_rate,
    format_ratio,
    format_tuning,
    name_rate_of,
)
from loaderbench.report.resuming import audited_cells
from loaderbench.report.verdict import Verdict, read_verdict
from loaderbench.results.records import read_json
from loaderbench.schema.jobs import PageJob
from loaderbench.schema.records import Result

TEMPLATES = Path(__file__).resolve().parents[1] / "report"
TRANSFORM_COLUMNS = ["label", "transform", "transform_steps", "pixel_check", "not_checked"]


def run(job: PageJob) -> Result:
    folder = Path(job.folder)
    content = read_json(folder / "tables.json")
    cells, verdict = content["cells"], read_verdict(folder)
    summary = tables.frame(cells, tables.SUMMARY_COLUMNS)
    summary["setting"] = [tables.describe_scenario(cell) for _, cell in summary.iterrows()]
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
    environment.filters |= {"rate": format_rate, "duration": format_duration}
    support = tables.support_table(summary)
    page = environment.get_template("page.html.j2").render(
        content,
        preface=job.preface and _without(verdict.caveats, Path(job.preface).read_text("utf-8")),
        crops=job.preface and _embedded(Path(job.preface).with_suffix(".png")),
        any_shrunk=any(cells[each.pick.index]["shrink"] != "none" for each in verdict.rankings),
        transforms=summary[summary.pixel_check != ""].drop_duplicates(TRANSFORM_COLUMNS).to_dict("records"),
        interval=format_interval,
        ratio=format_ratio,
        efficiency=format_efficiency,
        tuning=format_tuning,
        notices=[each.text for each in verdict.caveats if not each.cells],
        caveats=[words.warning(each, cells) for each in verdict.caveats if each.cells],
        decisions=[
            (words.setting(each), words.decision(each), words.details(each, cells))
            for each in verdict.rankings
            if each.headline
        ],
        counts=words.counts(cells),
        ranking=_ranking(verdict, summary.to_dict("records")),
        rate_heading=rates.pop().capitalize() if len(rates := set(map(name_rate_of, cells))) == 1 else "Speed",
        figures=_figures(folder / "figures"),
        modes=list(dict.fromkeys(zip(support.dataset, support["mode"], strict=True))),
        support={
            loader: {(row.dataset, row.mode): row.status for row in own.itertuples()}
            for loader, own in support.groupby("loader", sort=False)
        },
        audits=_audits(summary),
        resumed=audited_cells(cells),
        problems={status: _problems(summary[summary.status == status]) for status in summary.status.unique()},
        hardware=sorted(set(summary.hardware) - {""}),
        systems=summary.dropna(subset="versions").drop_duplicates(["loader", "versions"]).to_dict("records"),
    )
    write_atomically(folder / "report.html", page)
    return Result()


def _without(caveats: list[Caveat], preface: str) -> str:
    """The page has its own place for these."""
    return "\n".join(line for line in preface.splitlines() if not any(each.text in line for each in caveats))


def _ranking(verdict: Verdict, cells: list[Columns]) -> list[Columns]:
    rows, numbered = [], [set(each.cells) for each in verdict.caveats if each.cells]
    measured = sum(cell["status"] == "ok" for cell in cells)
    numbered = [having if len(having) < measured else set() for having in numbered]  # those of every cell need no mark
    for ranking in verdict.rankings:
        top = max(each.samples_per_s for each in ranking.standings)
        for place, each in enumerate(ranking.standings, start=1):
            remarks = ["the pick" * (each is ranking.pick), "fed" * each.fed, words.REMARKS[each.verdict]]
            row = {"setting": ranking.setting, "rank": place, "top": top, "remarks": ", ".join(filter(None, remarks))}
            row["rate_name"] = name_rate_of(cells[each.index])
            row["tuning"] = format_tuning(each.workers, each.batch_size)
            row["caveats"] = [number for number, having in enumerate(numbered, start=1) if each.index in having]
            rows.append(cells[each.index] | vars(each) | row)
    return rows


def _embedded(picture: Path) -> str:
    return base64.b64encode(picture.read_bytes()).decode() if picture.exists() else ""


def _figures(folder: Path) -> list[Columns]:
    return [
        {"caption": caption, "png": _embedded(path)}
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
