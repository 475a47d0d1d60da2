"""Images with a CSV or JSON Lines of labels, as Kaggle and Hugging Face have them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from loaderkit.dataset.index import UNLABELLED, Index, NoSuchSplit, Sample, Unclear, some_of
from loaderkit.dataset.manifest import Source, Target, UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.parts import headings, labels, no_label, segments, spanning, splits
from loaderkit.layouts.parts.finding import Finder, Way, parts_of
from loaderkit.layouts.parts.looking import (
    TEXT,
    Likely,
    Reading,
    files_near,
    parent_of,
    require_file,
    stem_of,
    wanted_in,
)
from loaderkit.layouts.parts.tabular import (
    MAY_BE_CUT_OFF,
    Row,
    Table,
    decoded,
    read_table,
    read_verbatim,
    whole_text,
    without_heading,
)

ABOUT = {
    "title": "a table of labels",
    "keys": ["path", "split", "skip_unreadable", "encoding", "holdout"],
    "own": {"file": TEXT, "images": TEXT, **labels.COLUMN_KEYS},
    "required": ["path"],
}

SUFFIXES = (".csv", ".tsv", ".jsonl")
LISTS = (".psv", ".txt", ".json")  # which name recordings and videos too
USUAL_NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "train.csv", "_classes.csv")
IMAGE_NAMES = (
    *("filename", "file", "filepath", "path", "imagepath", "imgpath", "image", "img"),
    *("audiofilepath", "audiopath", "audio", "wavfilename", "wav", "videopath", "video", "videoid", "youtubeid"),
    *("imagename", "imagefile", "imageid", "imgid", "idcode", "id", "name"),
)
CAPTION_NAMES = ("text", "caption", "captions", "prompt", "description")
SPLIT_NAMES = ("split", "set", "subset", "dataset", "partition", "usage", "stage", "phase")
BOX_NAMES = {"xmin", "x1", "bbox", "bboxes", "boxes", "objects"}
NO_TABLE = re.compile(r"submission|_test_split\d\.txt$", re.IGNORECASE)  # HMDB51's numbers are splits, and no labels
SENTENCE = 5  # words
MOST_HEADING_ROWS = 3  # as pandas writes columns that are in groups
FEWEST_TO_DOUBT = 20  # rows; among fewer, a class may well have only the last
HEAD_BYTES, HEAD_ROWS, MOST_TABLES = 64_000, 200, 12


class Opened(NamedTuple):
    file: str
    columns: list[str]
    head: list[Row]
    rows: Iterator[Row]  # from the first
    image: int  # the column that names them
    finder: Finder
    way: Way
    pipes: bool  # lie between its cells
    spans: Counter[str]  # its rows by their split, if their folders say which; that is then their last cell
    ends_its_line: bool = True  # if the last line has no line break, the file may be cut off
    heading_rows: int = 1


def recognise(tree: Tree) -> list[Reading]:
    if not (tables := _tables(tree, {})):
        return []
    file, likely = tables[splits.with_role(tables, "train") or min(tables)], Likely.POSSIBLY
    with suppress(UserError):
        table = opened(tree, file, {}, whole=False)
        names = {cell.casefold() for _, row in table.head for cell in row if isinstance(cell, str)}
        folders = {parent_of(table.finder.file(str(row[table.image]), table.way)) for _, row in table.head}
        repeats_the_folders = all(folder.casefold().split("/")[-2:][0] in names - {""} for folder in folders)
        if len(table.columns) > 1 and not repeats_the_folders:
            likely = Likely.SURELY if stem_of(file).lower() == "metadata" else Likely.PROBABLY
    return [Reading({"kind": "table"}, f"the labels in {file}", likely)]


def _tables(tree: Tree, own: dict[str, str]) -> dict[str, str]:
    """By their split."""
    if "file" in own:
        return {"": require_file(tree, own["file"])}
    near = files_near(tree, SUFFIXES, USUAL_NAMES) + (files_near(tree, LISTS) if tree.wanted else [])
    near = [file for file in near if not NO_TABLE.search(file)]
    found = [file for file in near[:MOST_TABLES] if _names_images(tree, file, own)]
    if found and not any(map(_is_for_training, found)):  # whose first files may be missing; that is to be said
        headings = {_heading(tree, file) for file in found}
        found += [file for file in near[:MOST_TABLES] if _is_for_training(file) and _heading(tree, file) in headings]
    names = [_split_of(file) or stem_of(file) * (len(found) > 1) for file in found]
    return {name if names.count(name) == 1 else file: file for name, file in zip(names, found, strict=True)}


def _split_of(file: str) -> str:
    return splits.split_in(file.rpartition(".")[0])


def _is_for_training(file: str) -> bool:
    return splits.role_of(_split_of(file)) == "train"


def _heading(tree: Tree, file: str) -> bytes:
    return tree.head(file, HEAD_BYTES).partition(b"\n")[0]


def _names_images(tree: Tree, file: str, own: dict[str, str]) -> bool:
    """Even if they are missing, or it has a fault: that is to be said, and not passed over."""
    text = decoded(tree.head(file, HEAD_BYTES), file, "replace").lower()
    if file.lower().endswith(SUFFIXES) and any(suffix in text for suffix in wanted_in(tree).suffixes):
        return True
    try:
        return bool(opened(tree, file, own, whole=False))
    except UserError as error:
        return isinstance(error, Unclear)


def opened(tree: Tree, file: str, own: dict[str, str], whole: bool, is_a_split: bool = False) -> Opened:
    if whole:
        text = whole_text(tree, file)
    else:
        data = tree.head(file, HEAD_BYTES)
        text = decoded(data, tree.location(file), "replace")
        text = (text if len(data) < HEAD_BYTES else text.rpartition("\n")[0]) + "\n"
    finder = Finder(tree, parent_of(file), "", own.get("images", ""), borrows=("val", "test"))
    found = _parsed(text, file, finder, own, whole)
    if not whole or is_a_split or _names_its_split(found) or "images" in own or not spanning.split_folders(finder):
        return found
    of_rows = _splits_of_rows(found)
    found = _parsed(text, file, finder, own, whole)  # again, as a wide table's cells would fill the memory
    return _with_splits(found, of_rows) if of_rows else found


def _parsed(text: str, file: str, finder: Finder, own: dict[str, str], whole: bool) -> Opened:
    tree, where = finder.tree, finder.tree.location(file)
    table = (read_verbatim if tree.wanted else read_table)(text, where)
    wanted = own.get("image_column", "")
    for heading_rows in range(1, MOST_HEADING_ROWS + 1):
        head = list(islice(table.rows, HEAD_ROWS if whole else 20))
        table = table._replace(rows=chain(head, table.rows))
        if heading_rows == MOST_HEADING_ROWS or not _heading_goes_on(table, head, finder, wanted, where):
            break
        table = headings.joined(table, head)
    image, way = _image_column(table, head, finder, wanted, where)
    first, heading = table.columns[image], table.heading
    is_a_file = first and (suffix_of(first) in finder.suffixes or tree.is_file(finder.file(first, way)))
    if heading and (is_a_file or _is_like_a_row(table, image, head, finder)):
        table, head = without_heading(table), [heading, *head]
    found = Opened(file, table.columns, head, table.rows, image, finder, way, table.pipes, Counter())
    found = found._replace(ends_its_line=text.endswith(("\n", "\r")), heading_rows=heading_rows)
    return _of_recordings(found, own, where) if tree.wanted and whole else found


def _heading_goes_on(table: Table, head: list[Row], finder: Finder, wanted: str, where: str) -> bool:
    """The user may have named the column of files as either row does, or not at all."""
    if not headings.may_go_on(table, head, finder.suffixes):
        return False
    for columns in (table.columns, head[0][1]):
        with suppress(UserError):
            image, way = _image_column(table._replace(columns=columns), head[1:], finder, wanted, where)
            return headings.goes_on(table, head, image, finder, way, IMAGE_NAMES)
    return False


def _of_recordings(table: Opened, own: dict[str, str], where: str) -> Opened:
    """Tables of audio and video may name parts of files."""
    rows = table.rows if own.get("labels") == "none" else segments.without_offsets(table.columns, table.rows, where)
    rows = segments.named_for_their_seconds(table.columns, rows, table.head, table.image, table.finder, table.way)
    return table._replace(rows=rows)


def _names_its_split(table: Opened) -> bool:
    return len(splits.roles_in(stem_of(table.file))) == 1 or split_column(table) is not None


def _is_like_a_row(table: Table, image: int, head: list[Row], finder: Finder) -> bool:
    """The first line may name a file that is missing, and without its ending."""
    first, names = list(filter(None, table.columns)), [str(cells[image]) for _, cells in head]
    is_pandas = table.columns[image] == "0" or first == [str(place) for place in range(len(first))]
    is_named = set(map(labels.plainly, first)) & {*IMAGE_NAMES, *labels.LABEL_NAMES}
    if is_pandas or is_named or any(suffix_of(name) in finder.suffixes for name in names):
        return False
    shape, *others = (re.sub(r"\d+", "0", name) for name in (table.columns[image], *names))
    is_said = finder.noun == "recording" and any(len(cell.split()) >= SENTENCE for cell in first)
    return ("0" in shape and (is_said or shape in others)) or (is_said and table.pipes)


def _splits_of_rows(table: Opened) -> list[str]:
    """This takes its rows."""
    places = [place for place, name in enumerate(table.columns) if labels.plainly(name) in labels.LABEL_NAMES]
    names, classes = list[str](), set[str]()
    for _, cells in table.rows:
        names.append(str(cells[table.image] or ""))
        classes.update(str(cells[place]).casefold() for place in places)
    return spanning.splits_of(names, classes, table.finder, table.way)


def _with_splits(table: Opened, of_rows: list[str]) -> Opened:
    rows = ((line, [*cells, split]) for (line, cells), split in zip(table.rows, of_rows, strict=True))
    head = list(islice(rows, HEAD_ROWS))
    return table._replace(columns=[*table.columns, "split"], head=head, rows=chain(head, rows), spans=Counter(of_rows))


def _image_column(table: Table, head: list[Row], finder: Finder, wanted: str, where: str) -> tuple[int, Way]:
    def values(place: int) -> list[str]:
        return [str(row[place]) for _, row in head if row[place] not in ("", None)]

    def unlikeliness(place: int) -> tuple[bool, int]:
        name = labels.plainly(table.columns[place])
        is_a_file = any(suffix_of(value) in finder.suffixes for value in values(place))
        return not is_a_file, IMAGE_NAMES.index(name) if name in IMAGE_NAMES else len(IMAGE_NAMES) + (not name)

    def is_bare(place: int) -> bool:
        return unlikeliness(place)[0] and labels.plainly(table.columns[place]) not in labels.LABEL_NAMES

    if not head:
        raise UserError(f"{where} has no rows")
    places = sorted(range(len(table.columns)), key=unlikeliness)
    if wanted:
        numbered = wanted.isdecimal() and wanted not in table.columns and 0 < int(wanted) <= len(places)
        places = [
            int(wanted) - 1 if numbered else table.columns.index(labels.named_column(table.columns, wanted, where))
        ]
    elif not unlikeliness(places[0])[0]:  # a column of numbers must not stand in for files that are missing
        places = [place for place in places if not unlikeliness(place)[0]]
    else:  # labels may be numbers that images are also called by
        places = [place for place in places if 2 * len(set(values(place))) > len(head)][:4]
    for place in places:
        if way := finder.way_to(values(place)):
            # Between columns of files their names decide. Row numbers may be what images are called by chance.
            alike = (each for each in places if is_bare(each) or unlikeliness(each) == unlikeliness(place))
            alike = (each for each in alike if table.columns[each] and values(each) != values(place))
            if rivals := [each for each in alike if finder.way_to(values(each))]:
                readings = [({"image_column": table.columns[each]}, "") for each in (place, *rivals)]
                raise Unclear(f"several columns of {where} name {finder.noun}s", readings)
            return place, way
    example = f", such as {values(places[0])[0]!r}," if places and values(places[0]) else ""
    raise UserError(
        f"the {finder.noun}s that {where} names{example} are not under {finder.tree.root}; "
        "give a folder that holds both, or set `images` or `image_column`"
    )


def one_in_each_folder(tree: Tree, own: dict[str, str]) -> list[str]:
    """Some of the tables, if the data that would be read has several, such as one for each speaker."""
    files = list(_tables(tree, own).values())
    files = list(filter(_is_for_training, files)) or [file for file in files if not _split_of(file)]
    return files if len(set(map(parent_of, files))) > 1 and len(set(map(_split_of, files))) == 1 else []


def choose(tree: Tree, source: Source) -> tuple[dict[str, str], Opened]:
    """All tables by their split, and the one that is to be read."""
    if not (tables := _tables(tree, source.own)):
        noun = wanted_in(tree).noun
        raise UserError(f"{tree.root} has no CSV or JSON Lines file that names its {noun}s; `file` can name one")
    try:
        name = splits.choose(tables, source.split if len(tables) > 1 else "", tree.root)
    except NoSuchSplit as lacking:  # the rows of the training table may name it
        try:
            name = splits.choose(tables, "", tree.root)
        except Unclear:
            raise lacking from None
    return tables, opened(tree, tables[name], source.own, whole=True, is_a_split=bool(name) and name == source.split)


def locate(tree: Tree, source: Source, table: Opened, listed: list[tuple[str, Target]], has: str, found: Index) -> None:
    """Completes the index with these names and their targets. `has` says what else the table has."""
    split = found.split or _split_of(table.file)
    finder = Finder(tree, parent_of(table.file), split, source.own.get("images", ""), borrows=("train",))
    finder.has_its_folder = bool(table.spans)
    names = [name for name, _ in listed]
    way, chosen = finder.require_way(names, tree.location(table.file)), source.subset(listed)
    found.count = len(listed)
    found.warnings += spanning.doubts(table.spans, split, bool(source.split), table.file)
    found.warnings += [] if _names_its_split(table) else splits.doubts(names, split)
    found.warnings += segments.doubts(table.columns, way) if tree.wanted else []
    found.notes += [
        f"{table.file} names the {finder.noun}s in `{table.columns[table.image]}`{has}",
        f"they lie {'in' if way.parts else 'somewhere below'} {way.folder or 'the same folder'}",
    ]
    if table.heading_rows > 1:
        found.notes.append(f"its heading takes {table.heading_rows} rows")
    found.images = lambda: (Sample(finder.file(name, way), {**target}) for name, target in chosen)
    found.files = lambda: chain([table.file], (sample.name for sample in found.images()))


def index(tree: Tree, source: Source) -> Index:
    return of_classes(tree, source, *choose(tree, source))


def by_split(
    tables: dict[str, str], rows: dict[str, dict[str, str]], source: Source, table: Opened, found: Index
) -> dict[str, dict[str, str]]:
    """Gives the index its splits, which are the tables or those that the `rows` name. The one to read is a key."""
    tree = table.finder.tree
    if splits.are_the_tables(tables, rows):
        found.split, found.splits = splits.choose(tables, source.split, tree.root), [*filter(None, tables)]
        return {found.split: next(iter(rows.values()), {})}
    found.split = splits.choose(rows, source.split, tree.location(table.file))
    found.splits = splits.with_other_tables(rows, tables)
    return rows


def of_classes(tree: Tree, source: Source, tables: dict[str, str], table: Opened) -> Index:
    found = Index([], list, list, 0)
    rows, column = _rows(table, source, found, tree.location(table.file))
    rows = by_split(tables, rows, source, table, found)
    own, training = rows[found.split], splits.with_role(found.splits, "train")
    training_table = table
    if training is not None and training not in rows and column:
        with suppress(UserError):  # the training table's own fault
            training_table = opened(tree, tables[training], source.own, whole=True)
            parts = _rows(training_table, source, Index([], list, list, 0), "")[0]
            rows[training] = parts[splits.with_role(parts, "train") or min(parts)]
    trained_on = rows.get(training or found.split, {})
    verdicts = _judge_words(trained_on, training_table, source, column, {})  # every split has training's
    verdicts = _judge_words(trained_on | own, table, source, column, verdicts) if own is not trained_on else verdicts
    if missing := {word for word, is_missing in verdicts.items() if is_missing}:
        own, trained_on = _without(missing, own), _without(missing, trained_on)
    label_of = _number_classes(own, trained_on, column, found)
    targets = {name: {"label": label} for name, label in label_of.items()}  # shared, as a table may have many rows
    listed = [(name, targets[label]) for name, label in own.items() if label in targets]
    if not listed:
        raise UserError(f"{tree.location(table.file)} names no {table.finder.noun}")
    found.per_class = Counter(target["label"] for _, target in listed)
    found.tally += Counter({"left out: no label": len(own) - len(listed)})
    found.warnings += no_label.warnings(found.tally, verdicts, source)
    found.warnings += labels.doubts_about(found.classes, len(listed), column, table.finder.noun)
    locate(tree, source, table, listed, f" and their labels in {column}" * bool(column), found)
    return found


def _judge_words(
    rows: dict[str, str], table: Opened, source: Source, column: str, known: dict[str, bool]
) -> dict[str, bool]:
    """For each label such as NA, whether it stands for no label. Those that are `known` keep their verdict."""
    where = f"{column} of {table.finder.tree.location(table.file)}"
    values = set(rows.values())
    verdicts = dict(known)
    for word in sorted(values & no_label.WORDS - {*known, *table.columns}):  # a class may have its own column
        name = next(name for name, label in rows.items() if label == word)
        folders = {*parts_of(name)[:-1], *parts_of(table.finder.file(name, table.way))[:-1]}
        verdicts[word] = no_label.is_missing(word, values, word in folders, source, where)
    return verdicts


def _without(words: set[str], rows: dict[str, str]) -> dict[str, str]:
    return {name: "" if label in words else label for name, label in rows.items()}


def _require_whole_label(label: str, rows: dict[str, dict[str, str]], at: str) -> None:
    """`label` ends a file that has no last line break. If that is cut off, the label's start would become a class."""
    counts = Counter(each for own in rows.values() for each in own.values())
    longer = sorted(other for other in counts if other != label and other.startswith(label) and counts[other] > 1)
    if longer and counts[label] == 1 and counts.total() >= FEWEST_TO_DOUBT and not label.isdecimal():
        raise UserError(f"{at}: the label {label!r} looks like the start of {longer[0]!r}, so {MAY_BE_CUT_OFF}")


