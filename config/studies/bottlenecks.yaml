# Which accelerator can each loader feed, and what does a cold page cache cost? Under ten minutes on 2 cores.
datasets:
  random: {kind: random, samples: 2048, size: 256}
repeats: 2
seconds: 2
experiments:
  plain:
    dataset: random
    loader: pytorch
    # For a batch of 64, the published H100 and A100 steps come to 36 and 70 ms.
    consumer: &steps ["step:15ms", h100-resnet50, a100-resnet50, "step:200ms"]
  tuned: {dataset: random, loader: [pytorch, dali], recipe: tuned, consumer: *steps}
  cache: {dataset: random, loader: [pytorch, dali, grain], recipe: tuned, cache: [warm, cold]}
