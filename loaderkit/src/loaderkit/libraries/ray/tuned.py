"""The tuned recipe: each task reads and transforms whole batches, and a bounded number of tasks is under way.

It uses tasks and not actors, because Ray keeps the tasks' processes from one epoch to the next. A pool of actors would
start again, and import torch again, for each epoch.
"""

import math
import time
from typing import Any

import numpy as np
import pyarrow
import ray.data
import torch
from ray.data._internal.execution.backpressure_policy import (
    ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY,
    BackpressurePolicy,
    ConcurrencyCapBackpressurePolicy,
)

from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.ray import blocks, connecting
from loaderkit.libraries.ray.tasks import SentWork, Work
from loaderkit.media.image.batching import BatchFiller

FEWEST_SAMPLES_IN_A_TASK = 64  # a task costs some milliseconds, whatever its size
WINDOW_KEY = "loaderkit.window"
FULL_WINDOW_SLEEP_S = 0.005


def read(request: Request) -> Feed:
    work = Work(request)
    workers = connecting.workers_of(request)
    block_samples = request.batch_size * math.ceil(FEWEST_SAMPLES_IN_A_TASK / request.batch_size)
    window = workers * (1 + request.prefetch)
    in_blocks = (window + 1) * block_samples  # with the block that is being cut into batches
    held_samples = in_blocks + blocks.BATCHES_IN_ITERATOR * request.batch_size
    notes = connecting.connect(request, held_samples * blocks.sample_bytes(request))
    sent = SentWork.of(work, request.ranks)

    # One block of one row for each task. They serve for all epochs, as each worker works out an epoch's order.
    rows = [pyarrow.table({"start": [start]}) for start in range(0, len(work), block_samples)]
    starts = ray.data.from_blocks(rows)
    context = blocks.configure(starts)
    context.target_max_block_size = None  # a task's batches stay in one block
    context.set_config(ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY, [ConcurrencyCapBackpressurePolicy, _Window])
    context.set_config(WINDOW_KEY, window)
    # Ray Data looks for finished tasks only every 0.1 s, and a worker would idle until then. So it submits the whole
    # window, where the cluster can be told to run only `workers` of those tasks at once.
    share = connecting.share_of_cluster(request)
    pool = ray.data.TaskPoolStrategy(size=min(window if share else workers, len(rows)))

    def dataset_for(epoch: int) -> ray.data.Dataset:
        arguments = (sent, epoch, block_samples)
        with blocks.few_retries() as settings:
            return starts.map_batches(
                _load_block, batch_size=None, fn_args=arguments, compute=pool, resources=share, **settings
            )

    return blocks.feed_of(request, dataset_for, len(work), in_blocks, notes)


def _load_block(row: dict[str, np.ndarray], sent: SentWork, epoch: int, block_samples: int) -> dict[str, np.ndarray]:
    """Runs in a worker, and returns the columns of the block that starts at this place in the epoch's order."""
    work = sent.get()
    start = row["start"].item()
    indices = work.order(epoch)[start : start + block_samples]
    stack = BatchFiller(normalise=None, width=0, batch_size=len(indices), device=torch.device("cpu"))
    images, examples = stack(work.files_in(epoch).examples(indices))
    targets = [blocks.target_columns(example) for example in examples]
    columns = {name: np.array([target[name] for target in targets]) for name in targets[0]}
    return {"image": images.numpy(), **columns}


class _Window(BackpressurePolicy):  # type: ignore[misc]
    """Limits the blocks that are being made or are waiting for the rank. Ray's own policies count bytes and CPUs."""

    def can_add_input(self, op: Any) -> bool:
        if not op.input_dependencies:  # the source, which runs no tasks
            return True
        running = op.num_active_tasks()
        waiting = op.internal_output_queue_num_blocks() + len(self._topology[op].output_queue)
        if running + waiting < self._data_context.get_config(WINDOW_KEY):
            return True
        if not running:  # Ray's loop would spin with no task to wait for, and take the GIL from the training thread
            time.sleep(FULL_WINDOW_SLEEP_S)
        return False
