"""The audit of audio: each waveform has its recording's length, sound and label, and is padded with zeros."""

import math
from typing import Any, Self

import numpy as np
import torch

from loaderbench.audits.base import BatchAudit, Batches, Case, first_id
from loaderbench.audits.sound_files import Sound, read_sound
from loaderbench.schema.findings import Code
from loaderbench.schema.records import AuditResult
from loaderkit.dataset.manifest import Entry
from loaderkit.media.traits import SAMPLE_RATE

COMPARED = 96  # waveforms whose sound is compared in each epoch; lengths and labels are checked for all
BAND = 0.8  # frequencies are compared up to this share of the lower Nyquist frequency; resamplers differ above it
TOLERANCE = 0.03  # the largest error allowed, as a share of the signal in that band
QUIET = 1e-3  # a quieter signal is treated as this loud, so that its 16-bit rounding is not reported as a fault
COMPARED_S = 60  # only so much of a recording is compared, as the spectra of an hour would take ten gigabytes
SLACK_S = 0.002  # a resampler may round a length by this much
FADE_S = 0.01  # both ends fade over this time, as resamplers differ there
SILENT_SHARE = 0.25  # before the fade, this share of FADE_S at each end is set to zero


class Waveforms(BatchAudit):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.errors: list[float] = []
        self.recordings_seen = 0
        self.sound_samples = 0  # in all waveforms so far
        self.padded_samples = 0  # the same with their padding
        self.epoch_samples: list[int] = []  # the sound samples of each epoch

    def batch(self, batch: Any) -> None:
        ids = batch.ids.tolist()
        rows = batch.inputs.cpu()
        lengths = batch.lengths.tolist()
        labels = batch.labels.tolist() if torch.is_tensor(batch.labels) else batch.labels  # or transcripts
        are_rows = rows.dtype == torch.float32 and rows.ndim == 2
        is_complete = are_rows and 0 < len(ids) == len(rows) == len(lengths) == len(labels)
        if not is_complete or max(lengths) > rows.shape[1]:
            message = "waveforms are not float32 rows, each with a length and a label"
            self.fault(Code.WRONG_SHAPE, message, first_id(ids))
            return
        self.sound_samples += sum(lengths)
        self.padded_samples += rows.numel()
        stride = math.ceil(len(self.case.expected) / self.case.ranks / COMPARED)
        for sample_id, row, length, label in zip(ids, rows.numpy(), lengths, labels, strict=True):
            if self.case.has(sample_id):
                compare_sound = self.recordings_seen % stride == 0
                self._check(self.case.entries[sample_id], row, length, label, compare_sound)
                self.recordings_seen += 1

    def epoch(self, batches: Batches) -> None:
        self.epoch_samples.append(self.sound_samples - sum(self.epoch_samples))

    def judge(self, ranks: list[Self], result: AuditResult) -> None:
        result.units = sum(rank.epoch_samples[0] for rank in ranks)
        errors = []
        for rank in ranks:
            errors += rank.errors
        result.waveform_error = max(errors, default=None)
        padded_samples = sum(rank.padded_samples for rank in ranks)
        if padded_samples:
            result.padding_share = 1 - sum(rank.sound_samples for rank in ranks) / padded_samples

    def _check(self, entry: Entry, row: np.ndarray, length: int, label: object, compare_sound: bool) -> None:
        if label != entry.target.get("text", entry.target["label"]):
            self.fault(Code.WRONG_LABEL, "wrong label", entry.id)
        if abs(length - entry.target["length"]) > SLACK_S * SAMPLE_RATE:
            self.fault(Code.WRONG_WAVEFORM, "a length is not that of its recording at 16 kHz", entry.id)
        elif row[length:].any():
            self.fault(Code.WRONG_WAVEFORM, "the padding is not zeros", entry.id)
        elif compare_sound:
            self._compare(entry, row[:length])

    def _compare(self, entry: Entry, waveform: np.ndarray) -> None:
        """Holds a waveform against its file. That includes the length, which the scan may have got wrong too."""
        sound = read_sound(self.case.dataset.read(entry), COMPARED_S)
        if abs(len(waveform) / SAMPLE_RATE - sound.seconds) > SLACK_S:
            self.fault(Code.WRONG_WAVEFORM, "a waveform is not as long as the sound in its file", entry.id)
            return
        error = difference(waveform, sound)
        self.errors.append(error)
        if error > TOLERANCE or math.isnan(error):
            self.fault(Code.WRONG_WAVEFORM, f"a waveform is off by more than {TOLERANCE:.0%}", entry.id)


def difference(waveform: np.ndarray, sound: Sound) -> float:
    """Returns how far a waveform is from a file's sound, as a share of that sound's signal.

    It compares their spectra, phases included, so it needs no resampler of its own.
    """
    duration_s = len(sound.start) / sound.rate
    padded_s = math.ceil(duration_s)  # with whole seconds, both spectra have their bins at the same frequencies
    bins = int(BAND * min(sound.rate, SAMPLE_RATE) / 2 * padded_s)

    def spectrum(samples: np.ndarray, rate: int) -> np.ndarray:
        times = np.arange(len(samples)) / rate
        from_nearer_end = np.minimum(times, duration_s - times)
        fade = np.sin(np.pi / 2 * np.clip(from_nearer_end / FADE_S - SILENT_SHARE, 0, 1)) ** 2
        return np.fft.rfft(samples * fade, padded_s * rate)[:bins] / rate

    expected = spectrum(sound.start, sound.rate)
    delivered = spectrum(waveform[: COMPARED_S * SAMPLE_RATE], SAMPLE_RATE)
    quiet_signal = QUIET * math.sqrt(duration_s * padded_s / 2)
    signal = max(float(np.linalg.norm(expected)), quiet_signal)
    return float(np.linalg.norm(delivered - expected) / signal)
