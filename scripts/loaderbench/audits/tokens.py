"""The audit of text: windows hold every document's tokens once and in order, and their labels are the next tokens.

A window has no id. So the audit notes which documents the library delivers before they are packed into windows,
tokenises those itself, and compares the two streams of tokens. It tokenises with `tokenizers`, as a usual script does.
A loader may be testing another version of that, so the audit's tokens must also have the checksums from the scan.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch

from loaderbench.audits.base import NO_SAMPLE, BatchAudit, Batches, Case, Reader
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import AuditResult
from loaderbench.toolkit.api import Feed, Request
from loaderkit.media.text.encoding import checksum_of, encoder_of, read_checksums, token_type
from loaderkit.media.text.tokenizing import REFERENCE

MOST_KEPT_TOKENS = 50_000_000  # that are kept for the next epoch, as tokenising takes most of an audit's time


@dataclass
class Epoch:
    """What one rank got in one epoch."""

    steps: int = 0
    arrived_tokens: int = 0
    dropped_tokens: int = 0
    used_documents: int = 0  # that its windows were made from
    unused_documents: int = 0  # that the library delivered, and that reached no window


@dataclass
class EpochEnd:
    """The end of one rank's epoch. Ranks may exchange their leftover tokens, so those are checked over all ranks."""

    left_over: np.ndarray  # the tokens that were in no window when the library's epoch ended
    inputs: np.ndarray  # the tokens of the windows that came after that
    labels: np.ndarray


