# Every image loader with both recipes, on the paper's RANDOM at 256 px. About half an hour on 2 cores.
datasets:
  random: {kind: random, samples: 2048, size: 256}
repeats: 1
seconds: 9
# One run in turns usually does better. This adds runs for a noisy loader, and for those timed apart, as on a GPU.
precision: 10%
experiments:
  recipes:
    dataset: random
    loader:
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
    recipe: [default, tuned]
