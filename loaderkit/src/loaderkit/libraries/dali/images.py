"""Images through one graph of DALI's, which reads on from each epoch into the next."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from nvidia.dali import pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from loaderkit.dataset.loose_files import list_files
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.feeds import InSequence, Reading, Start
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.dali import operators, readers, s3
from loaderkit.libraries.dali.in_python import InPython
from loaderkit.media.image.batching import detection_batch
from loaderkit.media.image.operators import all_in_python, divide
from loaderkit.media.image.steps import draws_only_from_torch
from loaderkit.media.transform import Transform


def read(request: Request, last_batch: Any = LastBatchPolicy.PARTIAL) -> Feed:
    # A partial last batch could leave one rank a step short, so ranks fill theirs up.
    graph = Graph(request, last_batch if request.ranks == 1 else LastBatchPolicy.FILL)
    division = graph.division
    epochs = InSequence(graph.start_reading)
    has_jpegs = request.dataset.encoding in ("jpeg", "mixed")
    gpu_decodes = request.device.type == "cuda" and has_jpegs and division is not None and not division.python
    feed = Feed(
        epochs if division else request.finish(epochs),
        read_ahead=(request.prefetch + 1) * request.batch_size,
        notes=[f"decodes with its own code, on the {'GPU' if gpu_decodes else 'CPU'}"],
        steps=graph.steps,
        full_steps=len(graph.listed) // (request.ranks * request.batch_size),  # a batch that is filled up doesn't count
        operators=division.describe("DALI") if division else all_in_python(request.transform, "DALI"),
        gpu_decodes=gpu_decodes,
        has_run_own_steps=_has_own_steps(request.given),  # DALI's iterator reads ahead as soon as it is made
    )
    return epochs.resumable(feed)


def _has_own_steps(transform: Any) -> bool:
    is_preset = transform is None or isinstance(transform, Transform)
    return not is_preset and not draws_only_from_torch(transform)


class Graph:
    """Builds the pipeline for a request, and turns its outputs into batches."""

    def __init__(self, request: Request, last_batch: Any) -> None:
        self.request = request
        self.last_batch = last_batch
        self.detection = request.dataset.detection
        self.listed = list_files(request)
        self.division = divide(request.transform, request.tuned, can_erase=True)
        self.steps = math.ceil(len(self.listed) / (request.ranks * request.batch_size))
        # DALI's reader carries one number per file. That is used for the id, so labels are looked up here by id.
        self.labels = torch.zeros(request.dataset.count, dtype=torch.int64)
        if not self.detection:
            ids = [sample_id for sample_id, _ in self.listed]
            self.labels[ids] = torch.tensor([target["label"] for _, target in self.listed])

    def start_reading(self, start: Start) -> Reading:
        done = start.state["done"] if start.state else 0  # of this epoch's steps
        with s3.settings_for(self.request):
            loader = DALIGenericIterator(
                self._pipeline(start, first_step=start.epoch * self.steps + done),
                ["ids", "images", "labels", "boxes"] if self.detection else ["ids", "images"],
                reader_name=readers.NAME,
                auto_reset=True,
                last_batch_policy=self.last_batch,
            )

        def next_epoch() -> Iterator[Batch]:
            nonlocal done
            if done < self.steps:  # if restored at an epoch's end, DALI's iterator would give the next epoch
                for (outputs,) in loader:
                    done += 1
                    yield self._as_batch(outputs)
            done = 0

        return Reading(next_epoch, lambda: {"checkpoint": loader.checkpoints()[0], "done": done})

    def _pipeline(self, start: Start, first_step: int) -> Any:
        request = self.request

        @pipeline_def(
            batch_size=request.batch_size,
            num_threads=max(request.workers, 1),
            prefetch_queue_depth=request.prefetch,
            enable_checkpointing=True,
        )
        def define() -> tuple[Any, ...]:
            return self._outputs(request.seed + start.first_epoch, InPython(request, first_step))

        return define(
            device_id=request.device.index if request.device.type == "cuda" else None,
            seed=request.seed + start.first_epoch * request.ranks + request.rank,
            checkpoint=start.state["checkpoint"] if start.state else None,
        )

    def _outputs(self, shuffle_seed: int, in_python: InPython) -> tuple[Any, ...]:
        """Returns the nodes for the ids and the images, and for detection the labels and boxes."""
        request = self.request
        if self.division and self.detection:
            jpegs, boxes, labels, ids = readers.read_with_boxes(request, self.listed, shuffle_seed)
            return ids, *operators.detection(request, self.division, jpegs, boxes, labels)
        jpegs, ids = readers.read_files(request, self.listed, shuffle_seed)
        if self.division:
            return ids, operators.classification(request, self.division, jpegs, in_python)
        return ids, *operators.whole_transform(request, jpegs, ids, dict(self.listed), in_python)

    def _as_batch(self, outputs: dict[str, torch.Tensor]) -> Batch:
        ids = outputs["ids"].view(-1).long()
        if not self.detection:
            return Batch(ids, outputs["images"], self.labels[ids])
        targets = []
        for labels, boxes in zip(outputs["labels"].numpy(), outputs["boxes"].numpy(), strict=True):
            is_box = labels != operators.PADDING
            targets.append((labels[is_box], boxes[is_box]))
        return detection_batch(ids, outputs["images"], targets)
