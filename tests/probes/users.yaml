# Envs such as users train in, for `profile`. A study, so that they can be made while there is a network.
loaders:
  trainers: {adapter: pytorch, env: users/trainers.yaml}
  oldest: {adapter: pytorch, env: users/oldest.yaml}
device: cpu
datasets:
  noise: {kind: random}
experiments:
  any: {dataset: noise, loader: [pytorch, trainers, oldest]}
