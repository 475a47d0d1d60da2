"""From a study file to the list of jobs. Runs inside Snakemake, so it imports no loader library."""
