"""A few lines of Python in the place of a job's work, with all else as the pipeline has it."""

import io
import sys
from contextlib import contextmanager

from loaderbench.runner.job_process import JobProcess
from loaderbench.runner.placement import place_store


@contextmanager
def placed(job, scratch):
    """Gives the job's placement, and a function that runs code in it and returns the log and the worker."""
    scratch.mkdir(exist_ok=True)
    with place_store(job, scratch) as placement:

        def run(code):
            log = io.StringIO()
            worker = JobProcess(job, placement, scratch, log, python=[sys.executable, "-c", code])
            worker.output.reader.join()
            worker.process.wait()
            return log.getvalue(), worker

        yield placement, run
