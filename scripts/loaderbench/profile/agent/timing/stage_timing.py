"""Timed versions of known functions that read and decode images. `stage_clock` puts them in place for one batch.

They also tell which file a sample came from. Other libraries need no hook, as `stack_sampler` finds their time.
A target is written as `module:attribute.attribute`.
"""

from __future__ import annotations

import builtins
import functools
import io
import operator
import os
import sys
import weakref
from contextlib import closing
from threading import get_ident
from types import FunctionType
from typing import Any, Callable, Iterator

from torch.compiler import is_compiling

from .. import event_log
from ..events.loader_events import COLLATING, DECODING, ON_THREADS, READING, REST
from ..script import user_code
from .compose_timing import timed_compose, timed_faster_step
from .stage_clock import Patch, clock, patches

IMAGE_DECODERS = [
    "PIL.Image:open",
    "PIL.ImageFile:ImageFile.load",
    "PIL.WebPImagePlugin:WebPImageFile.load",
    "PIL.AvifImagePlugin:AvifImageFile.load",
    "PIL.TiffImagePlugin:TiffImageFile.load",
    "cv2:imread",
    "cv2:imdecode",
    "loaderkit.media.image.photos:decode_jpeg",
    *(f"torchvision.io.image:torch.ops.image.decode_{kind}" for kind in ("image", "jpeg", "png", "webp", "gif")),
]
STAGE_OF_TARGET = {
    **dict.fromkeys(IMAGE_DECODERS, DECODING),
    "torchvision.io.image:torch.ops.image.read_file": READING,
    "numpy:load": READING,
    "loaderkit.dataloader.image_work:open_photo": READING,
    "loaderkit.dataloader.image_work:collate_pictures": COLLATING,
}
# These targets open a path themselves; the others' files are seen by the timed `open`.
TAKE_A_PATH = ("imread", "read_file", "numpy:load", "open_photo")
GENERATOR_FACTORIES = {"default_rng(seed)": "numpy.random:default_rng", "Random(seed)": "random:Random.__init__"}
CONVERT = "PIL.Image:Image.convert"
FASTER_STEPS = ["loaderkit.media.image.fast.running:run", "loaderkit.media.image.fast.faster:Twin.__call__"]
DECODING_AHEAD = "loaderkit.dataloader.decoding_ahead:ahead"
COMPOSES = ["torchvision.transforms.transforms:Compose", "torchvision.transforms.v2:Compose", "albumentations:Compose"]

_modules_seen = 0


def find_functions() -> None:
    """Prepares a patch for each known function, in the libraries that the script has imported by now."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return
    _modules_seen = len(sys.modules)
    for module in (builtins, io):
        _add_patch(module, "open", _timed_open)
    for target, stage in STAGE_OF_TARGET.items():
        _add_patch(*_resolve(target), functools.partial(_timed, stage=stage, target=target))
    for name, target in GENERATOR_FACTORIES.items():
        _add_patch(*_resolve(target), functools.partial(_noting_seeds, name=name))
    _add_patch(*_resolve(CONVERT), _timed_convert)
    for target in FASTER_STEPS:
        _add_patch(*_resolve(target), timed_faster_step)
    _add_patch(*_resolve(DECODING_AHEAD), _timed_decoding_ahead)

    compose_classes = [getattr(*_resolve(target), None) for target in COMPOSES]
    timed_by_id = {id(patch.original): patch.timed for patch in patches.values()}
    for module in user_code.user_modules():
        for name, value in list(vars(module).items()):
            if id(value) in timed_by_id:  # as after `from cv2 import imread`
                patches[id(module), name] = Patch(module, name, value, timed_by_id[id(value)])
            elif type(value) is type and "Compose" in value.__name__:
                compose_classes.append(value)
    for compose_class in filter(None, compose_classes):
        method = "forward" if "forward" in vars(compose_class) else "__call__"
        _add_patch(compose_class, method, timed_compose)


def _resolve(target: str) -> tuple[Any, str]:
    """Returns the target's owner, which is None if it has not been imported, and its name there."""
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    owner = sys.modules.get(module)
    for parent in parents:
        owner = getattr(owner, parent, None)
    return owner, name


