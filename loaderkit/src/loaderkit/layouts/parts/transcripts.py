"""Recordings with what is said in them: one table, or LibriSpeech's many."""

import re
from collections import Counter
from itertools import chain
from statistics import median

from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear
from loaderkit.dataset.manifest import Source, UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts import table
from loaderkit.layouts.parts import labels, no_label, splits
from loaderkit.layouts.parts.looking import is_image, parent_of, stem_of
from loaderkit.layouts.parts.tabular import decoded

NAMES = ("normalizedtext", "text", "sentence", "transcript", "transcription", "normalizedtranscription", "wrd", "words")
CHAPTER = re.compile(r".*\.trans\.txt|(.*/)?\d+_\d+\.trans\.tsv")  # LibriSpeech's, or LibriTTS's
UNSPACED = re.compile("[\u0e00-\u0eff\u3001-\u9fff]{8}")  # a sentence in Thai, Lao, Chinese or Japanese


def text_columns(opened: table.Opened, source: Source, where: str) -> list[int]:
    """The first that isn't empty counts. None if the table has classes instead."""
    columns, taken = opened.columns, (opened.image, table.split_column(opened))
    others = [place for place in range(len(columns)) if place not in taken]
    if wanted := source.own.get("text_column"):
        return [columns.index(labels.named_column(columns, wanted, where))]
    if source.own.keys() & {"label_column", "labels"}:
        return []
    if named := [place for name in NAMES for place in others if labels.plainly(columns[place]) == name]:
        return named[:1]
    if not all(columns[place].isdecimal() for place in (opened.image, *others)):
        return []
    # With no heading, as in LJSpeech: the last column has the numbers spelt out.
    said = {place: [str(row[place]) for _, row in opened.head] for place in others}
    worded = [place for place, own in said.items() if not all(text.isdecimal() for text in own if text)]
    varied = [place for place in worded if 2 * len(set(said[place])) > len(said[place]) or opened.pipes]
    spoken = [place for place in varied if 2 * sum(map(_is_a_sentence, said[place])) > len(said[place])]
    long = [place for place in worded if median(len(text.split()) for text in said[place]) >= table.SENTENCE]
    if long and not (spoken or opened.pipes):  # several speakers may read the same sentences
        readings = [({key: columns[long[-1]]}, "") for key in ("text_column", "label_column")]
        raise Unclear(f"the texts in {where} recur, so they may be transcripts or classes", readings)
    return (spoken or worded * opened.pipes)[::-1]


def _is_a_sentence(text: str) -> bool:
    """FLEURS also spells each out, with a pipe after each word."""
    return not text.endswith(" |") and (" " in text or bool(UNSPACED.search(text)))


def from_table(view: Tree, source: Source, tables: dict[str, str], opened: table.Opened) -> Index | None:
    """None, with no row taken, if it has classes instead."""
    where = view.location(opened.file)
    if not (places := text_columns(opened, source, where)):
        return None
    found, parted_by, said = Index([UNLABELLED], list, list, 0), table.split_column(opened), dict[str, dict[str, str]]()
    for line, cells in opened.rows:
        at = f"{where}, line {line}"
        file = labels.as_text(cells[opened.image], at)
        text = next(filter(None, (labels.as_text(cells[place], at) for place in places)), "")
        own = said.setdefault(table.split_name(opened, parted_by, cells, at), {})
        if not (file and text):
            found.tally[f"left out: rows with no {'transcript' if file else 'recording'}"] += 1
        elif file not in own:
            own[file] = text
        elif own[file] == text:
            found.tally["left out: repeated rows"] += 1
        else:
            raise UserError(f"{at}: {file} has another transcript above; parts of one recording aren't read")
    said = table.by_split(tables, said, source, opened, found)
    if not (listed := list(said[found.split].items())):
        raise UserError(f"{where} has no recording with a transcript")
    targets = [(file, {"label": 0, "text": text}) for file, text in listed]
    found.warnings += no_label.warnings(found.tally, {}, source)
    table.locate(view, source, opened, targets, f" and has their transcripts in `{opened.columns[places[0]]}`", found)
    return found


def from_chapters(view: Tree, source: Source) -> Index:
    by_split: dict[str, list[str]] = {}
    for name in (name for name, hidden in view.walk() if CHAPTER.fullmatch(name) and not hidden):
        by_split.setdefault(splits.split_in(parent_of(name)), []).append(name)
    chapters = by_split[split := splits.choose(by_split, source.split, view.root)]
    listed, tally = list[Sample](), Counter[str]()
    for chapter, data in zip(chapters, view.each(view.read, chapters), strict=True):
        there = {stem_of(name): name for name in view.glimpse(parent_of(chapter)).files if is_image(view, name)}
        is_tts = chapter.endswith(".tsv")  # which has the text as it was printed, and then as it is said
        for stem, *text in filter(None, (line.split(maxsplit=1) for line in decoded(data, chapter).splitlines())):
            file = parent_of(chapter) + there.get(stem, stem + (".wav" if is_tts else ".flac"))
            said = (each.strip().rpartition("\t")[2] if is_tts else each.strip() for each in text)
            listed += [Sample(file, {"label": 0, "text": each}) for each in said]
            tally["left out: rows with no transcript"] += not text
    chosen = source.subset(listed)
    found = Index([UNLABELLED], lambda: chosen, lambda: chain(chapters, (each.name for each in chosen)), len(listed))
    found.split, found.splits, found.tally = split, sorted(filter(None, by_split)), +tally
    found.warnings += no_label.warnings(found.tally, {}, source)
    found.notes.append(f"{len(chapters):,} file(s) such as {chapters[0]} have the transcripts")
    return found
