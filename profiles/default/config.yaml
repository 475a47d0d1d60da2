software-deployment-method: conda
keep-going: true # a failed cell doesn't stop the others
scheduler: greedy # follows the priorities that interleave the repeats
rerun-triggers: [mtime] # a job's name already changes with its code, env and settings
ignore-incomplete: true # a record is renamed into place when it is whole, so one that exists is finished
nolock: true # the pipeline has its own lock, which doesn't outlive a SIGKILL
quiet: [rules, host, reason] # each job prints one line of its own
