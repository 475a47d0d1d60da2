"""Drawing a batch's waveforms."""

from typing import NamedTuple

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, of_kind

MOST_WAVEFORMS = 8
COLUMNS = 400


class WaveformPreview(NamedTuple):
    caption: str
    outlines: list[str]  # the points of a polygon, in a box from 0 to COLUMNS and from -1 to 1


def waveform_previews(fields: list[Field]) -> list[WaveformPreview]:
    return [_preview(field) for field in of_kind(fields, Kind.WAVEFORMS)[:2] if field.first_rows]


def _preview(field: Field) -> WaveformPreview:
    rows = [_first_channel(row) for row in field.first_rows[:MOST_WAVEFORMS]]
    peak = max(float(np.abs(row).max(initial=0)) for row in rows)
    longest = max(map(len, rows))
    caption = f"batch{field.name}, from {-peak:.3g} to {peak:.3g}, over {longest * field.first_stride:,} values."
    return WaveformPreview(caption, [_outline(row / (peak or 1), len(row) / longest) for row in rows])


def _first_channel(row: np.ndarray) -> np.ndarray:
    by_channel = np.moveaxis(row, int(np.argmax(row.shape)), -1).reshape(-1, max(row.shape))
    return np.nan_to_num(by_channel[0].astype(float), posinf=0, neginf=0)


def _outline(values: np.ndarray, width: float) -> str:
    """Returns a polygon along each column's highest values, and back along the lowest."""
    columns = [part for part in np.array_split(values, max(round(width * COLUMNS), 1)) if part.size]
    upper = [f"{position},{-column.max():.2f}" for position, column in enumerate(columns)]
    lower = [f"{position},{-column.min():.2f}" for position, column in enumerate(columns)]
    return " ".join(upper + lower[::-1])