def _rows(table: Opened, source: Source, found: Index, where: str) -> tuple[dict[str, dict[str, str]], str]:
    """Each image's label, by the split that its row names; and what to call the labels' column."""
    parted_by = split_column(table)
    places = _label_columns(table, source, parted_by, found, where)
    rows, names = dict[str, dict[str, str]](), dict[str, str]()
    for line, cells in table.rows:
        at = f"{where}, line {line}"
        if len(places) > 1:
            ticked = [table.columns[place] for place in places if str(cells[place]) in ("1", "1.0")]
            if len(ticked) > 1:
                raise UserError(f"{at}: it has several labels ({some_of(ticked)}), and an image can have one")
            label = "".join(ticked)
        else:
            label = labels.as_label(cells[places[0]], at) if places else ""
        if not (image := labels.as_text(cells[table.image], at)):
            found.tally[f"left out: rows with no {table.finder.noun}"] += 1
            continue
        own = rows.setdefault(split_name(table, parted_by, cells, at), {})
        if image in own:
            if own[image].casefold() != label.casefold():
                raise UserError(f"{at}: {image} is {label!r} here, and {own[image]!r} above; it can have one label")
            found.tally["left out: repeated rows"] += 1
        own.setdefault(image, names.setdefault(label, label))
    if rows and label and places == [len(table.columns) - 1] and not table.ends_its_line:
        _require_whole_label(label, rows, at)
    return rows or {"": {}}, some_of((f"`{table.columns[place]}`" for place in places), 3)


