# Tries every CUDA path, which is how to verify a release on a GPU. docs/gpu.md says how to read it.
# A loader that the active environment lacks is `unsupported`, and so are two ranks with one GPU.
device: cuda
datasets:
  photos: {kind: random, varied: true, samples: 16384, size: 224}
  few: {kind: random, varied: true, samples: 1024, size: 64, holdout: 0.25}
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
  # With threads a batch is filled in pinned memory. DALI and FFCV have operators of their own.
  other ways to the device: {dataset: few, loader: [grain, torchdata, spdl], recipe: tuned}
  own operators: {dataset: few, loader: [dali, ffcv], recipe: [default, tuned], consumer: resnet18}
  detection: {dataset: boxes, loader: [pytorch, dali], recipe: tuned, consumer: fasterrcnn, batch_size: 4}
  validation: {dataset: few, loader: pytorch, recipe: tuned, consumer: resnet18, target_accuracy: 0.9, epochs: 3}
  compiled: {dataset: few, loader: pytorch, recipe: tuned, consumer: alexnet, compile: true}
  two ranks: {dataset: few, loader: pytorch, recipe: tuned, consumer: resnet18, ranks: 2}
  text: {dataset: words, loader: pytorch, recipe: [default, tuned], consumer: tiny-gpt}
  audio: {dataset: tones, loader: pytorch, recipe: tuned, consumer: tiny-speech}
  video: {dataset: pans, loader: [pyav, dali], recipe: tuned, consumer: tiny-video}
