"""Reading a table that has a transcript for each recording. A column's *place* is its index, from 0."""

import re
from collections import Counter
from statistics import median

from loaderkit.dataset.index import UNLABELLED, Index, Unclear
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.layouts.common.columns import cell_text, named_column, normalised
from loaderkit.layouts.common.missing_labels import left_out_warnings
from loaderkit.layouts.tabular.headings import SENTENCE_WORDS
from loaderkit.layouts.tabular.indexing import Values, build_index, choose_split
from loaderkit.layouts.tabular.opening import OpenTable

# The likeliest names come first.
TRANSCRIPT_NAMES = (
    *("normalizedtext", "text", "sentence", "transcript", "transcription", "normalizedtranscription"),
    *("wrd", "words"),
)
UNSPACED_SENTENCE = re.compile("[\u0e00-\u0eff\u3001-\u9fff]{8}")  # in Thai, Lao, Chinese or Japanese


def transcript_columns(table: OpenTable, source: Source) -> list[int]:
    """Returns the places of the columns of transcripts, the best first. There are none if the table has classes."""
    wanted = source.own.get("text_column")
    if wanted:
        return [table.columns.index(named_column(table.columns, wanted, table.location))]
    if "label_column" in source.own or "labels" in source.own:
        return []
    candidates = [place for place in range(len(table.columns)) if place not in (table.file_column, table.split_column)]
    for name in TRANSCRIPT_NAMES:
        for place in candidates:
            if normalised(table.columns[place]) == name:
                return [place]
    has_no_heading = all(table.columns[place].isdecimal() for place in (table.file_column, *candidates))
    return _columns_of_sentences(table, candidates) if has_no_heading else []


def _columns_of_sentences(table: OpenTable, candidates: list[int]) -> list[int]:
    """Returns the columns whose cells look like transcripts.

    The last comes first, as LJSpeech's last column is the one that has the numbers spelt out.
    """
    with_words = []
    with_sentences = []
    with_long_texts = []
    for place in candidates:
        texts = [str(cells[place]) for _, cells in table.head]
        if all(text.isdecimal() for text in texts if text):
            continue
        with_words.append(place)
        mostly_differ = len(set(texts)) > len(texts) / 2
        if (mostly_differ or table.has_pipes) and sum(map(_is_a_sentence, texts)) > len(texts) / 2:
            with_sentences.append(place)
        if median(len(text.split()) for text in texts) >= SENTENCE_WORDS:
            with_long_texts.append(place)

    if with_sentences:
        return with_sentences[::-1]
    if table.has_pipes:  # only tables of transcripts use pipes as separators
        return with_words[::-1]
    if with_long_texts:  # several speakers may read the same sentences
        column = table.columns[with_long_texts[-1]]
        choices = [({"text_column": column}, ""), ({"label_column": column}, "")]
        raise Unclear(f"the texts in {table.location} recur, so they may be transcripts or classes", choices)
    return []


def _is_a_sentence(text: str) -> bool:
    if text.endswith(" |"):  # FLEURS has a further column that spells each word out, with a pipe after it
        return False
    return " " in text or bool(UNSPACED_SENTENCE.search(text))


def index_of_transcripts(source: Source, tables: dict[str, str], table: OpenTable, places: list[int]) -> Index:
    """Returns the index of the split to read. `places` are the `transcript_columns`."""
    by_split, tally = _read_transcripts(table, places)
    split = choose_split(source, tables, table, by_split)
    targets = [(name, {"label": 0, "text": text}) for name, text in split.values.items()]
    if not targets:
        raise UserError(f"{table.location} has no recording with a transcript")
    column_note = f" and has their transcripts in `{table.columns[places[0]]}`"
    index = build_index(source, table, split, [UNLABELLED], targets, column_note)
    index.tally = tally
    index.warnings = left_out_warnings(tally) + index.warnings
    return index


def _read_transcripts(table: OpenTable, places: list[int]) -> tuple[dict[str, Values], Counter[str]]:
    """Returns each file's transcript by the split that its row names, and a tally of the rows that are left out."""
    where = table.location
    by_split: dict[str, Values] = {}
    tally = Counter[str]()
    for line, cells in table.rows:
        at = f"{where}, line {line}"
        name = cell_text(cells[table.file_column], at)
        text = ""
        for place in places:
            text = text or cell_text(cells[place], at)
        transcripts = by_split.setdefault(table.split_of(cells, at), {})
        if not name:
            tally["left out: rows with no recording"] += 1
        elif not text:
            tally["left out: rows with no transcript"] += 1
        elif name not in transcripts:
            transcripts[name] = text
        elif transcripts[name] == text:
            tally["left out: repeated rows"] += 1
        else:
            raise UserError(f"{at}: {name} has another transcript above; parts of one recording aren't read")
    return by_split, tally
