# Time to 70% on CIFAR-10, which shows whether a fast loader's shuffle is good enough to learn from. For a GPU.
datasets:
  images: {kind: cifar10, samples: 50000, holdout: 0.1}
repeats: 3
experiments:
  to target:
    dataset: images
    loader: [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets]
    recipe: tuned
    consumer: resnet18
    batch_size: 128
    target_accuracy: 0.7
    epochs: 30
