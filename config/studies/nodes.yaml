# One node against two, and a loading node, on a SLURM cluster: loaderbench run nodes --profile profiles/slurm
datasets:
  random: {kind: random, samples: 4096, size: 128}
repeats: 3
seconds: 5
ceilings: false
turns: false
experiments:
  # `ranks` counts those of all nodes. Each loader is also run with one node's share, for its efficiency.
  scaling: {dataset: random, loader: [pytorch, webdataset, litdata, mosaic], nodes: 2, ranks: 2}
  # Ray on a further node that only loads. Its gain is over the fastest cell that loads on the ranks' node.
  here: {dataset: random, loader: [pytorch, ray], recipe: tuned, workers: 1}
  elsewhere: {dataset: random, loader: ray, recipe: tuned, workers: 1, loading_nodes: 1}
