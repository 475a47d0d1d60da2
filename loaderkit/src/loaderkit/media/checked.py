"""What checking or loading one sample gives, in any medium."""

from typing import TYPE_CHECKING, Any, NamedTuple

from loaderkit.dataset.manifest import Target

if TYPE_CHECKING:
    from loaderkit.media.image.conversion import Turn
    from loaderkit.media.image.depth import Depth

UNKNOWN_SIZE = (0, 0)  # of a sample that has no pixels, or whose file hasn't been opened


class Content(NamedTuple):
    """What a sample's file holds."""

    encoded: bytes  # a converted or generated file; empty if the original bytes are kept
    size: tuple[int, int]  # width and height
    converted_from: str = ""  # why it has to be converted; empty if it doesn't
    format: str = ""  # of the original
    # Only images have the rest.
    turn: "Turn | None" = None
    depth: "Depth | None" = None
    flattened: bool = False  # the conversion made the image blank, though the original was not

    @property
    def encoding(self) -> str:
        """The format in which an image is kept: jpeg or png."""
        return "png" if self.converted_from else self.format.lower()


class Checked(NamedTuple):
    """A sample that was found readable."""

    content: Content
    hash: str  # of the bytes that are kept; empty if the sample is left to be checked when it is read
    length: int  # of the bytes that are kept
    original_length: int
    facts: Target | None = None  # what the check found, such as a length; it is added to the sample's target


class Loaded(NamedTuple):
    """A sample as a transform takes it."""

    source: Any  # its bytes, its path, or an image's H×W×3 pixels
    is_plain: bool  # a transform could take the file as it is
    remark: str | None = None  # what the user should know of its conversion
