"""Looking at a loader's first batches of tokens: their text, the documents that they come from, and their loss."""

from __future__ import annotations

import re
from typing import Any

import torch

from .. import event_log
from ..event_log import never_raises
from ..events.text_events import MATCHED_ROWS, SHOWN_END, SHOWN_ROWS, SHOWN_START, Collator, Vocabulary
from ..loop import built_loaders, loader_settings
from ..script import script_objects, user_code
from ..script.script_objects import Named
from ..tuning import kept_loaders
from ..values.batch_fields import BatchField
from . import documents, loss_targets
from .decoders import Decoder, decoder_of
from .tokenizer_hooks import latest_tokenizers

SHORTEST_ROW = 5
MOST_TOKENS = 262_144  # that are read of a field, whose integers may be a recording's
MOST_FIELDS = 3
END_ID_NAME = re.compile(r"(eos|eot|end_token|end_of_text)(_token)?(_id|_idx|_index)?|end_(id|idx)", re.IGNORECASE)

_noted_epochs: set[int] = set()


@never_raises
def note(fields: list[BatchField], epoch: int, is_first: bool) -> None:
    """Runs for a loader's first snapshots. The very first may be only a peek, whose epoch is not reported."""
    rows_by_field = {field.name: _rows_of_tokens(field) for field in fields}
    rows_by_field = {name: rows for name, rows in rows_by_field.items() if rows}
    if not rows_by_field:
        return
    dataset, collate_fn = _parts_of_loader(epoch)
    near = script_objects.reachable_from([Named("dataset", dataset), Named("collate_fn", collate_fn)])
    far = script_objects.reachable_from(script_objects.variables())
    dropped = [Named("tokenizer", tokenizer) for tokenizer in latest_tokenizers]
    decoders = _decoders_in(near) or _decoders_in(far) or _decoders_in(dropped)
    if is_first or epoch not in _noted_epochs:
        _noted_epochs.add(epoch)
        loss_targets.expect(epoch)
        _record_collator(collate_fn, epoch)
        for name, rows in list(rows_by_field.items())[:MOST_FIELDS]:
            event_log.write(_vocabulary(epoch, name, rows, _choose(decoders, rows), _end_id_in(near + far)))
    is_a_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    samples = None if is_a_stream else loader_settings.length_or_none(dataset)
    rows = next(iter(rows_by_field.values()))
    decoder = _choose(decoders, rows)
    documents.record(rows, near + far, decoder, samples)
    if samples and not decoder:
        documents.record_word_counts(epoch, near + far, samples)


def _rows_of_tokens(field: BatchField) -> list[list[int]]:
    """Returns the field's first rows if it may hold tokens, and otherwise no rows."""
    first = field.arrays[0]
    if first.ndim != (1 if field.is_list else 2) or "int" not in field.dtype:
        return []
    row_count = min(MATCHED_ROWS, MOST_TOKENS // max(field.row_shape[0], 1))
    rows = [row.tolist() for row in (field.arrays if field.is_list else first)[:row_count]]
    if not rows or not all(rows) or max(map(len, rows)) < SHORTEST_ROW:
        return []
    return rows if max(map(max, rows)) > 1 else []


def _parts_of_loader(epoch: int) -> tuple[Any, Any]:
    """Returns the Dataset and the `collate_fn` of the epoch's loader, or None twice if it has no loader."""
    alive = built_loaders.alive()
    for built in alive:
        loader = built.reference()
        if loader is not None and built.latest_epoch and built.latest_epoch.number == epoch:
            return loader.dataset, loader.collate_fn
    # The loader of `for batch in DataLoader(...)` is dropped before its first batch.
    instances = {built.site.instance for built in alive}
    dropped = [parts for parts in kept_loaders.alive if parts.instance not in instances]
    if not dropped:
        return None, None
    latest = max(dropped, key=lambda parts: parts.instance)
    return latest.options["dataset"], latest.options["collate_fn"]


def _record_collator(collate_fn: Any, epoch: int) -> None:
    place = user_code.place_of_function(vars(type(collate_fn)).get("__call__"))
    place = place or user_code.place_of_function(collate_fn)
    if place:
        event_log.write(Collator(epoch, place))


def _decoders_in(objects: list[Named]) -> list[Decoder]:
    """Returns one decoder for each vocabulary. A library's tokenizer is trusted before any table."""
    by_size: dict[int, Decoder] = {}
    for named in objects:
        decoder = decoder_of(named)
        if decoder and (decoder.size not in by_size or by_size[decoder.size].is_table):
            by_size[decoder.size] = decoder
    decoders = list(by_size.values())
    return [decoder for decoder in decoders if not decoder.is_table] or decoders


def _choose(decoders: list[Decoder], rows: list[list[int]]) -> Decoder | None:
    """Returns the only decoder that knows all these ids. With several, a guess could show a wrong text."""
    highest = max(map(max, rows))
    fitting = [decoder for decoder in decoders if highest < decoder.size]
    return fitting[0] if len(fitting) == 1 else None


def _end_id_in(objects: list[Named]) -> int | None:
    """Returns the value of the script's variables with names such as `EOS_ID`, if they agree."""
    ids = {value for name, value in objects if type(value) is int and END_ID_NAME.fullmatch(name)}
    return ids.pop() if len(ids) == 1 else None


def _vocabulary(epoch: int, field: str, rows: list[list[int]], decoder: Decoder | None, end_id: int | None) -> Any:
    if not decoder:
        return Vocabulary(epoch, field, name=None, end_id=end_id, special_ids=[], longest_input=None, texts=[])
    return Vocabulary(
        epoch=epoch,
        field=field,
        name=decoder.name,
        end_id=end_id if decoder.end_id is None else decoder.end_id,
        special_ids=list(decoder.special),
        longest_input=decoder.longest_input,
        texts=[_texts_of_both_ends(row, decoder) for row in rows[:SHOWN_ROWS]],
    )


def _texts_of_both_ends(row: list[int], decoder: Decoder) -> list[str]:
    """Returns each token's text, but an empty one for those in the middle of a long row, which the page leaves out."""
    start = next((position for position, token in enumerate(row) if token != row[0]), 0)
    end = len(row) - next((position for position, token in enumerate(reversed(row)) if token != row[-1]), 0)
    head_end = start + SHOWN_START
    tail_start = end - SHOWN_END
    if tail_start <= head_end:
        return decoder.texts(row)
    return decoder.texts(row[:head_end]) + [""] * (tail_start - head_end) + decoder.texts(row[tail_start:])
