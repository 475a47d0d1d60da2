"""A batch's tokens as text, with those marked that count in the loss."""

from typing import NamedTuple

from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.recording import Recording


class Piece(NamedTuple):
    text: str
    style: str  # the page's CSS class: "counts", "ignored" or "padding"


class TextPreview(NamedTuple):
    caption: str
    rows: list[list[Piece]]


def text_previews(loader: Loader, recording: Recording) -> list[TextPreview]:
    return []
