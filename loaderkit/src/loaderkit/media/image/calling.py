"""Calling a transform as it is, whether it is torchvision's, Albumentations' or a plain function."""

import copy
import random
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image

from loaderkit.dataset.manifest import Target, UserError


def is_albumentations(transform: object) -> bool:
    return any(each.__module__.startswith("albumentations") for each in type(transform).__mro__)


class Plain:
    """From an RGB image and its target to C×H×W pixels and theirs."""

    def __init__(self, transform: Any) -> None:
        self.transform, self.albumentations = transform, is_albumentations(transform)
        self.copies: dict[int, Any] = {}
        if self.albumentations and not hasattr(transform, "set_random_seed"):
            raise UserError("this Albumentations is too old to be seeded for each worker; use 2.0 or later")

    def __call__(self, image: Image.Image, target: Target) -> tuple[np.ndarray, Target]:
        if self.albumentations:
            return self._albumentations(image, target)
        if "label" in target:
            return as_planes(self.transform(image)), {"label": int(target["label"])}
        result = self.transform(image, as_tensors(image, target))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"for detection a transform returns (image, target), not {type(result).__name__}")
        return as_planes(result[0]), {key: np.asarray(result[1][key]) for key in ("labels", "boxes")}

    def _albumentations(self, image: Image.Image, target: Target) -> tuple[np.ndarray, Target]:
        from albumentations.core import bbox_utils

        # A pipeline keeps a sample's state in itself, and has a generator that every forked worker would repeat.
        if (thread := threading.get_ident()) not in self.copies:
            self.copies[thread] = copy.deepcopy(self.transform)
        pipeline = self.copies[thread]
        pipeline.set_random_seed(random.getrandbits(32))
        if "label" in target:
            return as_planes(pipeline(image=np.array(image))["image"], True), {"label": int(target["label"])}
        if "bboxes" not in getattr(pipeline, "processors", ()):
            raise TypeError("for detection an Albumentations pipeline needs `bbox_params`")
        params, labels = pipeline.processors["bboxes"].params, np.array(target["labels"], np.int64)

        def recode(boxes: Any, old: str, new: str, height: int, width: int) -> np.ndarray:
            boxes, shape = np.array(boxes, np.float32).reshape(-1, 5), {"height": height, "width": width}
            if old != "albumentations":
                boxes = bbox_utils.convert_bboxes_to_albumentations(boxes, old, shape)
            return (
                boxes if new == "albumentations" else bbox_utils.convert_bboxes_from_albumentations(boxes, new, shape)
            )

        rows = np.column_stack([np.reshape(target["boxes"], (-1, 4)), labels])  # a label stays with its box
        fields = dict.fromkeys(params.label_fields or (), labels.tolist())
        result = pipeline(
            image=np.array(image), bboxes=recode(rows, "pascal_voc", params.format, *image.size[::-1]), **fields
        )
        planes = as_planes(result["image"], True)
        rows = recode(result["bboxes"], params.format, "pascal_voc", *planes.shape[1:])
        return planes, {"labels": rows[:, 4].astype(np.int64), "boxes": rows[:, :4]}


def as_tensors(image: Image.Image, target: Target) -> Target:
    """A detection target as torchvision's v2 transforms take it."""
    from torchvision.tv_tensors import BoundingBoxes

    corners = torch.from_numpy(np.array(target["boxes"], np.float32).reshape(-1, 4))
    boxes = BoundingBoxes(corners, format="XYXY", canvas_size=(image.height, image.width))
    return {"boxes": boxes, "labels": torch.from_numpy(np.array(target["labels"], np.int64))}


def as_planes(result: Any, arrays_too: bool = False) -> np.ndarray:
    if arrays_too and isinstance(result, np.ndarray):
        return np.ascontiguousarray(np.atleast_3d(result).transpose(2, 0, 1))
    if not (torch.is_tensor(result) and result.ndim == 3):
        found = f"a tensor of shape {tuple(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise TypeError(f"a transform must return a C×H×W tensor, as after ToTensor(), not {found}")
    return result.detach().contiguous().numpy()
