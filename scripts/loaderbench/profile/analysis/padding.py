"""Telling a sequence's content from its padding, for tokens, waveforms and sequences of features."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, kinds_of

ATTENTION_NAME = re.compile(r"att(entio)?n|pad", re.IGNORECASE)
TEXT_NAME = re.compile(r"input_ids|token|caption|text|labels", re.IGNORECASE)
# Without a mask, a value is taken for padding if this share of its occurrences is at the rows' ends. Sparse features
# have their zeros everywhere. An end token that is also the padding may occur within a row.
SHARE_AT_THE_ENDS = 0.9
FEWEST_FRAMES = 16  # of a sequence of features


@dataclass(frozen=True)
class Row:
    """One sample's sequence. Its content is `values[start:end]`, and the rest is padding."""

    values: np.ndarray
    start: int
    end: int

    @property
    def content(self) -> np.ndarray:
        return self.values[self.start : self.end]

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def width(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Sequences:
    """The rows of one field, with time as their first axis."""

    field: Field
    batches: list[list[Row]]
    pad_value: float | None = None
    has_mask: bool = False  # the batch itself says where the padding is
    is_transposed: bool = False  # the batch has time as its first axis

    @cached_property
    def rows(self) -> list[Row]:
        return list(chain.from_iterable(self.batches))

    @property
    def content_size(self) -> int:
        return sum(row.length for row in self.rows)

    @property
    def size(self) -> int:
        return sum(row.width for row in self.rows)

    @property
    def padding_share(self) -> float:
        return 1 - self.content_size / self.size if self.size else 0.0


def padding_share(field: Field, fields: list[Field]) -> float | None:
    """Returns the share of a field that is padding, or None if it holds no sequences."""
    sequences = sequences_of(field, fields)
    if sequences and not field.is_float and field.values.min() < 0:
        # Labels also mark prompts and unmasked tokens as ignored, so the inputs say where their padding is.
        inputs = next((other for other in token_sequences(fields) if are_alike(other.field, field)), sequences)
        return inputs.padding_share
    return sequences.padding_share if sequences else None


def token_sequences(fields: list[Field]) -> list[Sequences]:
    kinds = kinds_of(fields)
    candidates = [sequences_of(field, fields) for field in fields if _holds_tokens(field, kinds[field.name])]
    return [sequences for sequences in candidates if sequences and sequences.field.values.max() > 1]


def sequences_of(field: Field, fields: list[Field]) -> Sequences | None:
    """Returns the field's rows with their padding marked, or None if it holds no sequences."""
    if not field.values.size or any(row.ndim != len(field.row_shape) for row in field.rows):
        return None
    kind = kinds_of(fields)[field.name]
    if _holds_tokens(field, kind):
        return _of_tokens(field, fields)
    if kind == Kind.WAVEFORMS:
        return _by_lengths(field, fields) or _by_value(field, _squeezed(field), pad_value=0)
    has_two_axes = len(field.row_shape) == 2 or (len(field.row_shape) == 3 and field.row_shape[0] == 1)
    if field.is_float and has_two_axes and kind not in (Kind.BOXES, Kind.MASKS):
        return _of_features(field)
    return None


def are_alike(one: Field, other: Field) -> bool:
    """Returns whether two fields have the same shape in every batch."""
    return [snapshot.shapes for snapshot in one.snapshots] == [snapshot.shapes for snapshot in other.snapshots]


def _holds_tokens(field: Field, kind: Kind) -> bool:
    """Returns whether the field has tokens. Beside images or spectrograms, only its name tells."""
    is_a_caption = kind == Kind.OTHER and len(field.row_shape) == 1 and TEXT_NAME.search(field.name)
    return kind == Kind.TOKENS or bool(is_a_caption and not field.is_float and field.values.size)


def _of_tokens(field: Field, fields: list[Field]) -> Sequences:
    for other in fields:
        if (
            other is not field
            and are_alike(field, other)
            and other.values.size == field.values.size
            and np.isin(other.values, (0, 1)).all()
        ):
            by_mask = _by_mask(field, other)
            if by_mask:
                return by_mask
    # Fields of one shape have their axes in one order. Ignored labels would mislead, as they lie anywhere.
    alike = [other for other in fields if not other.is_float and are_alike(field, other)]
    witness = next((other for other in alike if other.values.size and other.values.min() >= 0), field)
    if _has_time_first(witness):
        return _by_columns(field)
    return _by_lengths(field, fields) or _by_rows(field)


def _by_rows(field: Field) -> Sequences:
    return _by_value(field, field.rows_by_batch, _commonest_end(field.rows_by_batch))


def _by_columns(field: Field) -> Sequences:
    columns = [list(np.stack(rows).T) if rows else [] for rows in field.rows_by_batch]
    return _by_value(field, columns, _commonest_end(columns), is_transposed=True)


def _has_time_first(field: Field) -> bool:
    """Returns whether the padding ends the batch's columns and not its rows, as `pad_sequence` has it by default."""
    if any(snapshot.is_list or snapshot.stride > 1 for snapshot in field.snapshots):
        return False
    by_columns = _by_columns(field)
    if any(row.start for row in by_columns.rows):
        return False
    return by_columns.padding_share > _by_rows(field).padding_share


def _by_mask(field: Field, mask: Field) -> Sequences | None:
    """Returns the rows if the mask, in either sense, hides a single value at their ends. Other masks hide content."""
    if mask.values.min() == mask.values.max():
        if not ATTENTION_NAME.search(mask.name):
            return None
        batches = [[Row(row, 0, len(row)) for row in rows] for rows in field.rows_by_batch]
        return Sequences(field, batches, has_mask=True)
    for padding_mark in (0, 1):
        hidden = field.values[mask.values == padding_mark]
        if hidden.min() != hidden.max() or hidden[0] < 0:
            continue
        batches = []
        for rows, masks in zip(field.rows_by_batch, mask.rows_by_batch, strict=True):
            batches.append([_trimmed(row, marks == padding_mark) for row, marks in zip(rows, masks, strict=True)])
        sequences = Sequences(field, batches, pad_value=hidden[0].item(), has_mask=True)
        if sequences.size - sequences.content_size >= SHARE_AT_THE_ENDS * hidden.size:
            return sequences
    return None


def _by_lengths(field: Field, fields: list[Field]) -> Sequences | None:
    """Returns the rows if another field has their lengths, beyond which all values are equal."""
    batches = _squeezed(field)
    for other in fields:
        if other.is_float or any(row.ndim for row in other.rows) or len(other.snapshots) != len(field.snapshots):
            continue
        marked = []
        for rows, lengths, snapshot in zip(batches, other.rows_by_batch, field.snapshots, strict=True):
            ends = [-(-int(length) // snapshot.stride) for length in lengths]
            marked.append([Row(row, 0, end) for row, end in zip(rows, ends, strict=False)])
        all_rows = list(chain.from_iterable(marked))
        if not all_rows or not all(0 < row.end <= row.width for row in all_rows):
            continue
        hidden = np.concatenate([row.values[row.end :].ravel() for row in all_rows])
        if hidden.size and hidden.min() == hidden.max():
            return Sequences(field, marked, pad_value=hidden[0].item(), has_mask=True)
    return None


def _by_value(
    field: Field, batches: list[list[np.ndarray]], pad_value: float, is_transposed: bool = False
) -> Sequences:
    """Returns the rows with the value at their ends marked as padding, unless it is ordinary content."""
    marked = [[_trimmed(row, _equals(row, pad_value)) for row in rows] for rows in batches]
    sequences = Sequences(field, marked, pad_value, is_transposed=is_transposed)
    occurrences = sum(int(_equals(row.values, pad_value).sum()) for row in sequences.rows)
    at_the_ends = sequences.size - sequences.content_size
    # A value that each row has just once is a start token or an end token.
    has_runs = any(row.start > 1 or row.width - row.end > 1 for row in sequences.rows)
    has_silence = field.is_float and len(field.row_shape) == 1 and _is_dense(sequences)
    # Zeros on both sides of whole numbers are those of a sparse table, such as a user's ratings.
    is_sparse = not field.is_float and pad_value == 0 and _most_have_runs_at_both_ends(sequences)
    if has_runs and not is_sparse and (at_the_ends >= SHARE_AT_THE_ENDS * occurrences or pad_value < 0 or has_silence):
        return sequences
    unpadded = [[Row(row, 0, len(row)) for row in rows] for rows in batches]
    return Sequences(field, unpadded, is_transposed=is_transposed)


def _most_have_runs_at_both_ends(sequences: Sequences) -> bool:
    return sum(row.start > 1 and row.width - row.end > 1 for row in sequences.rows) > len(sequences.rows) / 2


def _is_dense(sequences: Sequences) -> bool:
    """Returns whether most of the content is not zero, as in a recording with some silence."""
    return sum(int(np.count_nonzero(row.content)) for row in sequences.rows) > sequences.content_size / 2


def _of_features(field: Field) -> Sequences | None:
    """Returns the rows if frames of one value end them, on either axis. A square is taken for an image."""
    height, width = field.row_shape[-2:]
    are_planes = all(row.ndim >= 2 and 0 < row.size == row.shape[-2] * row.shape[-1] for row in field.rows)
    if height == width or max(height, width) < FEWEST_FRAMES or not are_planes:
        return None
    pad_value = Counter(row.flat[-1].item() for row in field.rows).most_common(1)[0][0]
    planes = [[row.reshape(row.shape[-2:]) for row in rows] for rows in field.rows_by_batch]
    transposed = [[row.T for row in rows] for rows in planes]
    candidates = [_by_value(field, batches, pad_value) for batches in (planes, transposed)]
    best = max(candidates, key=lambda sequences: sequences.padding_share)
    pads_one_side = len({row.start for row in best.rows}) == 1 or all(row.end == row.width for row in best.rows)
    return best if best.padding_share and pads_one_side else None


def _squeezed(field: Field) -> list[list[np.ndarray]]:
    """Returns the rows with their longest axis first, so that a waveform's channels come last."""
    return [[row.T if row.shape[0] < row.shape[-1] else row for row in rows] for rows in field.rows_by_batch]


def _commonest_end(batches: list[list[np.ndarray]]) -> float:
    """Returns the value that most often repeats at either end of a row."""
    counts: Counter[float] = Counter()
    for row in chain.from_iterable(batches):
        for outer, inner in ((0, 1), (-1, -2)):
            if len(row) > 1 and row[outer] == row[inner]:
                counts[row[outer].item()] += 1
    return counts.most_common(1)[0][0] if counts else 0


def _equals(row: np.ndarray, value: float) -> np.ndarray:
    """Returns for each position whether all of its values are this one."""
    return (row == value).all(axis=tuple(range(1, row.ndim)))


def _trimmed(row: np.ndarray, is_padding: np.ndarray) -> Row:
    content = np.flatnonzero(~is_padding)
    return Row(row, int(content[0]), int(content[-1]) + 1) if content.size else Row(row, 0, 0)