def split_column(table: Opened) -> int | None:
    for place, name in enumerate(map(labels.plainly, table.columns)):
        has_roles = any(splits.role_of(str(row[place])) for _, row in table.head)
        if name in ("split", "isvalid") or (name in SPLIT_NAMES and has_roles):
            return place
    return None


def split_name(table: Opened, place: int | None, cells: list[Any], where: str) -> str:
    """Of one row. `place` is the `split_column`."""
    if place is None:
        return ""
    text = labels.as_text(cells[place], where)
    if labels.plainly(table.columns[place]) == "isvalid":  # as fastai has it
        return "val" if text.lower() in ("true", "1") else "train"
    return text if table.spans else text.lower() or spanning.OUTSIDE


def _label_columns(table: Opened, source: Source, parted_by: int | None, found: Index, where: str) -> list[int]:
    """One, none, or one for each class."""
    if source.own.get("labels") == "none":
        return []
    places = {name: place for place, name in enumerate(table.columns) if place not in (table.image, parted_by)}
    if "label_column" not in source.own and BOX_NAMES & set(map(labels.plainly, places)):
        raise UserError(f"{where} has boxes, which are read only from COCO's or YOLO's format; or set `labels: none`")
    if (named := labels.label_column(list(places), source, where)) is not None:
        if table.columns.count(named) > 1:
            raise UserError(f"{where} has several columns called {named!r}; rename all but one")
        return [places[named]]
    others = {name: place for name, place in places.items() if name and labels.plainly(name) not in CAPTION_NAMES}
    ticks = ([str(row[place]).removesuffix(".0") for place in others.values()] for _, row in table.head)
    if len(others) > 1 and not all(sorted(row) == ["0"] * (len(row) - 1) + ["1"] for row in ticks):
        raise labels.which_column(others, where)
    if not others and (unread := some_of(f"`{name}`" for name in places if name)):
        found.notes.append(f"{unread} is not read, as it holds no classes")
    return list(others.values())


