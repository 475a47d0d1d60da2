"""Operations for FFCV's pipelines, as its guide to custom transforms writes them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation

from loaderkit.feeding.batches import Buffers, scale_and_shift
from loaderkit.media.image.steps import Normalise


class InPython(Operation):
    """A step that isn't compiled: `function(batch, indices)`. With a `shape`, it gives uint8 images to later ones."""

    def __init__(self, function: Callable[..., Any], shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.function, self.shape = function, shape

    def declare_state_and_memory(self, state: Any) -> tuple[Any, AllocationQuery | None]:
        memory = AllocationQuery(self.shape, np.dtype("u1")) if self.shape else None
        return replace(state, jit_mode=False, shape=self.shape or state.shape), memory

    def generate_code(self) -> Callable[..., Any]:
        def call(batch: Any, memory: Any, indices: Any) -> Any:
            result = self.function(batch, indices)
            return np.stack(list(result), out=memory) if self.shape else result

        call.with_indices = True  # type: ignore[attr-defined]
        return call


class Finish(Operation):
    """Flip, normalise and cut out in one pass. FFCV's own three operations each copy the batch, byte by byte."""

    def __init__(self, shape: tuple[int, ...], normalise: Normalise, flip: float, cutout: int) -> None:
        """`shape` is a whole batch's, as N×H×W×3."""
        super().__init__()
        self.shape, self.normalise, self.flip, self.cutout = shape, normalise, flip, cutout

    def declare_state_and_memory(self, state: Any) -> tuple[Any, None]:
        return replace(state, jit_mode=False), None  # FFCV's own memory would be overwritten a few batches later

    def generate_code(self) -> Callable[..., Any]:
        (_, height, width, _), chance, side = self.shape, self.flip, self.cutout
        scale, shift = (row.numpy() for row in scale_and_shift(self.normalise, width))
        parallel_range, buffers = Compiler.get_iterator(), Buffers()

        def finish(images: Any, finished: Any) -> None:
            for slot in parallel_range(len(images)):
                # In two dimensions, as FFCV marks numba's own type of a flat byte array as read-only.
                flip, mirrored = np.random.random() < chance, np.empty((1, 3 * width), np.uint8)
                sources, targets = images[slot].reshape(height, -1), finished[slot].reshape(height, -1)
                for line in range(height):
                    source, target = sources[line], targets[line]
                    if flip:
                        for pixel in range(width):
                            for colour in range(3):
                                mirrored[0, 3 * pixel + colour] = source[3 * (width - 1 - pixel) + colour]
                        source = mirrored[0]
                    for place in range(3 * width):
                        target[place] = np.float32(source[place]) * scale[place] + shift[place]
                if side:
                    top, left = np.random.randint(0, height - side + 1), np.random.randint(0, width - side + 1)
                    finished[slot, top : top + side, left : left + side] = 0

        finish.is_parallel = True  # type: ignore[attr-defined]
        compiled = Compiler.compile(finish)

        def call(images: Any, _: None) -> torch.Tensor:
            compiled(images, finished := buffers.take(self.shape))
            return torch.from_numpy(finished)[: len(images)].permute(0, 3, 1, 2)

        return call
