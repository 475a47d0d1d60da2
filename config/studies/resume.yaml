# Stops each image loader, and checks how it goes on. docs/resuming.md has the results.
datasets:
  noise: {kind: random, samples: 6400, size: 32}
repeats: 1
seconds: 2
ceilings: false
turns: false
loaders:
  StatefulDataLoader: {adapter: adapters/stateful_loader.py, env: ../../envs/torchdata.yaml}
  elastic grain: {adapter: adapters/elastic_grain.py, env: ../../envs/grain.yaml}
  mended litdata: {adapter: litdata, options: {mend_state: true}}
experiments:
  with workers:
    dataset: noise
    loader:
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
    resume: true
  # Those that have a state. Tuned DataLoaders keep their workers between epochs.
  tuned, with ranks:
    {dataset: noise, loader: [torchdata, dali, litdata, mosaic, grain, datasets, tfdata], recipe: tuned, ranks: 2, resume: true}
  other ways: {dataset: noise, loader: [StatefulDataLoader, elastic grain, mended litdata], resume: true}
