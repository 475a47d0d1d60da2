"""Calling a transform as it is, whether it is torchvision's, Albumentations' or a plain function."""

import copy
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderkit.dataset.manifest import Target
from loaderkit.errors import UserError
from loaderkit.feeding.randomness import UNSEEDED, Draws, is_beside_the_script
from loaderkit.media.image.seeded_steps import SeededSteps
from loaderkit.media.image.steps import flatten


def is_albumentations(transform: object) -> bool:
    return any(base.__module__.startswith("albumentations") for base in type(transform).__mro__)


class Plain:
    """Runs a transform unchanged on an RGB image and its target. Returns C×H×W pixels and the transformed target."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        self.albumentations = is_albumentations(transform)
        self._steps = SeededSteps(flatten(transform))
        self._pipelines: dict[int, Any] = {}  # each thread's copy of an Albumentations pipeline
        if self.albumentations and not hasattr(transform, "set_random_seed"):
            raise UserError("this Albumentations is too old to be seeded for each worker; use 2.0 or later")

    def __call__(self, image: Image.Image, target: Target, draws: Draws = UNSEEDED) -> tuple[np.ndarray, Target]:
        if is_beside_the_script() and draws.seed is not None and "label" in target and not self.albumentations:
            return as_planes(self._steps(image, draws)), {"label": int(target["label"])}
        with draws.all_as_global(self._steps.only_torch):
            if self.albumentations:
                return self._call_albumentations(image, target, draws)
            return self._call_function(image, target)

    def _call_function(self, image: Image.Image, target: Target) -> tuple[np.ndarray, Target]:
        if "label" in target:
            return as_planes(self.transform(image)), {"label": int(target["label"])}
        result = self.transform(image, as_tensors(image, target))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"for detection a transform returns (image, target), not {type(result).__name__}")
        pixels, moved = result
        return as_planes(pixels), {"labels": np.asarray(moved["labels"]), "boxes": np.asarray(moved["boxes"])}

    def _call_albumentations(self, image: Image.Image, target: Target, draws: Draws) -> tuple[np.ndarray, Target]:
        # A pipeline keeps a sample's state in itself, and has a generator that every forked worker would repeat.
        thread = threading.get_ident()
        if thread not in self._pipelines:
            self._pipelines[thread] = copy.deepcopy(self.transform)
        pipeline = self._pipelines[thread]
        pipeline.set_random_seed(draws.python_generator.getrandbits(32))
        if "label" not in target:
            return _albumentations_with_boxes(pipeline, image, target)
        result = pipeline(image=np.array(image))
        return as_planes(result["image"], arrays_too=True), {"label": int(target["label"])}


def _albumentations_with_boxes(pipeline: Any, image: Image.Image, target: Target) -> tuple[np.ndarray, Target]:
    if "bboxes" not in getattr(pipeline, "processors", ()):
        raise TypeError("for detection an Albumentations pipeline needs `bbox_params`")
    params = pipeline.processors["bboxes"].params
    labels = np.array(target["labels"], np.int64)
    rows = np.column_stack([np.reshape(target["boxes"], (-1, 4)), labels])  # a label stays with its box
    rows = _recode_boxes(rows, "pascal_voc", params.format, image.height, image.width)
    label_fields = dict.fromkeys(params.label_fields or (), labels.tolist())

    result = pipeline(image=np.array(image), bboxes=rows, **label_fields)
    planes = as_planes(result["image"], arrays_too=True)
    rows = _recode_boxes(result["bboxes"], params.format, "pascal_voc", *planes.shape[1:])
    return planes, {"labels": rows[:, 4].astype(np.int64), "boxes": rows[:, :4]}


def _recode_boxes(rows: Any, old_format: str, new_format: str, height: int, width: int) -> np.ndarray:
    """Converts rows of a box and its label between two of Albumentations' formats."""
    from albumentations.core import bbox_utils

    rows = np.array(rows, np.float32).reshape(-1, 5)
    shape = {"height": height, "width": width}
    if old_format != "albumentations":
        rows = bbox_utils.convert_bboxes_to_albumentations(rows, old_format, shape)
    if new_format != "albumentations":
        rows = bbox_utils.convert_bboxes_from_albumentations(rows, new_format, shape)
    return rows


def as_tensors(image: Image.Image, target: Target) -> Target:
    """Returns a detection target as torchvision's v2 transforms take it."""
    from torchvision.tv_tensors import BoundingBoxes

    corners = torch.from_numpy(np.array(target["boxes"], np.float32).reshape(-1, 4))
    boxes = BoundingBoxes(corners, format="XYXY", canvas_size=(image.height, image.width))
    return {"boxes": boxes, "labels": torch.from_numpy(np.array(target["labels"], np.int64))}


def as_planes(result: Any, arrays_too: bool = False) -> np.ndarray:
    """Returns a transform's result as a C×H×W array. With `arrays_too`, the result may be an H×W×C array."""
    if arrays_too and isinstance(result, np.ndarray):
        return np.ascontiguousarray(np.atleast_3d(result).transpose(2, 0, 1))
    if not (torch.is_tensor(result) and result.ndim == 3):
        given = f"a tensor of shape {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise TypeError(f"a transform must return a C×H×W tensor, as after ToTensor(), not {given}")
    return result.detach().contiguous().numpy()


def as_pixels(image: Any) -> np.ndarray | None:
    """Returns a Pillow image or a C×H×W tensor as H×W×3 uint8, or None if it holds anything else."""
    pixels = image.permute(1, 2, 0).contiguous().numpy() if torch.is_tensor(image) else np.array(image)
    return pixels if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) else None
