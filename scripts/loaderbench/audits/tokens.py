"""Windows hold every document's tokens once and in order, their labels are the next tokens, and few are dropped."""

import math
from typing import Any, Self

import numpy as np
import torch

from loaderbench.audits.base import BatchAudit, Case
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderkit.media.text.texts import TOKENIZER, encoder_at


class Tokens(BatchAudit):
    """`documents` has the ids that the library has delivered in this epoch so far, and an empty list at its end."""

    def __init__(self, case: Case, documents: list[list[int]], rows: int) -> None:
        super().__init__(case)
        self.documents, self.rows, self.window = documents, rows, case.dataset.settings["window"]
        self.originals = list((case.originals or case.dataset).entries())
        self.epochs: list[tuple[int, ...]] = []  # steps, tokens that arrived and were dropped, and documents unused
        self.ends: list[tuple[np.ndarray, np.ndarray]] = []  # each epoch's tokens that were left, and that then arrived
        self._start()

    def __getstate__(self) -> dict[str, object]:
        return {"faults": self.faults, "epochs": self.epochs, "ends": self.ends}

    def _start(self) -> None:
        self.due, self.owners = np.empty(0, np.int64), np.empty(0, np.int64)  # tokens, and the document of each
        self.batches_read = self.steps = self.arrived = self.used = 0
        self.late = [np.empty((2, 0), np.int64)]  # tokens and labels after the library's end, which ranks may share

    def batch(self, batch: Any) -> None:
        self.steps, self.used = self.steps + 1, self.used + len(batch.ids)
        inputs, labels = batch.inputs.cpu(), batch.labels.cpu()
        right = inputs.shape == labels.shape and inputs.shape[1:] == (self.window,) and 0 < len(inputs) <= self.rows
        if not (right and inputs.dtype == labels.dtype == torch.int64):
            self.fault(Code.WRONG_SHAPE, f"tokens and labels are not up to {self.rows} rows of {self.window} int64", -1)
            return
        count = inputs.numel()
        self.arrived += count
        if self.documents[-1:] == [[]]:
            self.late.append(torch.stack([inputs, labels]).flatten(1).numpy())
            return
        self._read_on(count + 1)
        due, owners = self.due[: count + 1], self.owners
        self.due, self.owners = self.due[count:], self.owners[count:]
        if len(due) <= count:
            self.fault(Code.WRONG_TOKENS, "there are more tokens than the documents have", -1)
        elif len(wrong := np.flatnonzero(inputs.numpy().ravel() != due[:-1])):
            self.fault(Code.WRONG_TOKENS, "tokens differ from the tokenizer's", int(owners[wrong[0]]))
        elif len(wrong := np.flatnonzero(labels.numpy().ravel() != due[1:])):
            self.fault(Code.WRONG_LABEL, "labels are not the next tokens", int(owners[wrong[0]]))

    def _read_on(self, count: float) -> None:
        """From the original text, even if the loader reads tokens."""
        dataset = self.case.originals or self.case.dataset
        while len(self.due) < count and self.batches_read < len(self.documents):
            ids = [each for each in self.documents[self.batches_read] if 0 <= each < len(self.originals)]
            texts = (dataset.read(self.originals[each]).decode() for each in ids)
            tokens = [[*encoder_at(dataset.folder / TOKENIZER).plain(text), dataset.settings["end"]] for text in texts]
            self.due = np.concatenate([self.due, *tokens])
            self.owners = np.concatenate([self.owners, np.repeat(np.array(ids, np.int64), [*map(len, tokens)])])
            self.batches_read += 1

    def epoch(self, batches: list[list[int]]) -> None:
        known = (self.originals[each] for ids in batches for each in ids if 0 <= each < len(self.originals))
        dropped = sum(entry.target["length"] for entry in known) - self.arrived
        self.epochs.append((self.steps, self.arrived, dropped, sum(map(len, batches)) - self.used))
        self._read_on(math.inf)
        self.ends.append((self.due, np.hstack(self.late)))
        self._start()

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        # Epochs, then ranks.
        steps, arrived, dropped, unused = np.array([rank.epochs for rank in ranks]).transpose(2, 1, 0)
        result.units, result.dropped_tokens = int(arrived[0].sum()), int(dropped.sum(axis=1).max())
        result.unused_documents = int(unused.sum(axis=1).max())
        if (steps != steps[:, :1]).any():
            result.findings.append(Finding(Code.UNEVEN_RANKS, f"ranks take unequal numbers of steps: {steps.tolist()}"))
        for ends in zip(*(rank.ends for rank in ranks), strict=True):
            left, (inputs, labels) = np.hstack([due for due, _ in ends]), np.hstack([late for _, late in ends])
            if not (np.array_equal(inputs, left[: len(inputs)]) and np.array_equal(labels, left[1 : len(labels) + 1])):
                result.findings.append(Finding(Code.WRONG_TOKENS, "an epoch's last windows are not what was left"))
        if result.dropped_tokens > len(ranks) * self.window:
            message = f"packing drops {result.dropped_tokens:,} tokens, which is over a window for each rank"
            result.findings.append(Finding(Code.MISSING, message))
