"""The figures that describe each field of a loader's batches."""

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, kinds_of
from loaderbench.profile.analysis.padding import padding_share
from loaderbench.profile.types import FieldSummary

MOST_LABELS = 1000  # in a histogram


def summarise(fields: list[Field]) -> list[FieldSummary]:
    kinds = kinds_of(fields)
    return [_summary(field, kinds[field.name], padding_share(field, fields)) for field in fields]


def _summary(field: Field, kind: Kind, padding: float | None) -> FieldSummary:
    values = field.values.astype(np.float64)
    finite = values[np.isfinite(values)]
    summary = FieldSummary(
        name=f"batch{field.name}",
        kind=kind,
        shape=_shape(field),
        dtype=field.dtype,
        not_finite=field.not_finite,
        padding_share=padding,
        batches=len(field.snapshots),
        scanned_batches=len(field.scans),
        whole_batches=sum(scan.is_whole for scan in field.scans),
    )
    if finite.size:
        scale = float(np.abs(finite).max()) or 1.0  # so that no square overflows
        summary.min = float(finite.min())
        summary.max = float(finite.max())
        summary.mean = scale * float((finite / scale).mean())
        summary.std = scale * float((finite / scale).std())
    if kind == Kind.LABELS:
        counts = field.label_counts
        is_an_id = len(counts) == counts.total() > 1
        if len(counts) <= MOST_LABELS and not is_an_id:
            summary.histogram = {str(label): count for label, count in sorted(counts.items())}
    return summary


def _shape(field: Field) -> list[int | None]:
    """Returns the batch's shape, with None for each axis whose length varies. The first is the largest batch's."""
    shapes = []
    for snapshot in field.snapshots:
        shapes += [(len(snapshot.shapes), *shape) for shape in snapshot.shapes] if snapshot.is_list else snapshot.shapes
    lengths_by_axis = [set(lengths) for lengths in zip(*shapes, strict=False)]
    if not lengths_by_axis:
        return []
    first, *others = lengths_by_axis
    # A second length on the first axis is an epoch's last batch.
    batch_size = max(first) if len(first) <= 2 else None
    return [batch_size, *(min(lengths) if len(lengths) == 1 else None for lengths in others)]
