"""A batch's tokens as text, with those marked that count in the loss."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from loaderbench.profile.agent.events.text_events import SHOWN_END, SHOWN_ROWS, SHOWN_START
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.padding import Row, Sequences
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.analysis.tokens import Tokens, tokens_of

COUNTS = "counts"
IGNORED = "ignored"
PADDING = "padding"
MARGIN = 2  # by which the decoded ends of a row may be shorter than SHOWN_START and SHOWN_END


class Piece(NamedTuple):
    text: str
    style: str  # the page's CSS class: "counts", "ignored" or "padding"


class TextPreview(NamedTuple):
    caption: str
    rows: list[list[Piece]]


def text_previews(loader: Loader, recording: Recording) -> list[TextPreview]:
    """Returns a preview of the inputs, and one of targets that are a text of their own."""
    tokens = tokens_of(loader, recording)
    if not tokens:
        return []
    shown = [tokens.inputs]
    if tokens.targets and not _targets_lie_on_inputs(tokens):
        shown.append(tokens.targets)
    return [_preview(sequences, tokens) for sequences in shown]


def _targets_lie_on_inputs(tokens: Tokens) -> bool:
    """Returns whether each target belongs to the input at its position, as a copy, a masked word or a tag does."""
    if not tokens.targets or not tokens.are_aligned:
        return False
    pairs = list(zip(tokens.inputs.rows, tokens.targets.rows, strict=False))
    has_gaps = any((target.content < 0).any() or target.start > source.start for source, target in pairs)
    return tokens.shift is not None or has_gaps or all(source.end == target.end for source, target in pairs)


def _preview(sequences: Sequences, tokens: Tokens) -> TextPreview:
    vocabulary = tokens.vocabulary_of(sequences)
    decoded = vocabulary.texts if vocabulary and vocabulary.name else None
    if sequences.is_transposed or sequences.field.snapshots[0].stride > 1:
        decoded = None
    rows = []
    is_marked = False
    for number, row in enumerate(sequences.batches[0][:SHOWN_ROWS]):
        texts = decoded[number] if decoded else [f"{token} " for token in row.values.tolist()]
        counts = _counted_positions(sequences, number, tokens)
        is_marked = counts is not None
        rows.append(_pieces(row, texts, np.zeros(row.width, bool) if counts is None else counts))
    caption = f"batch{sequences.field.name}"
    if decoded and vocabulary:
        caption += f", decoded with {vocabulary.name}."
    elif vocabulary and vocabulary.name:
        caption += ", as ids."
    else:
        caption += ", as ids, since no single tokenizer was found for them."
    if is_marked and tokens.losses:
        caption += " The green tokens count in the loss."
    elif is_marked:
        caption += " The green tokens count in the loss, going by the batch's targets."
    return TextPreview(caption, rows)


def _counted_positions(sequences: Sequences, number: int, tokens: Tokens) -> np.ndarray | None:
    """Returns for each position of a row of the first batch whether the model is to predict its token, if known."""
    if any(not loss.is_reduced for loss in tokens.losses):
        return None
    if tokens.targets is None:
        return _counted_by_the_loop(sequences.batches[0][number], tokens)
    if sequences is not tokens.targets and not _targets_lie_on_inputs(tokens):
        return None
    targets = tokens.targets.batches[0][number].values
    counts = tokens.counts(targets)
    pad_value = tokens.targets.pad_value
    if tokens.losses and not any(pad_value in loss.counted_ids for loss in tokens.losses):
        counts &= targets != pad_value  # the loop has masked it
    if tokens.shift == 1:
        counts = np.roll(counts, 1)
    if tokens.shift is not None:  # nothing comes before the first token to predict it from
        counts[0] = False
    return counts


def _counted_by_the_loop(row: Row, tokens: Tokens) -> np.ndarray | None:
    """Returns the same for a batch with no targets, if the loop makes one of every token but those of one id."""
    if not tokens.ignored_ids:
        return None
    first_loss = tokens.losses[0]
    values = np.concatenate([other.values[1:] for other in tokens.inputs.batches[0]])
    counts = tokens.counts(row.values) & np.isin(row.values, first_loss.counted_ids)
    counts[0] = False
    is_explained = np.isin(values, first_loss.counted_ids).sum() == first_loss.counted
    return counts if is_explained else None


def _pieces(row: Row, texts: list[str], counts: np.ndarray) -> list[Piece]:
    """Returns the row with its padding collapsed, and without its middle if it is long."""
    head_end = row.start + SHOWN_START - MARGIN
    tail_start = row.end - SHOWN_END + MARGIN
    pieces = _padding(range(row.start), texts, counts)
    if head_end < tail_start:
        pieces += _content(range(row.start, head_end), texts, counts)
        pieces.append(Piece(f" … {tail_start - head_end:,} more … ", PADDING))
        pieces += _content(range(tail_start, row.end), texts, counts)
    else:
        pieces += _content(range(row.start, row.end), texts, counts)
    return pieces + _padding(range(row.end, row.width), texts, counts)


def _content(positions: range, texts: list[str], counts: np.ndarray) -> list[Piece]:
    pieces = []
    for is_counted, run in groupby(positions, key=lambda position: counts[position]):
        pieces.append(Piece("".join(texts[position] for position in run), COUNTS if is_counted else IGNORED))
    return pieces


def _padding(positions: range, texts: list[str], counts: np.ndarray) -> list[Piece]:
    pieces = []
    for is_counted, run in groupby(positions, key=lambda position: counts[position]):
        first, *others = run
        text = texts[first].strip() or "padding"
        if others:
            text = f" {text} × {len(others) + 1:,} "
        pieces.append(Piece(text, COUNTS if is_counted else PADDING))
    return pieces
