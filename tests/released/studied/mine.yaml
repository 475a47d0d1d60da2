datasets:
  noise: {kind: random, samples: 128, size: 16}
repeats: 2
seconds: 1
warm_up_seconds: 0
device: cpu
experiments:
  workers: {dataset: noise, loader: pytorch, workers: [0, 1], batch_size: 32, batches: 12}
  tuned: {dataset: noise, loader: pytorch, recipe: tuned, workers: 0, batch_size: 32, batches: 12}
  remote: {dataset: noise, loader: ffcv, storage: s3}
