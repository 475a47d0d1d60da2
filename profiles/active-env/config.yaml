# The default profile without conda: snakemake --cores all --workflow-profile profiles/active-env
keep-going: true
scheduler: greedy
rerun-triggers: [mtime]
ignore-incomplete: true
nolock: true
quiet: [rules, host, reason]
