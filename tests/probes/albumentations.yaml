# A study of its own, so that its env can be made while there is a network.
packages: [albumentations==2.0.8]
device: cpu
datasets:
  photos: {kind: random, varied: true, samples: 67, size: 32}
  boxes: {kind: random, task: detection, samples: 43, size: 32}
experiments:
  labels: {dataset: photos, loader: pytorch, batch_size: 8, transform: "pipelines.py:labels"}
  boxes: {dataset: boxes, loader: pytorch, batch_size: 8, recipe: tuned, transform: "pipelines.py:boxes"}
