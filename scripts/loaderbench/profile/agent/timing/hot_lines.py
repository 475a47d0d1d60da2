"""Choosing the line that a sampled stack is counted for."""

from __future__ import annotations

from ..event_log import FOLDER
from ..events.loader_events import DECODING, READING, TOKENISING, LineKey
from ..script import user_code
from . import stack_reading
from .stack_reading import Call

FETCH_FUNCTION = "watched_fetch"  # in fetch_hooks.py; the frames outside it are no part of making the batch
# A library's methods of these names are the steps of its work. Its other functions are their helpers.
STEP_METHODS = ("__call__", "forward", "__getitem__", "__getitems__", "__iter__", "__next__")
# The stage for time in the modules whose names start like this.
STAGE_OF_MODULE = {
    **dict.fromkeys(["h5py", "zarr", "pyarrow", "fsspec", "botocore", "torch.serialization"], READING),
    **dict.fromkeys(["socket", "ssl", "tarfile", "zipfile"], READING),
    **dict.fromkeys(["soundfile", "torchcodec", "decord", "librosa.core.audio"], DECODING),
    **dict.fromkeys(["nibabel", "pydicom", "imageio", "tifffile"], DECODING),
    **dict.fromkeys(["transformers.tokenization", "tiktoken", "sentencepiece"], TOKENISING),
}


def calls_within_fetch(stack: list[Call], ended_line: int | None) -> list[Call]:
    """Returns the calls that are making the batch, without the agent's own. `ended_line` replaces the innermost's."""
    calls = [call for call in stack if not call.code.co_filename.startswith(FOLDER)]
    if calls and ended_line:
        calls[0] = calls[0]._replace(line=ended_line)
    # A function that has not begun has taken no time. Python hands over the GIL there for its caller's sake.
    if calls and not calls[0].has_begun:
        return calls[1:]
    return calls


def stack_of_fetch(thread: int) -> list[Call]:
    """Returns the part of the thread's stack that makes a batch, innermost first. It is empty if there is none."""
    stack: list[Call] = []
    for call in stack_reading.read(thread):
        if call.code.co_name == FETCH_FUNCTION and call.code.co_filename.startswith(FOLDER):
            return stack
        stack.append(call)
    return []


def line_to_name(stack: list[Call]) -> LineKey:
    """Returns the user's innermost line, or else the innermost step of the library that the Dataset is from."""
    position = next((at for at, call in enumerate(stack) if user_code.is_user_file(call.code.co_filename)), None)
    if position is None:
        position = _position_in_a_library(stack)
    call = stack[position]
    inside = ""
    if position > 0:
        package = stack[0].package
        entry = next(inner for inner in reversed(stack[:position]) if inner.package == package)
        inside = f"{package}: {entry.function}"
    return user_code.place(call.code.co_filename, call.line), call.function, inside


def _position_in_a_library(stack: list[Call]) -> int:
    outside_torch = [call.package for call in stack if call.package != "torch"]
    package = outside_torch[-1] if outside_torch else "torch"
    positions = [at for at, call in enumerate(stack) if call.package == package]
    return next((at for at in positions if stack[at].code.co_name in STEP_METHODS), positions[-1])


def stage_of(stack: list[Call]) -> str | None:
    """Returns the stage of the innermost known library that the user's line is in, if any."""
    for call in stack:
        if user_code.is_user_file(call.code.co_filename):
            break
        for prefix, stage in STAGE_OF_MODULE.items():
            if call.module.startswith(prefix):
                return stage
    return None
