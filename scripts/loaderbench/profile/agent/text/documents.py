"""Finding the documents that a batch's rows begin, among the lists of texts or of ids that the script holds."""

from __future__ import annotations

import sys
from itertools import groupby
from typing import Any, Iterator

import torch

from .. import event_log
from ..events.text_events import START_TOKENS, Document, HeldTexts
from ..script.script_objects import Named
from .decoders import Decoder

FEWEST_DOCUMENTS = 13
MOST_DOCUMENTS = 30_000
PROBED_DOCUMENTS = 16
MOST_LISTS = 3
LONG_DOCUMENT = 1.5  # times as long as a row
MOST_TEXTS_PER_SAMPLE = 1.5  # as some are held out
START_CHARACTERS = 160  # of a text, in which a row's first words are looked for
FEWEST_LETTERS = 10  # to recognise a text by
NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())


def record(rows: list[list[int]], objects: list[Named], decoder: Decoder | None, samples: int | None) -> None:
    """Records the length of each row's document. Only lists whose documents are longer than the rows are searched."""
    characters_per_token = _characters_per_token(rows, decoder) if decoder else None
    searched = 0
    for documents in _lists_in(objects, samples):
        is_text = type(documents[0]) is str
        scale = characters_per_token if is_text else 1
        probed = _probed(documents)
        if not scale or sum(map(len, probed)) / len(probed) / scale < LONG_DOCUMENT * max(map(len, rows)):
            continue
        lengths = _lengths_of_texts(rows, documents, decoder) if is_text and decoder else _lengths(rows, documents)
        for row, length in zip(rows, lengths):
            if length:
                estimate = round(length / scale)
                event_log.write(Document(row[:START_TOKENS], estimate, limit=None, keeps_overflow=False, place=None))
        searched += 1
        if any(lengths) or searched == MOST_LISTS:
            return


def record_word_counts(epoch: int, objects: list[Named], samples: int) -> None:
    """Records how many words the nearest list with a text for each sample has in a typical text."""
    for documents in _lists_in(objects, samples):
        if type(documents[0]) is str and len(documents) <= MOST_TEXTS_PER_SAMPLE * samples:
            counts = sorted(text.count(" ") + 1 for text in _probed(documents))
            event_log.write(HeldTexts(epoch, typical_words=counts[len(counts) // 2]))
            return


def _probed(documents: list[Any]) -> list[Any]:
    return documents[:: max(len(documents) // PROBED_DOCUMENTS, 1)]


def _lists_in(objects: list[Named], samples: int | None) -> Iterator[list[Any]]:
    """Yields the lists of documents. One with fewer than there are samples has been split into windows."""
    fewest = max(FEWEST_DOCUMENTS, samples or 0)
    seen = set()
    for _, value in objects:
        is_an_array = type(value) is sys.modules["numpy"].ndarray and value.ndim == 1 and value.dtype.kind == "O"
        is_a_list = is_an_array or type(value) in (list, tuple)
        if is_a_list and fewest <= len(value) <= MOST_DOCUMENTS and id(value) not in seen:
            seen.add(id(value))
            documents = _documents_in(value)
            if documents:
                yield documents


def _documents_in(items: Any) -> list[Any]:
    """Returns the items if they are documents, or else their longest part, as of pairs of a text and its label."""
    first = items[0]
    if _is_a_document(first):
        return list(items) if set(map(type, items)) == {type(first)} else []
    if type(first) not in (dict, tuple, list):
        return []
    parts = first if type(first) is dict else dict(enumerate(first))
    keys = [key for key, part in parts.items() if _is_a_document(part)]
    if not keys:
        return []
    key = max(keys, key=lambda key: len(parts[key]))
    try:
        return [item[key] for item in items if type(item) is type(first) and type(item[key]) is type(parts[key])]
    except LookupError:
        return []


def _is_a_document(value: Any) -> bool:
    if type(value) is list:
        return len(value) > START_TOKENS and type(value[0]) is int
    if type(value) in (torch.Tensor, sys.modules["numpy"].ndarray):
        return value.ndim == 1 and "int" in str(value.dtype)
    return type(value) is str


def _lengths(rows: list[list[int]], documents: list[Any]) -> list[int | None]:
    """Returns the length of the list of ids that each row begins, which may follow a start token."""
    length_by_start = {}
    for document in documents:
        start = document[:START_TOKENS]
        length_by_start[tuple(start if type(start) is list else start.tolist())] = len(document)
    lengths = []
    for row in rows:
        length = length_by_start.get(tuple(row[:START_TOKENS]))
        lengths.append(length or length_by_start.get(tuple(row[1 : START_TOKENS + 1])))
    return lengths


def _lengths_of_texts(rows: list[list[int]], texts: list[str], decoder: Decoder) -> list[int | None]:
    """Returns the length in characters of the text that each row begins."""
    starts = b"".join(b"\n" + _letters(text[:START_CHARACTERS]) for text in texts)
    lengths: list[int | None] = []
    for row in rows:
        letters = _letters(decoder.decode(_longest_plain_run(row[: 2 * START_TOKENS], decoder)))
        number = _number_of_text(starts, letters[: START_CHARACTERS // 4])
        lengths.append(None if number is None else len(texts[number]))
    return lengths


def _number_of_text(starts: bytes, letters: bytes) -> int | None:
    """Returns which text begins with the letters, or else is the only one that has them near its start."""
    if len(letters) < FEWEST_LETTERS:
        return None
    position = starts.find(b"\n" + letters)
    if position < 0 and starts.count(letters) == 1:
        position = starts.find(letters)
    return starts.count(b"\n", 0, position + 1) - 1 if position >= 0 else None


def _letters(text: str) -> bytes:
    """Returns what is left of a text after any tokenizer's cleaning."""
    return text.lower().encode(errors="ignore").translate(None, NOT_LETTERS)


def _longest_plain_run(ids: list[int], decoder: Decoder) -> list[int]:
    """Returns the longest stretch with no special token, such as that for an unknown word."""
    groups = groupby(ids, key=lambda token: token >= 0 and token not in decoder.special)
    return max((list(run) for is_plain, run in groups if is_plain), key=len, default=[])


def _characters_per_token(rows: list[list[int]], decoder: Decoder) -> float | None:
    runs = [_longest_plain_run(row[: 8 * START_TOKENS], decoder) for row in rows]
    tokens = sum(map(len, runs))
    return sum(len(decoder.decode(run)) for run in runs) / tokens if tokens else None
