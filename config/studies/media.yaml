# Text, audio and video, on generated data. docs/media.md explains them. A quarter of an hour on 2 cores.
datasets:
  words: {kind: random, medium: text, samples: 1600}
  tones: {kind: random, medium: audio, samples: 512}
  pans: {kind: random, medium: video, samples: 48}
repeats: 1
seconds: 2
experiments:
  text: {dataset: words, loader: &text [pytorch, datasets, litdata, mosaic, grain, loaderkit], recipe: [default, tuned]}
  tokens: {dataset: words, loader: *text, recipe: tuned, shrink: tokens, ceilings: false}
  audio: {dataset: tones, loader: [pytorch, webdataset, datasets, spdl, lhotse, loaderkit], recipe: [default, tuned]}
  video: {dataset: pans, loader: [pytorch, pyav, webdataset, spdl, dali, loaderkit], recipe: [default, tuned]}
  shrunk video: {dataset: pans, loader: [pytorch, pyav], recipe: tuned, shrink: "jpeg:256", ceilings: false}
  language model: {dataset: words, loader: pytorch, recipe: tuned, consumer: tiny-gpt, batches: 12, ceilings: false}
  speech model: {dataset: tones, loader: pytorch, recipe: tuned, consumer: tiny-speech, ceilings: false}
  video model: {dataset: pans, loader: pyav, recipe: tuned, consumer: tiny-video, epochs: 3, ceilings: false}
