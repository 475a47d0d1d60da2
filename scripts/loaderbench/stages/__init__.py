"""One module per kind of job. Each has `run(job)`, whose return value becomes the job's record."""
