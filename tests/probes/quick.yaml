# A study with the envs that the quick tests use, so that they can be made while there is a network.
datasets:
  noise: {kind: random}
experiments:
  any: {dataset: noise, loader: pytorch, storage: [local, s3]}
