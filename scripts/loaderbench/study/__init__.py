"""From a study file to its jobs. This package runs inside Snakemake, so it imports no loader library.

plan.py is the way in. study_file.py reads the study, grid.py expands its experiments into cells, and rows.py adds each
cell's jobs through the modules named `*_jobs.py`. builder.py names every job by a digest of what its result depends on,
and order.py sets the order in which the jobs run.
"""
