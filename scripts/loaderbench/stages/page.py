"""The stage that writes report.html: the whole study in one file that needs no network."""

from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderbench.report.page import render_page
from loaderbench.report.verdict import read_verdict
from loaderbench.results.tables import read_tables
from loaderbench.schema.jobs import PageJob
from loaderbench.schema.records import Result


def run(job: PageJob) -> Result:
    folder = Path(job.folder)
    page = render_page(read_tables(folder), read_verdict(folder), figures_folder=folder / "figures")
    write_atomically(folder / "report.html", page)
    return Result()
