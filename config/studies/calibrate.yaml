# Is the harness right? Writes calibration.csv. Run nothing else meanwhile.
datasets:
  tiny: {kind: random, samples: 10000, size: 8}
  many: {kind: random, samples: 18000, size: 8}
  noise: {kind: random, samples: 8192, size: 96}
repeats: 2
seconds: 2
ceilings: false
loaders:
  steady: {adapter: adapters/paced.py, options: {samples_per_s: 1000}}
  bursty: {adapter: adapters/paced.py, options: {samples_per_s: 1000, burst: 25}}
  slow to start: {adapter: adapters/paced.py, options: {samples_per_s: 1000, start_s: 3}}
  deeply prefetching: {adapter: adapters/paced.py, options: {samples_per_s: 1000, queue: 200}}
  behind a slow first step: {adapter: adapters/pooled.py, options: {samples_per_s: 1000, hold_s: 5}}
  nearly fast enough: {adapter: adapters/pooled.py, options: {samples_per_s: 1000, hold_s: 5}}
  computing: {adapter: adapters/paced.py, options: {samples_per_s: 1000, spin: true}}
  computing faster: {adapter: adapters/paced.py, options: {samples_per_s: 2000, spin: true}}
  instant: {adapter: adapters/paced.py}
  pytorch again: {adapter: pytorch}
experiments:
  known rates: {dataset: tiny, loader: [steady, bursty, slow to start], batch_size: 10, workers: 0}
  # These two are frozen in turns. Those that sleep must be found out, and timed apart.
  in turns: {dataset: tiny, loader: [computing, computing faster], batch_size: 10, workers: 0}
  # A consumer at twice the loader's pace takes two seconds to empty its queue.
  a full queue: {dataset: tiny, loader: deeply prefetching, consumer: "step:5ms", batch_size: 10, workers: 0}
  # The consumer finds the queues of 16 workers full. They give 70% of what it wants, or 95%.
  a slow first step: {dataset: many, loader: behind a slow first step, consumer: "step:70ms", batch_size: 100, workers: 16}
  close rates: {dataset: many, loader: nearly fast enough, consumer: "step:95ms", batch_size: 100, workers: 16}
  harness cost: {dataset: tiny, loader: instant, batch_size: 10, workers: 0, epochs: 100}
  short window:
    dataset: noise
    loader: &all
      [pytorch, torchdata, hub, ffcv, webdataset, squirrel, deeplake, dali, litdata, mosaic, spdl, grain, datasets, loaderkit, tfdata, ray]
  long run: {dataset: noise, loader: *all, epochs: 3}
  twins: {dataset: noise, loader: [pytorch, pytorch again], batch_size: 32, repeats: 4}
