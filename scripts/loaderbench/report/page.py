"""What report.html shows, gathered for its template, page.html.j2. Its style and script are page.css and page.js."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2

from loaderbench.report import phrases
from loaderbench.report import ranking as words
from loaderbench.report.captions import CAPTIONS
from loaderbench.report.groups import first_of_each, group_by, sharing
from loaderbench.report.resuming import resume_audits
from loaderbench.report.statistics import rate_in_units
from loaderbench.report.support import support_table
from loaderbench.report.verdict import Verdict
from loaderbench.schema.cell import ABOUT_OUR_LOADER, OUR_LOADER
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import Tables

TRANSFORM_FIELDS = ["label", "transform", "transform_steps", "pixel_check", "not_checked"]


@dataclass(kw_only=True)
class RankedCell:
    """A row of the ranking's table."""

    cell: CellRow
    setting: str
    place: int
    share_of_fastest: float
    remarks: str
    caveats: list[int]  # their numbers in the page's list


@dataclass(kw_only=True)
class AuditSummary:
    """The worst that the audits of one loader's cells have found."""

    label: str
    cells: int
    passed: int
    missing: float | None
    duplicates: float | None
    pixel_error: float | None
    shuffle_score: float | None
    notes: str


@dataclass(kw_only=True)
class Problem:
    """The cells of one loader that have no rate for one reason."""

    label: str
    reason: str
    settings: str
    log: str


@dataclass
class Picture:
    caption: str
    png: str  # in Base64


def render_page(tables: Tables, verdict: Verdict, figures_folder: Path) -> str:
    cells = tables.cells
    support = support_table(cells)
    units = {phrases.name_rate_of(cell) for cell in cells}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {"phrases": phrases, "words": words, "rate_in_units": rate_in_units}
    return environment.get_template("page.html.j2").render(
        tables=tables,
        headlines=[ranking for ranking in verdict.rankings if ranking.headline],
        notices=[caveat.text for caveat in verdict.caveats if not caveat.cells],
        caveats=[words.warning(caveat, cells) for caveat in verdict.caveats if caveat.cells],
        ranking=_ranked_cells(verdict, cells),
        common_unit=units.pop() if len(units) == 1 else None,
        any_shrunk=any(cells[ranking.pick.index].shrink != "none" for ranking in verdict.rankings),
        figures=_pictures(figures_folder),
        about_ours=ABOUT_OUR_LOADER if any(row.loader == OUR_LOADER for row in support) else None,
        loaders=list(dict.fromkeys(row.loader for row in support)),
        modes=list(dict.fromkeys((row.dataset, row.mode) for row in support)),
        support={(row.loader, row.dataset, row.mode): row.status for row in support},
        audits=_audit_summaries(cells),
        transforms=first_of_each((cell for cell in cells if cell.pixel_check), TRANSFORM_FIELDS),
        resume_audits=resume_audits(cells),
        problems={status: _problems(group) for status, group in group_by(cells, lambda cell: cell.status).items()},
        hardware=sorted({cell.machines for cell in cells if cell.hardware}),
        installations=first_of_each((cell for cell in cells if cell.is_ok), ["loader", "versions"]),
    )


def _ranked_cells(verdict: Verdict, cells: list[CellRow]) -> list[RankedCell]:
    ok_count = sum(cell.is_ok for cell in cells)
    listed = [caveat for caveat in verdict.caveats if caveat.cells]
    # A caveat that applies to every cell needs no mark on each.
    marked = {number: set(caveat.cells) for number, caveat in enumerate(listed, 1) if len(caveat.cells) < ok_count}
    rows = []
    for ranking in verdict.rankings:
        fastest = max(standing.samples_per_s for standing in ranking.standings)
        for place, standing in enumerate(ranking.standings, start=1):
            row = RankedCell(
                cell=cells[standing.index],
                setting=ranking.setting,
                place=place,
                share_of_fastest=standing.samples_per_s / fastest,
                remarks=phrases.join_present(["the pick" if standing is ranking.pick else "", words.remarks(standing)]),
                caveats=[number for number, indices in marked.items() if standing.index in indices],
            )
            rows.append(row)
    return rows


def _pictures(folder: Path) -> list[Picture]:
    pictures = []
    for name, caption in CAPTIONS.items():
        pages = [*folder.glob(f"{name}.png"), *sorted(folder.glob(f"{name}_[0-9]*.png"))]
        pictures += [Picture(caption, base64.b64encode(page.read_bytes()).decode()) for page in pages]
    return pictures


def _audit_summaries(cells: list[CellRow]) -> list[AuditSummary]:
    summaries = []
    audited = [cell for cell in cells if cell.expected is not None]
    for group in sharing(audited, ["label"]):
        notes = dict.fromkeys(note for cell in group for note in cell.notes.split("; "))
        summary = AuditSummary(
            label=group[0].label,
            cells=len(group),
            passed=sum(cell.status != "invalid" for cell in group),
            missing=max(_known(cell.missing for cell in group), default=None),
            duplicates=max(_known(cell.duplicates for cell in group), default=None),
            pixel_error=max(_known(cell.pixel_error for cell in group), default=None),
            shuffle_score=min(_known(cell.shuffle_score for cell in group), default=None),
            notes=phrases.join_present(notes, "; "),
        )
        summaries.append(summary)
    return summaries


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and not math.isnan(value)]


def _problems(cells: list[CellRow]) -> list[Problem]:
    problems = []
    for group in sharing(cells, ["label", "reason"]):
        settings = dict.fromkeys(phrases.describe_scenario(cell) for cell in group)
        cell = group[0]
        problems.append(Problem(label=cell.label, reason=cell.reason, settings="; ".join(settings), log=cell.log))
    return problems
