# Plausible mistakes with the real libraries, each beside the right way. The audit finds the mistakes invalid.
# docs/pitfalls.md explains them. A few minutes on 2 cores.
datasets:
  noise: {kind: random, samples: 6432, size: 32}
  phone: {kind: random, medium: video, varied: true, samples: 24, size: 112} # with a variable frame rate
repeats: 2
seconds: 1
ceilings: false
loaders:
  resampled shards: {adapter: adapters/resampled_shards.py, env: ../../envs/webdataset.yaml}
  unseeded shuffle: {adapter: adapters/unseeded_shuffle.py, env: ../../envs/squirrel.yaml}
  default last batch: {adapter: adapters/default_last_batch.py, env: ../../envs/dali.yaml}
  tiny buffer: {adapter: webdataset, options: {shard_size: 322, shuffle_buffer: 16, shuffle_store: false}}
  large buffer: {adapter: webdataset, options: {shard_size: 322, shuffle_buffer: 1000, shuffle_store: false}}
  sorted chunks: {adapter: litdata, options: {shard_size: 322, shuffle_store: false}}
  local rank: {adapter: adapters/local_rank.py}
  chunks by node: {adapter: litdata, options: {keep_to_nodes: true}}
  approximate seeking: {adapter: pytorch, options: {seek_mode: approximate}}
experiments:
  WebDataset's shards: {dataset: noise, loader: [resampled shards, webdataset]}
  Squirrel's shuffle: {dataset: noise, loader: [unseeded shuffle, squirrel]}
  DALI's last batch: {dataset: noise, loader: [default last batch, dali]}
  shuffle buffer: {dataset: noise, loader: [tiny buffer, large buffer]}
  LitData's order: {dataset: noise, loader: [sorted chunks, litdata]}
  torchcodec's seeking: {dataset: phone, loader: [approximate seeking, pytorch]}
  # Only on a cluster.
  a sampler's rank: {dataset: noise, loader: [local rank, pytorch], nodes: 2, ranks: 2}
  LitData's nodes: {dataset: noise, loader: [chunks by node, litdata], nodes: 2, ranks: 2}
