# What every loader must get right, on small generated datasets. `loaderbench check` audits these cells.
# No count divides by ranks × workers × batch size.
datasets:
  photos: {kind: random, varied: true, samples: 67, size: 32}
  pngs: {kind: random, varied: true, samples: 37, size: 32, encoding: png}
  noise: {kind: random, samples: 141, size: 32}
  boxes: {kind: random, task: detection, samples: 43, size: 32}
repeats: 1
ceilings: false
experiments:
  varied sizes:
    dataset: photos
    loader: &all
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
    batch_size: 8
  a filter, with no workers: {dataset: noise, loader: *all, workers: 0, batch_size: 4, filter: [[0, 7, 13]]}
  two ranks: {dataset: photos, loader: *all, ranks: 2, batch_size: 11}
  boxes, two ranks and a filter: {dataset: boxes, loader: *all, ranks: 2, batch_size: 2, filter: [[1, 2, 3, 5, 8]]}
  S3: {dataset: noise, loader: *all, storage: s3, batch_size: 16}
  tuned: {dataset: noise, loader: *all, recipe: tuned, batch_size: 8}
  tuned, on PNGs: {dataset: pngs, loader: *all, recipe: tuned, workers: 0, batch_size: 8}
  tuned, on boxes: {dataset: boxes, loader: *all, recipe: tuned, workers: 1, batch_size: 3}
  tuned, on boxes from S3 with two ranks and a filter:
    {dataset: boxes, loader: *all, recipe: tuned, storage: s3, ranks: 2, batch_size: 2, filter: [[1, 2, 3, 5, 8]]}
