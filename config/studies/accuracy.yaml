# Time to 70% on CIFAR-10, which shows whether a fast loader's shuffle is good enough to learn from, and to 80% on
# Imagenette, which shows what shrinking costs. For a GPU.
datasets:
  images: {kind: cifar10, samples: 50000, holdout: 0.1}
  photos: {kind: imagenette, holdout: 0.1}
repeats: 3
experiments:
  to target:
    dataset: images
    loader:
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
    recipe: tuned
    consumer: resnet18
    batch_size: 128
    target_accuracy: 0.7
    epochs: 30
  # CIFAR-10 is too small to shrink. Each model is validated on images that were not shrunk.
  cost of shrinking:
    dataset: photos
    loader: pytorch
    recipe: tuned
    transform: imagenet
    shrink: [none, jpeg:256, raw:256, jpeg:160]
    consumer: resnet18
    batch_size: 128
    workers: 8
    target_accuracy: 0.8
    epochs: 40