class Tokens(BatchAudit):
    """Compares a loader's windows with the tokens of the documents that its library delivered.

    `documents` has the ids in each batch that the library has delivered in this epoch. An empty list is appended when
    the library's epoch ends. `rows` is the number of windows in a full batch.
    """

    def __init__(self, case: Case, documents: Batches, rows: int) -> None:
        super().__init__(case)
        self.documents = documents
        self.rows = rows
        self.window = case.dataset.settings["window"]
        self.originals = case.originals or case.dataset  # these have the text, even if the loader reads tokens
        self.entries = list(self.originals.entries())
        self._checksums = read_checksums(self.originals.folder)
        self._kept: dict[int, np.ndarray] = {}  # the tokens of documents, by id
        self._kept_tokens = 0
        self.epochs: list[Epoch] = []
        self.ends: list[EpochEnd] = []
        self._reset()

    def __getstate__(self) -> dict[str, object]:
        return {"faults": self.faults, "epochs": self.epochs, "ends": self.ends}

    @classmethod
    def for_request(cls, case: Case, request: Request) -> Self:
        return cls(case, documents=[], rows=request.batch_size)

    def adapt_reader(self, read: Reader) -> Reader:
        """Returns a reader that notes the ids in the library's own batches, before they are packed."""

        def noting_read(request: Request) -> Feed:
            feed = read(request)
            self.case.batch_size = request.batch_size  # the other audits count documents, and not windows

            def epoch(number: int) -> Iterator[Any]:
                for batch in feed.epoch(number):
                    beat()
                    self.documents.append([int(document) for document in batch.ids])
                    yield batch
                self.documents.append([])

            return replace(feed, epoch=epoch)

        return noting_read

    def start_epoch(self) -> None:
        self.documents.clear()

    def delivered_ids(self, batches: Batches) -> Batches:
        return [ids for ids in self.documents if ids]

    def batch(self, batch: Any) -> None:
        self._current.steps += 1
        self._current.used_documents += len(batch.ids)
        inputs = batch.inputs.cpu()
        labels = batch.labels.cpu()
        if not self._has_right_form(inputs, labels):
            message = f"tokens and labels are not up to {self.rows} rows of {self.window} int64"
            self.fault(Code.WRONG_SHAPE, message, NO_SAMPLE)
            return
        self._current.arrived_tokens += inputs.numel()
        library_has_ended = self.documents and not self.documents[-1]
        if library_has_ended:
            self._late_inputs.append(inputs.numpy().flatten())
            self._late_labels.append(labels.numpy().flatten())
        else:
            self._compare(inputs.numpy().ravel(), labels.numpy().ravel())

    def epoch(self, batches: Batches) -> None:
        ids = list(chain.from_iterable(batches))
        tokens = sum(self.entries[document].target["length"] for document in self._known(ids))
        self._current.dropped_tokens = tokens - self._current.arrived_tokens
        self._current.unused_documents = len(ids) - self._current.used_documents
        self.epochs.append(self._current)
        self._tokenise_until(math.inf)
        self.ends.append(EpochEnd(self._expected, np.hstack(self._late_inputs), np.hstack(self._late_labels)))
        self._reset()

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        steps = []  # by epoch, then by rank
        dropped_tokens = []
        unused_documents = []
        for by_rank in zip(*(rank.epochs for rank in ranks), strict=True):
            steps.append([epoch.steps for epoch in by_rank])
            dropped_tokens.append(sum(epoch.dropped_tokens for epoch in by_rank))
            unused_documents.append(sum(epoch.unused_documents for epoch in by_rank))
        result.units = sum(rank.epochs[0].arrived_tokens for rank in ranks)
        result.dropped_tokens = int(max(dropped_tokens))
        result.unused_documents = max(unused_documents)

        if any(len(set(steps_by_rank)) > 1 for steps_by_rank in steps):
            result.findings.append(Finding(Code.UNEVEN_RANKS, f"ranks take unequal numbers of steps: {steps}"))
        for ends in zip(*(rank.ends for rank in ranks), strict=True):
            if not _last_windows_are_right(ends):
                result.findings.append(Finding(Code.WRONG_TOKENS, "an epoch's last windows are not what was left"))
        if result.dropped_tokens > len(ranks) * self.window:
            message = f"packing drops {result.dropped_tokens:,} tokens, which is over a window for each rank"
            result.findings.append(Finding(Code.MISSING, message))

    def _reset(self) -> None:
        nothing = np.empty(0, np.int64)
        self._current = Epoch()
        self._expected = nothing  # the tokens that should come next
        self._document_of = nothing  # the id of each of those tokens' document
        self._batches_tokenised = 0
        self._late_inputs = [nothing]
        self._late_labels = [nothing]

    def _has_right_form(self, inputs: torch.Tensor, labels: torch.Tensor) -> bool:
        if inputs.shape != labels.shape or inputs.shape[1:] != (self.window,):
            return False
        return 0 < len(inputs) <= self.rows and inputs.dtype == labels.dtype == torch.int64

    def _compare(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Checks a batch's tokens against the next ones that are expected."""
        count = len(inputs)
        self._tokenise_until(count + 1)  # the last label is one token further on
        expected = self._expected[: count + 1]
        document_of = self._document_of
        self._expected = self._expected[count:]
        self._document_of = document_of[count:]
        if len(expected) <= count:
            self.fault(Code.WRONG_TOKENS, "there are more tokens than the documents have", NO_SAMPLE)
            return
        wrong_inputs = np.flatnonzero(inputs != expected[:-1])
        wrong_labels = np.flatnonzero(labels != expected[1:])
        if len(wrong_inputs):
            self.fault(Code.WRONG_TOKENS, "tokens differ from the tokenizer's", int(document_of[wrong_inputs[0]]))
        elif len(wrong_labels):
            self.fault(Code.WRONG_LABEL, "labels are not the next tokens", int(document_of[wrong_labels[0]]))

    def _tokenise_until(self, count: float) -> None:
        """Tokenises the delivered documents until so many tokens are expected, or none is left."""
        while len(self._expected) < count and self._batches_tokenised < len(self.documents):
            ids = self._known(self.documents[self._batches_tokenised])
            tokens = [self._tokens_of(document) for document in ids]
            document_of = np.repeat(np.array(ids, np.int64), list(map(len, tokens)))
            self._expected = np.concatenate([self._expected, *tokens])
            self._document_of = np.concatenate([self._document_of, document_of])
            self._batches_tokenised += 1

    def _tokens_of(self, document: int) -> np.ndarray:
        """Returns a document's right tokens, with the end token."""
        if document in self._kept:
            return self._kept[document]
        settings = self.originals.settings
        text = self.originals.read(self.entries[document]).decode()
        encoder = encoder_of(self.originals.folder, REFERENCE, settings)
        tokens: np.ndarray = np.array(encoder.as_list(text), token_type(settings))
        if checksum_of(tokens) != self._checksums[document]:
            self.fault(Code.WRONG_TOKENS, f"this env's {REFERENCE} gives other tokens than the scan's", document)
        if self._kept_tokens < MOST_KEPT_TOKENS:
            self._kept[document] = tokens
            self._kept_tokens += len(tokens)
        return tokens

    def _known(self, ids: list[int]) -> list[int]:
        """Returns the ids that the dataset has. The audit of delivery counts the others."""
        return [document for document in ids if 0 <= document < len(self.entries)]


def _last_windows_are_right(ends: Sequence[EpochEnd]) -> bool:
    """Returns whether the ranks' last windows, in the order of the ranks, hold what all ranks had left."""
    left_over = np.hstack([end.left_over for end in ends])
    inputs = np.hstack([end.inputs for end in ends])
    labels = np.hstack([end.labels for end in ends])
    return np.array_equal(inputs, left_over[: len(inputs)]) and np.array_equal(labels, left_over[1 : len(labels) + 1])
