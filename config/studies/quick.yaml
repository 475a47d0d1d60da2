# The default study: the paper's eight libraries in every mode, on generated data, in half an hour on 2 cores.
# Cells that experiments share run once. FFCV compiles for about 15 s in every run, so the side
# experiments leave it out.
datasets:
  noise: {kind: random, samples: 2048, size: 128}
  noise256: {kind: random, samples: 640, size: 256}
  boxes: {kind: random, task: detection, samples: 1024, size: 64}
repeats: 3
seconds: 2
fasterrcnn_size: 64
experiments:
  loaders:
    dataset: noise
    loader: &all [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali]
    repeats: 2
  model: {dataset: noise, loader: [pytorch, dali], consumer: resnet18, batch_size: 16}
  workers: {dataset: noise, loader: &some [pytorch, webdataset, dali], workers: [0, 2], repeats: fewest}
  batch_size: {dataset: noise, loader: *some, batch_size: [16, 64], repeats: fewest}
  filter: {dataset: noise, loader: *all, filter: [[0, 2, 4, 6, 8, 10, 12, 14, 16, 18]], repeats: fewest}
  ranks: {dataset: noise, loader: *all, ranks: 2, repeats: fewest}
  detection: {dataset: boxes, loader: *all, batch_size: 4, repeats: fewest}
  detector: {dataset: boxes, loader: pytorch, consumer: fasterrcnn, batch_size: 4}
  remote: {dataset: noise256, loader: *all, storage: lan, epochs: 2}
  local: {dataset: noise256, loader: [pytorch, webdataset, deeplake], epochs: 2}
