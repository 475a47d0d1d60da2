"""Showing one rank's batches of images to the audits.

A batch of the wrong type or shape is reported as a fault. The audits then see its ids, but not its images or labels.
"""

import importlib
import pkgutil
from collections.abc import Iterable

import numpy as np
import torch

from loaderbench import audits
from loaderbench.audits.base import Audit, Batches, Case, Sample, first_id
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code, Finding
from loaderkit.feeding.batches import Batch


class Watcher:
    """Holds every audit that applies to a case, and passes the batches on to them."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.case = case
        self.device = device
        self._shape_audit = Audit(case)  # it only collects the faults of types and shapes
        self.audits = [kind(case) for kind in _audit_classes() if kind.applies(case)]
        self.audits.append(self._shape_audit)
        if case.reference:
            self.shape = case.reference.shape
            self.dtype = torch.from_numpy(np.empty(0, case.reference.dtype)).dtype
        else:
            self.shape = (3, case.dataset.size, case.dataset.size)
            self.dtype = torch.float32

    def watch(self, batches: Iterable[Batch], stride: int, limit: int) -> None:
        """Shows the audits an epoch, or `limit` samples of it. They get the pixels of one image in every `stride`."""
        seen: Batches = []
        count = 0
        for batch in batches:
            beat()
            batch = batch.to(self.device)
            ids = batch.ids.reshape(-1).tolist()
            seen.append(ids)
            problem = self._shape_fault(batch, len(ids))
            if problem:
                self._shape_audit.fault(problem.code, problem.message, first_id(ids))
            else:
                for index, sample_id in enumerate(ids):
                    if self.case.has(sample_id):
                        self._show(batch, index, sample_id, with_pixels=(count + index) % stride == 0)
            count += len(ids)
            if count >= limit:
                break
        for audit in self.audits:
            audit.epoch(seen)

    def _show(self, batch: Batch, index: int, sample_id: int, with_pixels: bool) -> None:
        sample = Sample(
            entry=self.case.entries[sample_id],
            labels=batch.labels[index].reshape(-1).tolist(),
            boxes=batch.boxes[index].cpu().numpy() if self.case.dataset.detection else None,
            image=batch.images[index].cpu().numpy() if with_pixels else None,
        )
        for audit in self.audits:
            audit.sample(sample)

    def _shape_fault(self, batch: Batch, count: int) -> Finding | None:
        """Returns what is wrong with the types and shapes of a batch that has so many ids, or None."""
        if not 0 < count <= self.case.batch_size:
            return Finding(Code.WRONG_SHAPE, f"a batch has {count} samples, for a batch size of {self.case.batch_size}")
        images = batch.images
        if images.dtype != self.dtype or images.shape != (count, *self.shape):
            left_as_bytes = images.dtype == torch.uint8 and self.dtype != torch.uint8
            code = Code.NOT_NORMALISED if left_as_bytes else Code.WRONG_SHAPE
            return Finding(code, f"images are {images.dtype} {tuple(images.shape[1:])}, not {self.dtype} {self.shape}")
        labels = batch.labels
        if self.case.dataset.detection:
            labels_fault = _list_fault("labels", labels, torch.int64, count)
            return labels_fault or _list_fault("boxes", batch.boxes, torch.float32, count)
        if not torch.is_tensor(labels) or labels.dtype != torch.int64 or labels.shape != (count,):
            return Finding(Code.WRONG_SHAPE, "labels are not one int64 per image")
        return None


def _list_fault(name: str, tensors: list[torch.Tensor] | None, dtype: torch.dtype, count: int) -> Finding | None:
    if tensors is None or len(tensors) != count or any(tensor.dtype != dtype for tensor in tensors):
        return Finding(Code.WRONG_SHAPE, f"{name} are not one {dtype} tensor per image")
    return None


def _audit_classes() -> list[type[Audit]]:
    """Returns every direct subclass of Audit in this package, in an order that all ranks agree on."""
    for module in pkgutil.iter_modules(audits.__path__):
        importlib.import_module(f"{audits.__name__}.{module.name}")
    return sorted(Audit.__subclasses__(), key=lambda kind: kind.__name__)
