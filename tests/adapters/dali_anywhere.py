"""DALI's graph for video without its refusal of a CPU, on which it decodes only a few codecs."""

from loaderkit.libraries.dali.video import read  # noqa: F401

ABOUT = {"format": "files", "media": {"video": {}}}
