"""Telling from a few images whether they are the masks or copies of others, where their names can't tell."""

import io
from typing import NamedTuple

from loaderkit.errors import UserError
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.media.image.formats import IMAGE_SUFFIXES, JPEG_SUFFIXES, UNREADABLE, open_any

PROBES = 4  # pairs that are opened to judge one pairing
MOST_OPENED = 64  # files of one dataset
MOST_OPENED_IN_A_BUCKET = 16
MOST_BYTES = 20_000_000  # of a file that is opened
MOST_DECODED_PIXELS = 10_000_000
MOST_COLOURS_OF_A_MASK = 32
FEWEST_COLOURS_OF_A_PHOTO = 128
FEWEST_SIZES = 3  # pairs that agree in so many different sizes don't do so by chance


class Appearance(NamedTuple):
    size: tuple[int, int]
    has_colour_channels: bool
    colours: int  # counted no further than `FEWEST_COLOURS_OF_A_PHOTO`


class Likeness:
    """Compares a tree's images, and opens each at most once."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._appearances: dict[str, Appearance | None] = {}

    def belong_together(self, pairs: list[tuple[str, str]]) -> bool | None:
        """Returns whether the first pairs are like photos with their masks or copies, or None if it can't be told.

        They are if the two of each pair have one size, and either that size varies or one side is plainer throughout.
        """
        probes = []
        for one_file, other_file in pairs[:PROBES]:
            one = self._appearance(one_file)
            other = self._appearance(other_file)
            if one is None or other is None:
                return None
            if one.size != other.size:
                return False
            probes.append((one, other))
        if len({one.size for one, _ in probes}) >= FEWEST_SIZES:
            return True
        first_is_plainer = all(_is_plainer(one, other) for one, other in probes)
        second_is_plainer = all(_is_plainer(other, one) for one, other in probes)
        return first_is_plainer or second_is_plainer

    def are_masks(self, files: list[str]) -> bool:
        """Returns whether the first of these files have as few colours as masks have. A JPEG never has."""
        for file in files[:PROBES]:
            appearance = None if suffix_of(file) in JPEG_SUFFIXES else self._appearance(file)
            if appearance is None or appearance.colours > MOST_COLOURS_OF_A_MASK:
                return False
        return True

    def may_be_mask_of(self, mask_file: str, photo_file: str) -> bool:
        """Returns whether the second file is a photo of the first one's size."""
        mask = self._appearance(mask_file)
        photo = self._appearance(photo_file)
        if mask is None or photo is None:
            return False
        return mask.size == photo.size and photo.colours >= FEWEST_COLOURS_OF_A_PHOTO

    def _appearance(self, file: str) -> Appearance | None:
        most_opened = MOST_OPENED_IN_A_BUCKET if self.tree.remote else MOST_OPENED
        is_an_image = suffix_of(file) in IMAGE_SUFFIXES
        if is_an_image and file not in self._appearances and len(self._appearances) < most_opened:
            self._appearances[file] = _open(self.tree, file)
        return self._appearances.get(file)


def _is_plainer(mask: Appearance, photo: Appearance) -> bool:
    if photo.has_colour_channels and not mask.has_colour_channels:
        return True
    return mask.colours <= MOST_COLOURS_OF_A_MASK and photo.colours >= FEWEST_COLOURS_OF_A_PHOTO


def _open(tree: Tree, file: str) -> Appearance | None:
    """Returns None for a file that can't be opened. The scan reports such files."""
    try:
        with open_any(io.BytesIO(tree.head(file, MOST_BYTES))) as image:
            colours = None
            if image.width * image.height <= MOST_DECODED_PIXELS:
                countable = image.convert("I") if image.mode.startswith("I;") else image
                colours = countable.getcolors(FEWEST_COLOURS_OF_A_PHOTO)
            return Appearance(
                size=image.size,
                has_colour_channels=len(image.getbands()) >= len("RGB"),
                colours=len(colours) if colours else FEWEST_COLOURS_OF_A_PHOTO,
            )
    except (UserError, *UNREADABLE):
        return None
