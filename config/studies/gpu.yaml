# Runs on a GPU every loader and recipe that `advise` can race. docs/gpu.md says how to verify a release with it.
# A loader that the active environment lacks is `unsupported`, and so are two ranks with one GPU.
device: cuda
datasets:
  photos: {kind: random, varied: true, samples: 16384, size: 224}
  few: {kind: random, varied: true, samples: 1024, size: 64, holdout: 0.25}
  pngs: {kind: random, varied: true, samples: 256, size: 64, encoding: png}
  boxes: {kind: random, task: detection, samples: 256, size: 128}
  words: {kind: random, medium: text, samples: 400}
  tones: {kind: random, medium: audio, samples: 128}
  pans: {kind: random, medium: video, samples: 16}
repeats: 1
seconds: 1
fasterrcnn_size: 256
ceilings: false
experiments:
  resnet50:
    dataset: photos
    loader: pytorch
    recipe: [default, tuned, nvjpeg]
    transform: imagenet
    consumer: resnet50
    batch_size: 128
    workers: 12
    seconds: 5
    ceilings: true
  every loader:
    dataset: few
    loader: &images
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
    recipe: &both [default, tuned]
    transform: imagenet
  # DALI, FFCV and tf.data run a transform with operators of their own, so each transform is other code.
  own operators:
    dataset: few
    loader: &own [pytorch, dali, ffcv, tfdata]
    recipe: *both
    transform: [paper, jitter, randaugment]
    consumer: resnet18
  nvjpeg: {dataset: few, loader: pytorch, recipe: nvjpeg, transform: paper, consumer: resnet18}
  shrunk: {dataset: few, loader: *own, recipe: tuned, transform: imagenet, shrink: ["jpeg:96", "raw:96"]}
  png: {dataset: pngs, loader: [pytorch, dali], recipe: tuned, transform: imagenet}
  emulated step: {dataset: few, loader: *own, recipe: tuned, transform: imagenet, consumer: "step:20ms"}
  resuming: {dataset: few, loader: [torchdata, dali], recipe: tuned, transform: imagenet, resume: true}
  boxes: {dataset: boxes, loader: *images, recipe: *both, batch_size: 4}
  detection: {dataset: boxes, loader: [pytorch, dali], recipe: tuned, consumer: fasterrcnn, batch_size: 4}
  validation: {dataset: few, loader: pytorch, recipe: tuned, consumer: resnet18, target_accuracy: 0.9, epochs: 3}
  compiled: {dataset: few, loader: pytorch, recipe: tuned, consumer: alexnet, compile: true}
  two ranks: {dataset: few, loader: *own, recipe: tuned, consumer: resnet18, ranks: 2}
  text:
    dataset: words
    loader: [pytorch, datasets, litdata, mosaic, grain, loaderkit]
    recipe: *both
    consumer: tiny-gpt
  tokens: {dataset: words, loader: pytorch, recipe: tuned, shrink: tokens}
  audio:
    dataset: tones
    loader: [pytorch, webdataset, datasets, spdl, torchdata, lhotse, loaderkit]
    recipe: *both
    consumer: tiny-speech
  video:
    dataset: pans
    loader: [pytorch, pyav, webdataset, spdl, torchdata, dali, loaderkit]
    recipe: *both
    consumer: tiny-video
  shrunk video: {dataset: pans, loader: [pyav, dali], recipe: tuned, shrink: "h264:224"}
  video of JPEGs: {dataset: pans, loader: pyav, recipe: tuned, shrink: "jpeg:224"}
