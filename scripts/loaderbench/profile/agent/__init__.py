"""The agent: the code that runs inside the user's script, in their Python, which may be 3.8. It needs only torch.

The agent only records events, and `loaderbench profile` draws the conclusions. Until the watch is over, nothing here
may draw a random number, take a sample, or call code of the user's that the script would not have called.

- Getting in: `startup` is the `sitecustomize`, and it calls `hooks` once torch is imported. `compiling` hides them.
- The loop's side: `loop_hooks`, `built_loaders`, `running_epoch`, `learning_hooks`, `loop_waits` and `batch_function`.
- The workers' side: `fetch_hooks` and `fetch_watcher`. `loaderkit_hooks` and `loaderkit_loader` adapt them to
  `loaderkit.DataLoader`.
- Talking to `loaderbench profile`: `events`, `event_log` and `protocol`.
- Timing: `stage_clock`, `stage_timing`, `compose_timing`, `sample_timing`, `transfer_timing` and `gpu_idle`.
- Finding slow lines: `stack_sampler`, `stack_reading`, `hot_lines` and `line_ends`.
- Reading what the watch didn't reach: `rehearsal`, `unread_loaders`, `epoch_setting` and `source_code`.
- Evidence for the checks: `loader_settings`, `fingerprints`, `random_generators`, `read_positions`, `worker_memory`
  and `user_code`.
- Evidence for the checks of delivery: `extents`, `inherited_files`, `kept_batches`, and `stale_workers` with
  `dataset_state`, `planned_changes`, `epoch_loop` and `code_reading`.
- Naming the work for `advise`: `image_work`, `image_work_types`, `transform_source` and `packed_files`.
- Trying other settings: `pause`, `kept_loaders`, `trials` with the `trial_` modules, `emulated_step`, `thread_limits`,
  `batch_comparison` and `batch_values`. `losses` is for `--verify`.
- Stopping without cutting off a file: `shutdown`, `file_writers`, `open_files`, `write_timeouts` and `file_series`.

The folder is flat, and its imports are relative, because it is copied under another name.
"""
