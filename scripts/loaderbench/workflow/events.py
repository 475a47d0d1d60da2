"""Following the starts and ends of jobs, by the events that Snakemake logs."""

import logging
from collections.abc import Callable

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from loaderbench.schema.jobs import Job
from loaderbench.schema.plan import Plan

# Snakemake's lines that only repeat what the progress display says.
CHATTER = ("Select jobs", "Execute ", "Activating conda", "Finished jobid", "Restored previous version")

Listener = Callable[[Job], None]


def follow_jobs(
    plan: Plan, started: Listener, finished: Listener, failed: Listener, is_interrupted: Callable[[], bool]
) -> None:
    """Calls the listeners for each job of the plan from now on. A job that an interruption ends has not failed."""
    by_output = {job.output: job for job in plan.jobs.values()}
    by_number: dict[int, Job] = {}

    def follow(record: logging.LogRecord) -> bool:
        """Returns whether the record is worth showing."""
        facts = vars(record)
        event = facts.get("event")
        if event == LogEvent.JOB_INFO:
            for path in facts["output"]:
                job = by_output.get(path.removesuffix(" (update)"))
                if job:
                    by_number[facts["jobid"]] = job
                    started(job)
        elif event == LogEvent.JOB_FINISHED and facts["job_id"] in by_number:
            finished(by_number[facts["job_id"]])
        elif event == LogEvent.JOB_ERROR and facts["jobid"] in by_number:
            if is_interrupted():
                return False
            failed(by_number[facts["jobid"]])
        return record.levelno > logging.WARNING or not str(record.msg).startswith(CHATTER)

    logger.addFilter(follow)
