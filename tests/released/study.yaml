# Every key that a study of format 1 could have. Its files are made by the test.
extends: smoke
only: {experiment: [all, learns, detects, bounded], loader: [pytorch, older, own], cache: [warm, cold], recipe: [default, tuned]}
repeats: 2
seconds: 1.5
warm_up_seconds: 0
timeout_seconds: 100
memory_limit_mb: 4000
fasterrcnn_size: 64
seed: 3
device: cpu
data_dir: elsewhere
ceilings: true
datasets:
  noise: {kind: random, samples: 64, size: 32, seed: 1, task: classification, varied: true, encoding: png, holdout: 0.1}
  photos: {kind: folder, path: photos, samples: 6, size: 32, seed: 1, skip_unreadable: true, encoding: jpeg, holdout: 0.2}
  cifar: {kind: cifar10, samples: 9, size: 32, seed: 1, url: "http://127.0.0.1:9/a", checksum: &md5 c58f30108f718f92721af3b95e74349a, skip_unreadable: true, holdout: 0.2}
  nette: {kind: imagenette, samples: 9, size: 32, seed: 1, url: "http://127.0.0.1:9/b", checksum: *md5, skip_unreadable: true, holdout: 0.2}
  coco: {kind: coco, path: coco, split: val2017, samples: 9, size: 32, seed: 1, skip_unreadable: true, encoding: jpeg}
  fetched: {kind: coco, url: "http://127.0.0.1:9/c", checksum: *md5, annotations_url: "http://127.0.0.1:9/d", annotations_checksum: *md5}
storages:
  far: {rtt_ms: 120, bandwidth_mb_s: 10}
  ours: {bucket: data, prefix: scratch, endpoint: "http://127.0.0.1:9", region: eu-west-1}
loaders:
  older: {adapter: webdataset, version: "0.2.111", options: {shard_size: 9, shuffle_buffer: 9, prefetch: 3, shuffle_store: false}}
  own: {adapter: released.py, env: pytorch.yaml}
experiments:
  all: {dataset: [noise, photos, cifar, nette], loader: [pytorch, older, own], recipe: tuned, consumer: "step:5ms", batch_size: 4, workers: 1, ranks: 2, cache: cold, repeats: 1, seconds: 1}
  learns: {dataset: photos, loader: pytorch, consumer: resnet18, target_accuracy: 0.5, epochs: 2}
  detects: {dataset: [coco, fetched], loader: pytorch, consumer: fasterrcnn, filter: [[cat, dog]]}
  bounded: {dataset: noise, loader: pytorch, consumer: [h100-resnet50, a100-resnet50], storage: [local, s3, lan, wan, far, ours], batches: 3}
