"""The names of samples in a list whose form isn't known: paths or bare ids, perhaps with a label or other columns."""

import re
import unicodedata

from loaderkit.files.trees import as_path
from loaderkit.layouts.common.paths import parts_of

CELL_SEPARATOR = re.compile(r'[\r\n\t,;|"]+')
FILE_SUFFIX = re.compile(r"\.(?=\d*[A-Za-z])\w{3,4}$")
UP_TO_A_SUFFIX = re.compile(r".*?\.(?=\d*[A-Za-z])\w{3,4}(?=\s)")
NUMBERS_AT_THE_END = re.compile(r"(\s+-?\d+)+$")


def is_a_path(name: str) -> bool:
    """Returns whether a name has a folder or a suffix, and so is more than a word or a number."""
    return "/" in name or "\\" in name or bool(FILE_SUFFIX.search(name))


def parts_of_name(name: str) -> tuple[str, ...]:
    """Returns a name's folders and its stem."""
    return tuple(parts_of(FILE_SUFFIX.sub("", name))) or ("",)


def stem_of_name(name: str) -> str:
    return parts_of_name(name)[-1]


def names_in_cells(text: str) -> list[str]:
    """Returns what each cell would name, without any label that follows it after a space."""
    names = []
    for cell in CELL_SEPARATOR.split(unicodedata.normalize("NFC", text)):
        cell = cell.strip()
        if not cell:
            continue
        if FILE_SUFFIX.search(cell):
            name = cell
        elif match := UP_TO_A_SUFFIX.match(cell):
            name = match[0]
        elif is_a_path(cell):
            name = NUMBERS_AT_THE_END.sub("", cell)
        else:
            name = cell.split()[0]
        names.append(as_path(name))
    return names


def listed_names(text: str) -> list[str]:
    """Returns the one sample that each line names: its first path, or in a list with no paths its first cell."""
    paths = []
    first_cells = []
    for line in text.splitlines():
        names = names_in_cells(line)
        first_cells += names[:1]
        paths += [name for name in names if is_a_path(name)][:1]
    return paths if 2 * len(paths) >= len(first_cells) else first_cells
