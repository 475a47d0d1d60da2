# The one place to describe your cluster. docs/cluster.md explains each setting.
cluster:
  name: cluster # results are reused only under the same name, partition, GPU type and constraint
  account: null
  partition: null # for audits and timed runs
  cpu_partition: null # for downloads, conversions, figures and loading nodes, if it is another
  gpu_type: null # such as a100
  constraint: null
  gpus_per_node: 2 # 0 runs on CPUs
  cpus_per_node: null # this and the next two cap what a job asks for
  max_memory_mb: null
  max_minutes: null
  exclusive: true # each timed run takes its whole node
  cuda_version: "12.9" # the newest that the GPU nodes' driver supports; the envs need 12.0, and 13.0 for the newest torch

stage_dir: null # node-local scratch to read stores from, such as $TMPDIR
