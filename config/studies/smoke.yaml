# A first try: four libraries on generated images. It shows that the pipeline works.
datasets:
  noise: {kind: random, samples: 1024, size: 64}
repeats: 2
seconds: 2
precision: 15%
experiments:
  workers:
    dataset: noise
    loader: [pytorch, webdataset, ffcv, deeplake]
    workers: [0, 2]
    batch_size: 32
