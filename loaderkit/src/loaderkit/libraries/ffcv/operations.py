"""Operations for FFCV's pipelines, as its guide to custom transforms writes them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation

from loaderkit.feeding.batches import Buffers
from loaderkit.libraries.ffcv.seeding import SeedsOf
from loaderkit.media.image.batching import scale_and_shift
from loaderkit.media.image.steps import Normalise


class InPython(Operation):
    """An uncompiled step that calls `function(batch, indices)`.

    With a `shape`, the function returns uint8 images of that shape, which are stacked for the next operation.
    """

    def __init__(self, function: Callable[..., Any], shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.function = function
        self.shape = shape

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery | None]:
        memory = AllocationQuery(self.shape, np.dtype("u1")) if self.shape else None
        return replace(state, jit_mode=False, shape=self.shape or state.shape), memory

    def generate_code(self) -> Callable[..., Any]:
        def call(batch: Any, memory: Any, indices: Any) -> Any:
            result = self.function(batch, indices)
            return np.stack(list(result), out=memory) if self.shape else result

        call.with_indices = True  # type: ignore[attr-defined]
        return call


class CompiledApart(Operation):
    """One of FFCV's compiled operations, called from Python.

    FFCV loops for ever over a pipeline in which a compiled operation follows one that isn't.
    """

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.operation = operation

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery | None]:
        state, memory = self.operation.declare_state_and_memory(state)
        return replace(state, jit_mode=False), memory

    def generate_code(self) -> Callable[..., Any]:
        return Compiler.compile(self.operation.generate_code())


class Finish(Operation):
    """Flips, normalises and cuts out in one pass. FFCV's own three operations each copy the batch, byte by byte."""

    def __init__(
        self, shape: tuple[int, ...], normalise: Normalise, flip: float, cutout: int, seeds_of: SeedsOf
    ) -> None:
        super().__init__()
        self.shape = shape  # of a whole batch, as N×H×W×3
        self.normalise = normalise
        self.flip = flip
        self.cutout = cutout
        self.seeds_of = seeds_of

    def declare_state_and_memory(self, state: Any) -> tuple[Any, None]:
        return replace(state, jit_mode=False), None  # FFCV's own memory would be overwritten a few batches later

    def generate_code(self) -> Callable[..., Any]:
        _, height, width, _ = self.shape
        finish = self._compile()
        buffers = Buffers()

        def call(images: Any, _: None, indices: Any) -> torch.Tensor:
            # One generator for the batch costs less than seeding numba's for each image.
            generator = np.random.default_rng(self.seeds_of(indices))
            flips = generator.random(len(images)) < self.flip
            tops = generator.integers(height - self.cutout + 1, size=len(images))
            lefts = generator.integers(width - self.cutout + 1, size=len(images))
            finished = buffers.take(self.shape)
            finish(images, finished, flips, tops, lefts)
            return torch.from_numpy(finished)[: len(images)].permute(0, 3, 1, 2)

        call.with_indices = True  # type: ignore[attr-defined]
        return call

    def _compile(self) -> Callable[..., None]:
        _, height, width, _ = self.shape
        side = self.cutout
        scale, shift = (row.numpy() for row in scale_and_shift(self.normalise, width))
        parallel_range = Compiler.get_iterator()

        def finish(images: Any, finished: Any, flips: Any, tops: Any, lefts: Any) -> None:
            for slot in parallel_range(len(images)):
                # In two dimensions, as FFCV marks numba's own type of a flat byte array as read-only.
                mirrored = np.empty((1, 3 * width), np.uint8)
                sources = images[slot].reshape(height, -1)
                targets = finished[slot].reshape(height, -1)
                flip = flips[slot]
                for line in range(height):
                    source = sources[line]
                    target = targets[line]
                    if flip:
                        for pixel in range(width):
                            for colour in range(3):
                                mirrored[0, 3 * pixel + colour] = source[3 * (width - 1 - pixel) + colour]
                        source = mirrored[0]
                    for place in range(3 * width):
                        target[place] = np.float32(source[place]) * scale[place] + shift[place]
                if side:
                    top = tops[slot]
                    left = lefts[slot]
                    finished[slot, top : top + side, left : left + side] = 0

        finish.is_parallel = True  # type: ignore[attr-defined]
        return Compiler.compile(finish)
