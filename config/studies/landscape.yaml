# All thirteen loaders with both recipes, on the paper's RANDOM at 256 px. Half an hour on 2 cores.
datasets:
  random: {kind: random, samples: 2048, size: 256}
repeats: 1
seconds: 6
precision: 5%
experiments:
  recipes:
    dataset: random
    loader: [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets]
    recipe: [default, tuned]
