"""DALI's graph for video without its refusal of a CPU, on which it decodes only a few codecs."""

from loaderbench.loaders.parts.dali_video import read  # noqa: F401

ABOUT = {"format": "files", "media": {"video": {}}}
