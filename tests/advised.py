"""Advice on made-up result rows."""

import tempfile
from dataclasses import replace
from pathlib import Path

import standins
from loaderbench.advise.advice import Loss, LossResult, WholeFacts
from loaderbench.advise.advising import advice_from
from loaderbench.advise.race_types import Ending, Race
from loaderbench.results.records import write_record
from loaderbench.schema.jobs import LossJob
from loaderbench.schema.records import Record
from madeup import MACHINE, cell

WHOLE = WholeFacts("photos", 100_000, 5e9, "jpeg")
RACE = Race(budget_s=300, workers=[4, 2, 8], epochs=None, whole=WHOLE, cores=4, image_shape=(3, 224, 224))
BOTH_COPIES = ["jpeg:256", "raw:256"]
LOSS = Loss(
    pixels_kept=0.4,
    enlarged=0.7,
    enlarged_before=0.2,
    crops=64,
    psnr_db=33,
    worst_psnr_db=25,
    unchanged=False,
    wider_view=None,
)
PICTURE = standins.encoded(standins.picture(0), "PNG")


def originals():
    return [cell("pytorch", "default", 500), cell("pytorch", "tuned", 1000)]


def starved(loader="pytorch", recipe="tuned", rate=1000, cores_used=3.8, **more):
    """Returns a row whose step of 20 ms would take 3,200 images a second, and whose workers keep so many cores busy."""
    columns = {"step_ms": 20, "cpu_s_per_sample": cores_used / rate, "usable_cores": 4, "task": "classification"}
    return cell(loader, recipe, rate, stall=max(1 - rate / 3200, 0), **(columns | more))


def shrunk(loader, shrink, rate, **more):
    """Returns a row on a shrunk copy, whose 1,000 images take 3 s to shrink, and 2 s more to convert."""
    size = 1e8 if shrink.startswith("raw") else 2e7
    columns = {"shrink": shrink, "shrink_s": 3, "shrunk_bytes": size, "store_bytes": size}
    return cell(loader, "tuned", rate, **(columns | more))


def advice_on(cells, ending=None, loss=None, transform="imagenet", **race):
    """Returns the advice of a race with a budget of 5 minutes. Each of its copies has that `loss`."""
    race = replace(RACE, **race)
    with tempfile.TemporaryDirectory() as folder:
        job = _finished_loss_job(Path(folder), race.shrinks, loss) if loss else None
        return advice_from(cells, race, ending or Ending(), transform, job)


def _finished_loss_job(folder, shrinks, loss):
    job = LossJob(title="", dataset=None, transform=None, shrinks=shrinks)
    job.output = str(folder / "record.json")
    write_record(Path(job.output), Record(provenance=MACHINE, result=LossResult(losses=dict.fromkeys(shrinks, loss))))
    standins.write_files(job.data, {LossResult.picture(shrink): PICTURE for shrink in shrinks})
    return job
