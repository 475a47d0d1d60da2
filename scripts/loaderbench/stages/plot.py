"""Draw every figure that the study has cells for."""

import re
from pathlib import Path

import pandas as pd

from loaderbench.host.disk import replacing_files
from loaderbench.report.captions import CAPTIONS
from loaderbench.report.figures import ceilings, comparisons, costs, overview, scaling, speed, times
from loaderbench.report.figures.canvas import Canvas, in_units
from loaderbench.report.tables import SUMMARY_COLUMNS, frame, ok_cells
from loaderbench.report.verdict import Verdict, read_verdict
from loaderbench.results.records import read_json
from loaderbench.schema.jobs import PlotJob
from loaderbench.schema.records import Result
from loaderbench.schema.serial import Json

FIGURE_NAMES = re.compile(rf"({'|'.join(CAPTIONS)})(_\d{{1,2}})?\.(png|pdf)")  # the number is a page's


def run(job: PlotJob) -> Result:
    with replacing_files(Path(job.folder, "figures"), FIGURE_NAMES) as folder:
        _draw(read_json(Path(job.folder, "tables.json")), read_verdict(Path(job.folder)), folder)
        drawn = len(list(folder.glob("*.png")))
    return Result(headline=f"{drawn} figures")


def _draw(tables: Json, verdict: Verdict, folder: Path) -> None:
    summary = frame(tables["cells"], SUMMARY_COLUMNS)
    canvas = Canvas(folder, summary)
    overview.support(canvas, summary)
    overview.conversion(canvas, pd.DataFrame(tables["conversions"]))
    if len(cells := ok_cells(summary[~summary.synthetic_loader])):
        speed.ranking(canvas, summary, verdict)
        speed.estimator(canvas, cells)
        summary, cells = in_units(summary), in_units(cells)
        speed.by_axis(canvas, summary, "workers", "Workers")
        speed.by_axis(canvas, summary, "batch_size", "Batch size (samples)")
        ceilings.recipes(canvas, cells)
        ceilings.stages(canvas, cells, pd.DataFrame(tables["ceilings"]))
        ceilings.utilisation(canvas, cells)
        costs.speed_against_cost(canvas, cells)
        costs.memory(canvas, cells)
        costs.accuracy(canvas, cells)
        comparisons.with_and_without_model(canvas, cells)
        comparisons.effects(canvas, cells)
        scaling.by_nodes(canvas, cells)
        times.timeline(canvas, cells)
        times.early_speed(canvas, cells)
        times.by_storage(canvas, cells)
