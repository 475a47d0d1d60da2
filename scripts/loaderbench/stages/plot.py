"""The stage that draws every figure that the study has cells for."""

import re
from pathlib import Path

from loaderbench.host.disk import replacing_files
from loaderbench.report.captions import CAPTIONS
from loaderbench.report.figures import ceilings, comparisons, costs, overview, scaling, speed, times
from loaderbench.report.figures.canvas import Canvas
from loaderbench.report.groups import ok_cells
from loaderbench.report.verdict import Verdict, read_verdict
from loaderbench.results.tables import read_tables
from loaderbench.schema.jobs import PlotJob
from loaderbench.schema.records import Result
from loaderbench.schema.tables import Tables

FIGURE_NAMES = re.compile(rf"({'|'.join(CAPTIONS)})(_\d{{1,2}})?\.(png|pdf)")  # the number is a page's


def run(job: PlotJob) -> Result:
    study_folder = Path(job.folder)
    with replacing_files(study_folder / "figures", FIGURE_NAMES) as folder:
        _draw(read_tables(study_folder), read_verdict(study_folder), folder)
        count = len(list(folder.glob("*.png")))
    return Result(headline=f"{count} figures")


def _draw(tables: Tables, verdict: Verdict, folder: Path) -> None:
    canvas = Canvas(folder, tables.cells)
    overview.support(canvas, tables.cells)
    overview.conversion(canvas, tables.conversions)
    measured = ok_cells(cell for cell in tables.cells if not cell.synthetic_loader)
    if not measured:
        return
    speed.ranking(canvas, tables.cells, verdict)
    speed.relative(canvas, tables.cells, verdict)
    speed.by_axis(canvas, tables.cells, "workers", label="Workers")
    speed.by_axis(canvas, tables.cells, "batch_size", label="Batch size (samples)")
    speed.estimator(canvas, measured)
    ceilings.stages(canvas, measured, tables.ceilings)
    ceilings.utilisation(canvas, measured)
    costs.speed_against_cost(canvas, measured)
    costs.memory(canvas, measured)
    costs.accuracy(canvas, measured)
    comparisons.recipes(canvas, measured)
    comparisons.with_and_without_model(canvas, measured)
    for effect in comparisons.EFFECTS:
        comparisons.effect_of(canvas, measured, effect)
    scaling.by_nodes(canvas, measured)
    scaling.loading_gain(canvas, measured)
    times.timeline(canvas, measured)
    times.early_speed(canvas, measured)
    times.by_storage(canvas, measured)
