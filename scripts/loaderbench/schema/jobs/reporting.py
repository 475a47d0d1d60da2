"""The jobs that turn a study's records into its tables, traces, figures and page. A study has one of each."""

from dataclasses import dataclass

from loaderbench.schema.jobs.base import Job


@dataclass(kw_only=True)
class ReportJob(Job):
    """A job that writes into the study's own folder of results."""

    folder: str


@dataclass(kw_only=True)
class AggregateJob(ReportJob):
    """Gathers the records into the tables and the verdict."""

    stage = "aggregate"

    # A race sets these if its ranking on the originals, or on shrunk copies, is not conclusive. The race also knows of
    # candidates that have yet to run, which the records don't show.
    originals_in_doubt: bool = False
    shrunk_in_doubt: bool = False


@dataclass(kw_only=True)
class TraceJob(ReportJob):
    """Writes each run's timeline for a trace viewer."""

    stage = "trace"


@dataclass(kw_only=True)
class PlotJob(ReportJob):
    """Draws the figures."""

    stage = "plot"


@dataclass(kw_only=True)
class PageJob(ReportJob):
    """Puts the tables and the figures on one page."""

    stage = "page"
