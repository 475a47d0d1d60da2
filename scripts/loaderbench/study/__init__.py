"""From a study file to its jobs. It runs inside Snakemake, so it imports no loader library."""
