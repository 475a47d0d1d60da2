# The envs that test_media.py needs.
datasets:
  text: {kind: random, medium: text}
  audio: {kind: random, medium: audio}
  video: {kind: random, medium: video}
loaders:
  dali on a CPU: {adapter: ../adapters/dali_anywhere.py, env: ../../envs/dali.yaml}
experiments:
  text: {dataset: text, loader: [pytorch, datasets, litdata, mosaic, grain]}
  audio: {dataset: audio, loader: [pytorch, webdataset, datasets, spdl, torchdata, lhotse]}
  video: {dataset: video, loader: dali on a CPU}
