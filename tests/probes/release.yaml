# The envs that only the release tests need. A study, so that they can be made while there is a network.
loaders:
  python310: {adapter: pytorch, env: users/python310.yaml}
  fallback: {adapter: pytorch, env: users/fallback.yaml}
device: cpu
datasets:
  noise: {kind: random}
experiments:
  any: {dataset: noise, loader: [python310, fallback]}
