"""Keeping each label's meaning from one run to the next, whichever classes the data has meanwhile lost or gained.

Three lists of class names meet here:

- *measured*: those of loading/classes.json, which `advise` wrote for the data that it raced on.
- *remembered*: those of this machine's last start on this data, in the order of their labels.
- *present*: those that the data has now.

The labels follow the remembered list. Without one, they follow the measured list if the data is the measured data or
much like it. Present classes that are in neither list get the next labels.
"""

import json
import os
import unicodedata
from pathlib import Path

from loaderkit.dataset.index import UNLABELLED
from loaderkit.dataset.left_out import warn
from loaderkit.errors import UserError, some_of


def spelt_alike(names: list[str]) -> list[str]:
    """Returns folders' names as the same text on every file system. macOS stores accents apart from their letters."""
    normal = [unicodedata.normalize("NFC", name) for name in names]
    return normal if len(set(normal)) == len(set(names)) else list(names)


def are_own_labels(classes: list[str]) -> bool:
    """Returns whether the classes are called 0, 1, 2 and so on."""
    return classes == [str(label) for label in range(len(classes))]


def _begins_with(classes: list[str], first: list[str]) -> bool:
    return classes[: len(first)] == first


class ClassMemory:
    """Decides the labels for the data at one path, and remembers them in `file` for later starts."""

    def __init__(self, file: Path, measured: list[str], is_measured_data: bool) -> None:
        self._file = file
        self._measured = spelt_alike(measured)
        self._is_measured_data = is_measured_data

    def in_order(self, present: list[str]) -> list[str]:
        """Returns the classes by label. A class that is gone keeps its label, and new classes follow the others."""
        known = self._known(present)
        if len(set(present)) < len(present):  # classes that share a name can't be told apart by it
            return present
        taken = set(known)
        return known + [name for name in present if name not in taken]

    def remember(self, classes: list[str]) -> None:
        """Stores the classes, in the order of their labels, for later starts."""
        partial = self._file.with_suffix(f".{os.uname().nodename}.{os.getpid()}")  # ranks may write at once
        partial.write_text(json.dumps({"measured": self._measured, "classes": classes}))
        partial.replace(self._file)

    def say_what_differs(self, present: list[str], where: str) -> None:
        """Warns of classes that the data at `where` has lost, and of those that loading/classes.json lacks."""
        classes = self.in_order(present)
        present_names = set(present)
        gone = [name for name in classes if name not in present_names]
        if gone:
            warn(where, f"these classes are gone, and keep their labels: {some_of(gone)}")

        if not self._measured:
            has_names = not (are_own_labels(classes) or classes == [UNLABELLED])
            if self._is_measured_data and has_names:
                warn(
                    where,
                    "loading/classes.json is empty, as the race saw only a part of the data. Save "
                    "json.dumps(loader.classes) there, so that every machine and every run has the same labels",
                )
            return
        first_new_label = len(self._measured)
        new = classes[first_new_label:] if _begins_with(classes, self._measured) else []
        if not present_names.isdisjoint(new):
            warn(
                where,
                f"these classes are new, and have the labels from {first_new_label} on: {some_of(new)}. "
                "Add them to the end of loading/classes.json, so that every machine agrees",
            )

    def _known(self, present: list[str]) -> list[str]:
        """Returns the classes that have a label already."""
        known = self._remembered()
        if not known and self._is_like_the_measured(present):
            known = self._measured
        if present == [UNLABELLED] and known not in ([], present):
            raise UserError(f"the data had the classes {some_of(known)}, and now has no labels; restore them")
        return [] if set(known).isdisjoint(present) else known  # other data altogether

    def _remembered(self) -> list[str]:
        """Returns the classes of the last start, or none if they no longer hold."""
        if not self._file.exists():
            return []
        try:
            content = json.loads(self._file.read_text())
            classes = content["classes"]
            measured_then = content["measured"]
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{self._file} is damaged. It held the labels of earlier runs: restore it, or delete it to start again "
                "from loading/classes.json"
            ) from None
        classes_json_has_changed = measured_then != self._measured
        came_from_classes_json = self._is_measured_data or (measured_then and _begins_with(classes, measured_then))
        # A changed classes.json overrides labels that came from it. Other data's labels never did, so they stay.
        if classes_json_has_changed and came_from_classes_json:
            return []
        return classes

    def _is_like_the_measured(self, present: list[str]) -> bool:
        """Returns whether it is the measured data, or a copy: at least half of all their classes are in both."""
        measured = set(self._measured)
        return self._is_measured_data or 2 * len(measured & set(present)) >= len(measured | set(present))
