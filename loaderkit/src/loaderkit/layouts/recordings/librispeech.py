"""LibriSpeech and LibriTTS, where each chapter's folder has one file with the transcripts of its recordings."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from loaderkit.dataset.index import UNLABELLED, Account, Index, Sample
from loaderkit.dataset.source import Source
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import splits
from loaderkit.layouts.common.missing_labels import left_out_warnings
from loaderkit.layouts.common.nearby import files_near
from loaderkit.layouts.common.paths import parent_of, stem_of
from loaderkit.layouts.common.sample_files import samples_directly_in, wanted_in
from loaderkit.layouts.common.unicode import decode_text

CHAPTER_FILE = re.compile(r".*\.trans\.txt|(.*/)?\d+_\d+\.trans\.tsv")  # LibriSpeech's, or LibriTTS's


def has_chapters(view: Tree) -> bool:
    return any(CHAPTER_FILE.fullmatch(name) for name in files_near(view))


def index_of_chapters(view: Tree, source: Source) -> Index:
    """Returns the index of the split to read. `view` is a tree that is `looking_for` recordings."""
    chapters_by_split: dict[str, list[str]] = {}
    for name, hidden in view.walk():
        if not hidden and CHAPTER_FILE.fullmatch(name):
            chapters_by_split.setdefault(splits.split_in(parent_of(name)), []).append(name)
    split = splits.choose(chapters_by_split, source.split, view.root)
    chapters = chapters_by_split[split]

    samples: list[Sample] = []
    tally = Counter[str]()
    for chapter, data in zip(chapters, view.each(view.read, chapters), strict=True):
        samples += _samples_of_chapter(view, chapter, data, tally)
    chosen = source.subset(samples)
    files = {sample.name for sample in samples}
    return Index(
        classes=[UNLABELLED],
        images=lambda: chosen,
        files=lambda: chain(chapters, (sample.name for sample in chosen)),
        count=len(samples),
        split=split,
        splits=sorted(splits.named_splits(chapters_by_split)),
        account=Account(files.__contains__, wanted_in(view).suffixes, lists=set(chapters), label_suffixes=(".txt",)),
        notes=[f"{len(chapters):,} file(s) such as {chapters[0]} have the transcripts"],
        warnings=left_out_warnings(tally),
        tally=tally,
    )


def _samples_of_chapter(view: Tree, chapter: str, data: bytes, tally: Counter[str]) -> Iterator[Sample]:
    """Yields a sample for each line, which is a recording's name with no suffix and then its transcript."""
    folder = parent_of(chapter)
    file_by_stem = {stem_of(file): file for file in samples_directly_in(view, folder)}
    is_libritts = chapter.endswith(".tsv")
    usual_suffix = ".wav" if is_libritts else ".flac"
    for line in decode_text(data, chapter).splitlines():
        fields = line.split(maxsplit=1)
        if len(fields) == 1:
            tally["left out: rows with no transcript"] += 1
        if len(fields) < 2:
            continue
        stem, text = fields
        text = text.strip()
        if is_libritts:  # it has the text as it was printed, and then as it is said
            text = text.rpartition("\t")[2]
        file = file_by_stem.get(stem, f"{folder}{stem}{usual_suffix}")
        yield Sample(file, {"label": 0, "text": text})
