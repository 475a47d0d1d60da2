"""Seeding FFCV's operations for each image.

They draw from numba's generators, of which each thread has its own, and which FFCV never seeds. Here the thread that
gets an image first seeds its generator with that image's seed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation

from loaderkit.feeding.randomness import derive_seed
from loaderkit.libraries.ffcv.store import IMAGE_COLUMN, read_table

SeedsOf = Callable[[np.ndarray], np.ndarray]  # from the indices of a batch's images to their seeds


def table_with_seeds(path: str) -> np.ndarray:
    """Returns a writable copy of the file's table, in which each image also has a "seed".

    A compiled decoder sees nothing else that can change between epochs.
    """
    stored: Any = read_table(path)
    image_fields = stored.dtype[IMAGE_COLUMN].names
    image_type = [(name, stored.dtype[IMAGE_COLUMN][name]) for name in image_fields] + [("seed", np.uint32)]
    other_columns = [name for name in stored.dtype.names if name != IMAGE_COLUMN]
    row_type = [(IMAGE_COLUMN, image_type)] + [(name, stored.dtype[name]) for name in other_columns]
    table = np.zeros(len(stored), np.dtype(row_type, align=True))
    for name in image_fields:
        table[IMAGE_COLUMN][name] = stored[IMAGE_COLUMN][name]
    for name in other_columns:
        table[name] = stored[name]
    return table


class Seeds:
    """Each image's seed for the present epoch. The decoder uses it as it is."""

    def __init__(self, column: np.ndarray) -> None:
        self.column = column
        self.operations = 0  # how many have asked for seeds

    def draw(self, epoch_seed: int) -> None:
        self.column[:] = np.random.default_rng(epoch_seed).integers(2**32, size=len(self.column), dtype=np.uint32)

    def for_next_operation(self) -> SeedsOf:
        """Returns seeds that differ from the decoder's and from every other operation's."""
        self.operations += 1
        mask = np.uint32(derive_seed(self.operations))
        return lambda indices: self.column[indices] ^ mask


def _for_one_thread(function: Any) -> Any:
    function.is_parallel = False
    return Compiler.compile(function)


class SeededCropDecoder(RandomResizedCropRGBImageDecoder):
    """FFCV's own decoder, called for one image at a time."""

    def generate_code(self) -> Callable[..., Any]:
        decode_one = _for_one_thread(super().generate_code())
        parallel_range = Compiler.get_iterator()

        def decode(indices: Any, memory: Any, metadata: Any, state: Any) -> Any:
            crops, whole_images = memory
            for slot in parallel_range(len(indices)):
                np.random.seed(metadata[indices[slot]]["seed"])
                only = slice(np.int64(slot), np.int64(slot) + 1)
                decode_one(indices[only], (crops[only], whole_images[only]), metadata, state)
            return crops[: len(indices)]

        decode.is_parallel = True  # type: ignore[attr-defined]
        return decode


class Seeded(Operation):
    """One of FFCV's own random operations, called for one image at a time.

    `in_place` says whether it changes the images that it is given, or writes them to its own memory.
    """

    def __init__(self, operation: Operation, seeds_of: SeedsOf, in_place: bool = True) -> None:
        super().__init__()
        self.operation = operation
        self.seeds_of = seeds_of
        self.in_place = in_place

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery | None]:
        memory = None if self.in_place else AllocationQuery(state.shape, state.dtype)
        return replace(state, jit_mode=False), memory  # compiled code couldn't look the seeds up

    def generate_code(self) -> Callable[..., Any]:
        change_one = _for_one_thread(self.operation.generate_code())
        parallel_range = Compiler.get_iterator()

        def change_all(images: Any, results: Any, seeds: Any) -> None:
            for slot in parallel_range(len(images)):
                np.random.seed(seeds[slot])
                only = slice(np.int64(slot), np.int64(slot) + 1)
                change_one(images[only], results[only])

        change_all.is_parallel = True  # type: ignore[attr-defined]
        compiled = Compiler.compile(change_all)

        def call(images: Any, memory: Any, indices: Any) -> Any:
            results = images if self.in_place else memory
            compiled(images, results, self.seeds_of(indices))
            return results

        call.with_indices = True  # type: ignore[attr-defined]
        return call
