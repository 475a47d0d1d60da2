# snakemake --profile profiles/slurm --config study=paper
executor: slurm
configfile: profiles/slurm/site.yaml
jobs: 100
retries: 2 # each with twice the memory and time
latency-wait: 60
