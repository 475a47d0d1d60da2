"""Each waveform has its recording's length, sound and label, and is padded with zeros."""

import io
import math
from typing import Any, Self

import numpy as np
import torch

from loaderbench.audits.base import BatchAudit, Case
from loaderbench.schema.findings import Code
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry
from loaderkit.media.traits import SAMPLE_RATE

COMPARED = 96  # waveforms in an epoch; lengths and labels are checked for all
BAND = 0.8  # of the frequencies that both rates can hold; above that, resampling filters differ
TOLERANCE = 0.03  # of the signal in that band
QUIET = 1e-3  # a signal counts as at least so strong, or rounding to 16 bits would be a fault
COMPARED_S = 60  # of a longer recording; the spectra of an hour would take ten gigabytes
SLACK_S = 0.002  # by which a resampler may round a length


class Waveforms(BatchAudit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []
        self.seen = self.filled = self.room = 0  # recordings, their samples, and the batches' with padding
        self.epoch_units: list[int] = []

    def batch(self, batch: Any) -> None:
        ids, rows, lengths = batch.ids.tolist(), batch.inputs.cpu(), batch.lengths.tolist()
        labels = batch.labels.tolist() if torch.is_tensor(batch.labels) else batch.labels
        right = rows.dtype == torch.float32 and rows.ndim == 2 and len(ids) == len(rows) == len(lengths) == len(labels)
        if not (right and ids and max(lengths) <= rows.shape[1]):
            self.fault(
                Code.WRONG_SHAPE, "waveforms are not float32 rows, each with a length and a label", [*ids, -1][0]
            )
            return
        self.filled, self.room = self.filled + sum(lengths), self.room + rows.numel()
        stride = math.ceil(len(self.case.expected) / self.case.ranks / COMPARED)
        for sample_id, row, length, label in zip(ids, rows.numpy(), lengths, labels, strict=True):
            if 0 <= sample_id < len(self.case.entries):  # any other is counted as unexpected
                self._check(self.case.entries[sample_id], row, length, label, self.seen % stride == 0)
                self.seen += 1

    def _check(self, entry: Entry, row: np.ndarray, length: int, label: object, compared: bool) -> None:
        if label != entry.target.get("text", entry.target["label"]):
            self.fault(Code.WRONG_LABEL, "wrong label", entry.id)
        if abs(length - entry.target["length"]) > SLACK_S * SAMPLE_RATE:
            self.fault(Code.WRONG_WAVEFORM, "a length is not that of its recording at 16 kHz", entry.id)
        elif row[length:].any():
            self.fault(Code.WRONG_WAVEFORM, "the padding is not zeros", entry.id)
        elif compared:
            self.errors.append(error := difference(row[:length], self.case.dataset.read(entry)))
            if not error <= TOLERANCE:
                self.fault(Code.WRONG_WAVEFORM, f"a waveform is off by more than {TOLERANCE:.0%}", entry.id)

    def epoch(self, batches: list[list[int]]) -> None:
        self.epoch_units.append(self.filled - sum(self.epoch_units))

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        result.units = sum(rank.epoch_units[0] for rank in ranks)
        result.waveform_error = max((error for rank in ranks for error in rank.errors), default=None)
        if room := sum(rank.room for rank in ranks):
            result.padding_share = 1 - sum(rank.filled for rank in ranks) / room


def difference(waveform: np.ndarray, file: bytes) -> float:
    """Between their spectra, phases included, which takes no resampler. The ends fade, as filters differ there."""
    import soundfile

    with soundfile.SoundFile(io.BytesIO(file)) as opened:
        rate = opened.samplerate
        channels = opened.read(min(opened.frames, COMPARED_S * rate), always_2d=True)
    waveform = waveform[: COMPARED_S * SAMPLE_RATE]
    seconds, end_s = math.ceil(len(channels) / rate), len(channels) / rate

    def spectrum(samples: np.ndarray, own_rate: int) -> np.ndarray:
        times = np.arange(len(samples)) / own_rate
        fade = np.sin(np.pi / 2 * np.clip(np.minimum(times, end_s - times) / 0.01 - 0.25, 0, 1)) ** 2
        bins = int(BAND * min(rate, SAMPLE_RATE) / 2 * seconds)
        return np.fft.rfft(samples * fade, seconds * own_rate)[:bins] / own_rate

    expected, delivered = spectrum(channels.mean(axis=1), rate), spectrum(waveform, SAMPLE_RATE)
    least = QUIET * math.sqrt(end_s * seconds / 2)
    return float(np.linalg.norm(delivered - expected) / max(float(np.linalg.norm(expected)), least))
