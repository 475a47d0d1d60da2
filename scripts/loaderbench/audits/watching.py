"""Showing one rank's batches to the audits. A batch of the wrong type or shape is a fault, and only its ids count."""

import importlib
import pkgutil
from collections.abc import Iterable

import numpy as np
import torch

from loaderbench import audits
from loaderbench.audits.base import Audit, Case, Sample
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code, Finding
from loaderkit.feeding.batches import Batch


class Watcher:
    def __init__(self, case: Case, device: torch.device) -> None:
        for module in pkgutil.iter_modules(audits.__path__):
            importlib.import_module(f"{audits.__name__}.{module.name}")
        kinds = sorted(Audit.__subclasses__(), key=lambda kind: kind.__name__)
        self.case, self.device, self.shapes = case, device, Audit(case)
        self.audits = [*(kind(case) for kind in kinds if kind.applies(case)), self.shapes]
        size, reference = case.dataset.size, case.reference
        self.shape = reference.shape if reference else (3, size, size)
        self.dtype = torch.from_numpy(np.empty(0, reference.dtype if reference else np.float32)).dtype

    def watch(self, batches: Iterable[Batch], stride: int, limit: int) -> None:
        """An epoch, or `limit` samples of it. The pixels of every `stride`th are looked at."""
        seen: list[list[int]] = []
        count = 0
        for batch in batches:
            beat()
            batch = batch.to(self.device)
            seen.append(ids := batch.ids.reshape(-1).tolist())
            if found := self._shape_fault(batch, len(ids)):
                self.shapes.fault(found.code, found.message, ids[0] if ids else -1)
            for index, sample_id in enumerate([] if found else ids):
                if 0 <= sample_id < len(self.case.entries):  # any other is counted as unexpected
                    self._show(batch, index, sample_id, (count + index) % stride == 0)
            if (count := count + len(ids)) >= limit:
                break
        for audit in self.audits:
            audit.epoch(seen)

    def _show(self, batch: Batch, index: int, sample_id: int, with_pixels: bool) -> None:
        image = batch.images[index].cpu().numpy() if with_pixels else None
        boxes = batch.boxes[index].cpu().numpy() if self.case.dataset.detection else None
        sample = Sample(self.case.entries[sample_id], batch.labels[index].reshape(-1).tolist(), boxes, image)
        for audit in self.audits:
            audit.sample(sample)

    def _shape_fault(self, batch: Batch, count: int) -> Finding | None:
        images, labels = batch.images, batch.labels
        if not 0 < count <= self.case.batch_size:
            return Finding(Code.WRONG_SHAPE, f"a batch has {count} samples, for a batch size of {self.case.batch_size}")
        if images.dtype != self.dtype or images.shape != (count, *self.shape):
            code = Code.NOT_NORMALISED if images.dtype == torch.uint8 != self.dtype else Code.WRONG_SHAPE
            return Finding(code, f"images are {images.dtype} {tuple(images.shape[1:])}, not {self.dtype} {self.shape}")
        if not self.case.dataset.detection:
            right = torch.is_tensor(labels) and (labels.dtype, labels.shape) == (torch.int64, (count,))
            return None if right else Finding(Code.WRONG_SHAPE, "labels are not one int64 per image")
        for name, tensors, dtype in (("labels", labels, torch.int64), ("boxes", batch.boxes, torch.float32)):
            if tensors is None or [tensor.dtype for tensor in tensors] != [dtype] * count:
                return Finding(Code.WRONG_SHAPE, f"{name} are not one {dtype} tensor per image")
        return None
