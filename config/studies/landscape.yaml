# All thirteen loaders with both recipes, on the paper's RANDOM at 256 px. Twenty minutes on 2 cores.
datasets:
  random: {kind: random, samples: 2048, size: 256}
repeats: 1
seconds: 10
experiments:
  recipes:
    dataset: random
    loader: [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets]
    recipe: [default, tuned]
