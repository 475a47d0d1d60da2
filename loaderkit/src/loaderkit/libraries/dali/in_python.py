"""Python's part in DALI's graph, with random numbers that a resumed run repeats."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from loaderkit.feeding.randomness import derive_seed
from loaderkit.feeding.request import Request
from loaderkit.feeding.threads import use_one_thread


class InPython:
    """Adds Python functions to one pipeline, and gives each call of them a seed.

    DALI reads ahead into the next epoch, so a seed comes from the number of the batch, counted over all epochs.
    """

    def __init__(self, request: Request, first_step: int) -> None:
        self.request = request
        self.first_step = first_step
        self.functions = 0  # how many have been added, so that each gets different seeds

    def map(self, function: Callable[..., tuple[Any, ...]], inputs: list[Any], layouts: list[str]) -> Any:
        """Returns the nodes for the results of `function(*inputs, seed)`, which have these layouts.

        DALI would call it for one sample after another, so it is given the batch, and threads of its own.
        """
        pool = ThreadPoolExecutor(max(self.request.workers, 1), initializer=use_one_thread)
        seeds = self._seeds_of_each_batch()

        def for_batch(*columns: Any) -> Any:
            results = pool.map(function, *columns, next(seeds))
            outputs = tuple(list(column) for column in zip(*results, strict=True))
            return outputs if len(outputs) > 1 else outputs[0]

        return fn.python_function(
            *inputs, function=for_batch, batch_processing=True, num_outputs=len(layouts), output_layouts=layouts
        )

    def source(self, function: Callable[[int], np.ndarray]) -> Any:
        """Returns the node for the floats that `function(seed)` draws for each sample."""
        seeds = self._seeds_of_each_batch()
        # DALI can't know that the seeds go on from the right batch after a checkpoint.
        warnings.filterwarnings("ignore", "Checkpointing enabled in a pipeline with external source")
        return fn.external_source(lambda: [function(seed) for seed in next(seeds)], dtype=types.FLOAT)

    def _seeds_of_each_batch(self) -> Iterator[list[int]]:
        self.functions += 1
        base = derive_seed(self.request.seed, self.request.rank, self.functions)
        slots = range(self.request.batch_size)
        return ([derive_seed(base, step, slot) for slot in slots] for step in itertools.count(self.first_step))
