# One node against two, on a SLURM cluster: loaderbench run nodes --profile profiles/slurm
datasets:
  random: {kind: random, samples: 4096, size: 128}
repeats: 3
seconds: 5
ceilings: false
turns: false
experiments:
  # `ranks` counts those of all nodes. Each loader is also run with one node's share, for its efficiency.
  scaling: {dataset: random, loader: [pytorch, webdataset, litdata, mosaic], nodes: 2, ranks: 2}