def _add_patch(owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    if (id(owner), name) in patches or not hasattr(owner, name):
        return
    original = vars(owner).get(name)
    if not original:
        return
    if not isinstance(owner, type):
        patches[id(owner), name] = Patch(owner, name, original, TimedFunction(original, wrap(original)))
    elif isinstance(original, FunctionType):
        patches[id(owner), name] = Patch(owner, name, original, functools.wraps(original)(wrap(original)))


class TimedFunction:
    """Stands in for a module's function. If a Dataset keeps it, the Dataset is pickled with the real function."""

    def __init__(self, original: Any, timed: Any) -> None:
        self.__wrapped__ = original
        self._timed = timed

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._timed(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.__wrapped__], 0)


def _timed(function: Any, stage: str, target: str = "") -> Any:
    """Wraps a function so that its time counts for the stage."""
    decodes_images = target in IMAGE_DECODERS
    takes_a_path = target.endswith(TAKE_A_PATH)

    def timed(*arguments: Any, **options: Any) -> Any:
        if is_compiling() or clock.thread != get_ident():
            return function(*arguments, **options)
        if decodes_images:
            clock.has_images = True
        if takes_a_path and arguments:
            _note_file(arguments[0])
        outer_stage = clock.switch(stage)
        try:
            return function(*arguments, **options)
        finally:
            clock.switch(outer_stage)

    return timed


def _noting_seeds(make_generator: Any, name: str) -> Any:
    """Wraps a function that makes a random generator, so that its first integer argument is noted as the seed."""

    def noting(*arguments: Any, **options: Any) -> Any:
        if clock.thread == get_ident():
            integers = (value for value in (*arguments, *options.values()) if type(value) is int)
            clock.seeds[name].append(next(integers, None))
        return make_generator(*arguments, **options)

    return noting


def _timed_convert(convert: Any) -> Any:
    """Wraps Pillow's `convert`. After `Image.open` it is decoding, but within a Compose's step it is that step."""
    convert_as_decoding = _timed(convert, DECODING)

    def timed(*arguments: Any, **options: Any) -> Any:
        if clock.thread and clock.stage == REST and clock.has_images:
            return convert_as_decoding(*arguments, **options)
        return convert(*arguments, **options)

    return timed


def _timed_decoding_ahead(ahead: Any) -> Any:
    """Wraps loaderkit's generator that has ImageFolder's files decoded on threads. The wait for them is one stage."""

    def timed(decode: Any, places: Any, *others: Any) -> Iterator[Any]:
        if clock.thread != get_ident():
            yield from ahead(decode, places, *others)
            return
        clock.has_images = True
        with closing(ahead(functools.partial(_run_on_thread, decode, clock.on_threads), places, *others)) as samples:
            next_sample = _timed(samples.__next__, ON_THREADS)
            for place in places:
                path, _ = place.dataset.samples[place.index]
                _note_file(path)
                yield next_sample()

    return timed


def _run_on_thread(function: Any, costs: list[tuple[float, float]], argument: Any) -> Any:
    """Calls the function, and adds this thread's CPU time and queueing for that to `costs`."""
    cpu_before, _, queued_before = event_log.cpu_clocks()
    result = function(argument)
    cpu_s, _, queued_s = event_log.cpu_clocks()
    costs.append((cpu_s - cpu_before, queued_s - queued_before))
    return result


_TIMED_READS = {name: _timed(getattr(io.FileIO, name), READING) for name in ("readinto", "readall")}


def _timed_open(open_file: Any) -> Any:
    """Wraps `open`, and the reads of each file, as Pillow reads while it decodes. The file stays the same object."""
    open_as_reading = _timed(open_file, READING)

    def timed(*arguments: Any, **options: Any) -> Any:
        file = open_as_reading(*arguments, **options)
        if clock.thread == get_ident():
            buffer = getattr(file, "buffer", file)
            raw = getattr(buffer, "raw", None)
            if type(raw) is io.FileIO and raw.mode == "rb":
                _note_file(raw.name)
                for name, read in _TIMED_READS.items():
                    # The reference is weak, or the file would stay open longer.
                    setattr(raw, name, functools.partial(_read_through, read, weakref.ref(raw)))
        return file

    return timed


def _read_through(read: Any, raw_reference: Any, *arguments: Any) -> Any:
    return read(raw_reference(), *arguments)


def _note_file(name: Any) -> None:
    """Notes that a file was opened, unless it is also the last one noted."""
    if isinstance(name, (str, os.PathLike)):
        path = os.fspath(name)
        if clock.files[-1:] != [path]:
            clock.files.append(path)
