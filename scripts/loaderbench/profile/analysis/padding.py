"""The share of a field that is padding."""

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, kinds_of

SEQUENCES = (Kind.TOKENS, Kind.TOKEN_MASK, Kind.WAVEFORMS)


def padding_share(field: Field, fields: list[Field]) -> float | None:
    """Returns the share of a sequence field's values that repeat at the rows' ends, or None for other fields."""
    if kinds_of(fields)[field.name] not in SEQUENCES or not field.values.size:
        return None
    return sum(_repeats_at_the_end(row.ravel()) for row in field.rows) / field.values.size


def _repeats_at_the_end(row: np.ndarray) -> int:
    differing = np.flatnonzero(row != row[-1:])
    count = row.size - 1 - differing[-1] if differing.size else 0
    return int(count) if count > 1 else 0
