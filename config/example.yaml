# A loaderbench study. Run it with: loaderbench run <this file>
# Paths are relative to this file. Change it and run it again, and only what is new is measured.

datasets:
  # Generated images, so that this runs as it is.
  mine: {kind: random, samples: 2048, size: 224}
  # Your own, which is only read. `loaderbench init --from PATH` writes its entry.
  # mine: {kind: folder, path: photos/, size: 224}
  # mine: {kind: coco, path: coco/, split: val2017, size: 224}

repeats: 3 # fresh processes per cell; more of them narrow the intervals
seconds: 5 # the shortest timed window
# packages: [albumentations] # what your own transform or model imports

# Your own adapter, or a shipped loader with another version or other options:
# loaders:
#   big_shards: {adapter: webdataset, options: {shard_size: 2000}}
#   older: {adapter: webdataset, version: "0.2.111"}
#   my_loader: {adapter: my_loader.py, env: my_loader.yaml}

experiments:
  compare: # each key takes a value or a list, and the cells are their product
    dataset: mine
    loader: [pytorch, webdataset] # `loaderbench list` shows all
    recipe: [default, tuned]
    transform: imagenet # or jitter, randaugment, paper, or your own: augment.py:train_transform
    workers: 2
    batch_size: 64
    consumer: none # or resnet50, model.py:build, or an emulated step:36ms or h100-resnet50
    # ranks: [1, 2]
    # storage: [local, lan] # lan and wan are emulated links to an embedded S3 server
    # cache: [warm, cold]
    # filter: [[roses, tulips]]