def _number_classes(own: dict[str, str], training: dict[str, str], column: str, found: Index) -> dict[str, int]:
    """Another split has the training split's labels, and then its own further ones."""
    counts = Counter(filter(None, own.values()))
    if not counts:
        found.classes = [UNLABELLED]
        found.warnings += [f"{column} is empty, so the images have no labels"] * bool(column)
        return {"": 0}
    trained_on = Counter(filter(None, training.values()))
    spelling = labels.one_spelling(trained_on or counts)
    spelling = labels.one_spelling(counts + Counter(dict.fromkeys(spelling.values(), len(own) + 1))) | spelling
    if respelt := [f"{name!r} as {usual!r}" for name, usual in spelling.items() if name != usual]:
        found.warnings.append(f"labels that differ only in their letter case are one class: {some_of(respelt)}")
    known = {spelling[name] for name in trained_on}
    further = labels.in_order({spelling[name] for name in counts} - known)
    found.classes = labels.in_order(known) + further
    if known and further:
        found.warnings.append(f"the training split lacks these classes: {some_of(further)}")
    if (numbers := labels.numbered(found.classes)) and numbers != found.classes:
        found.warnings.append(f"the numbers in {column} are taken as names, so label 0 is class {found.classes[0]}")
    places = {name: label for label, name in enumerate(found.classes)}
    return {name: places[spelling[name]] for name in counts}
