"""Where a batch's time goes. Known functions are replaced by timed ones for that batch, and put back after it."""

from __future__ import annotations

import builtins
import functools
import io
import operator
import os
import sys
import weakref
from collections import Counter, defaultdict
from threading import get_ident
from time import perf_counter
from types import FunctionType
from typing import Any, Callable, Iterator

import torch

from . import marks, places
from .events import DECODING, READING, REST

WATCHING = ""  # the agent's own time, which is no stage
IMAGE_DECODERS = [
    "PIL.Image:open",
    "PIL.ImageFile:ImageFile.load",
    "PIL.WebPImagePlugin:WebPImageFile.load",
    "PIL.AvifImagePlugin:AvifImageFile.load",
    "PIL.TiffImagePlugin:TiffImageFile.load",
    "cv2:imread",
    "cv2:imdecode",
    *(f"torchvision.io.image:torch.ops.image.decode_{kind}" for kind in ("image", "jpeg", "png", "webp", "gif")),
]
KNOWN = {
    **dict.fromkeys(IMAGE_DECODERS, DECODING),
    "soundfile:SoundFile.read": DECODING,
    "torchvision.io.image:torch.ops.image.read_file": READING,
    "numpy:load": READING,
    "torch:load": READING,
    "socket:SocketIO.readinto": READING,
    "h5py:Dataset.__getitem__": READING,
    "transformers.tokenization_utils_base:PreTrainedTokenizerBase.__call__": "tokenising",
}
OPEN_A_PATH = ("imread", "read_file", "numpy:load")  # others go through `open`
SEEDING = {"default_rng(seed)": "numpy.random:default_rng", "Random(seed)": "random:Random.__init__"}
CONVERT = "PIL.Image:Image.convert"
COMPOSES = ["torchvision.transforms.transforms:Compose", "torchvision.transforms.v2:Compose", "albumentations:Compose"]


class Clock:
    """Each moment counts for one stage, the innermost."""

    thread: int | None = None  # whose batch is being timed

    def start(self, is_marking: bool, has_file_for_each: bool) -> None:
        self.has_file_for_each = has_file_for_each  # sample, so that it needs no mark of its input
        self.seconds: dict[str, float] = defaultdict(float)
        self.files: list[Any] = []
        self.seeds: dict[str, list[int | None]] = defaultdict(list)  # of generators that are made for the occasion
        self.inputs: list[int | None] = []  # of each outermost Compose
        self.is_marking, self.has_images, self.is_composing, self.switches = is_marking, False, False, 0
        for (owner, name), (original, timed) in _patches.values():
            if owner.__dict__.get(name) is original:
                setattr(owner, name, timed)
        self.thread, self.stage, self.since = get_ident(), REST, perf_counter()

    def switch(self, stage: str) -> str:
        """Returns the stage that it was in."""
        now, before = perf_counter(), self.stage
        self.seconds[before] += now - self.since
        self.stage, self.since = stage, now
        self.switches += 1
        return before

    def stop(self) -> None:
        self.switch(WATCHING)
        self.thread = None
        for (owner, name), (original, timed) in _patches.values():
            if owner.__dict__.get(name) is timed:
                setattr(owner, name, original)


clock = Clock()
is_compiling = torch.compiler.is_compiling
_patches: dict[tuple[int, str], tuple[tuple[Any, str], tuple[Any, Any]]] = {}
_modules_seen = 0


def find_functions() -> None:
    """In the libraries that the script has imported by now."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return
    _modules_seen = len(sys.modules)
    for module in (builtins, io):
        _add(module, "open", _timed_open)
    for target, stage in KNOWN.items():
        _add(*_resolve(target), functools.partial(_timed, stage=stage, target=target))
    for name, target in SEEDING.items():
        _add(*_resolve(target), functools.partial(_noting_seeds, name=name))
    _add(*_resolve(CONVERT), _timed_convert)
    composes = [getattr(*_resolve(target), None) for target in COMPOSES]
    timed_by_id = {id(original): timed for _, (original, timed) in _patches.values()}
    for module in places.own_modules():
        for name, value in list(vars(module).items()):
            if timed := timed_by_id.get(id(value)):  # from cv2 import imread
                _patches[id(module), name] = (module, name), (value, timed)
            elif type(value) is type and "Compose" in value.__name__:
                composes.append(value)
    for kind in filter(None, composes):
        _add(kind, "forward" if "forward" in vars(kind) else "__call__", _timed_compose)


def _resolve(target: str) -> tuple[Any, str]:
    module, _, path = target.partition(":")
    owner, (*steps, name) = sys.modules.get(module), path.split(".")
    for step in steps:
        owner = getattr(owner, step, None)
    return owner, name


def _add(owner: Any, name: str, timing: Callable[[Any], Any]) -> None:
    if (id(owner), name) in _patches or not hasattr(owner, name) or not (original := vars(owner).get(name)):
        return
    if not isinstance(owner, type):
        _patches[id(owner), name] = (owner, name), (original, Timed(original, timing(original)))
    elif isinstance(original, FunctionType):
        _patches[id(owner), name] = (owner, name), (original, functools.wraps(original)(timing(original)))


class Timed:
    """A module's function. A Dataset may keep it, and is then pickled with the real one."""

    def __init__(self, original: Any, timed: Any) -> None:
        self.__wrapped__, self._timed = original, timed

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._timed(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.__wrapped__], 0)


def _timed(function: Any, stage: str, target: str = "") -> Any:
    decodes_images, opens = target in IMAGE_DECODERS, target.endswith(OPEN_A_PATH)

    def timed(*arguments: Any, **options: Any) -> Any:
        if is_compiling() or clock.thread != get_ident():
            return function(*arguments, **options)
        clock.has_images |= decodes_images
        if opens and arguments:
            _note_file(arguments[0])
        before = clock.switch(stage)
        try:
            return function(*arguments, **options)
        finally:
            clock.switch(before)

    return timed


def _noting_seeds(make: Any, name: str) -> Any:
    def noting(*arguments: Any, **options: Any) -> Any:
        if clock.thread == get_ident():
            clock.seeds[name].append(
                next((each for each in (*arguments, *options.values()) if type(each) is int), None)
            )
        return make(*arguments, **options)

    return noting


def _timed_convert(convert: Any) -> Any:
    """`Image.open(path).convert("RGB")` is all decoding. Within a step, converting is that step's work."""
    decode = _timed(convert, DECODING)

    def timed(*arguments: Any, **options: Any) -> Any:
        is_decoding = clock.thread and clock.stage == REST and clock.has_images
        return (decode if is_decoding else convert)(*arguments, **options)

    return timed


_READERS = {name: _timed(getattr(io.FileIO, name), READING) for name in ("readinto", "readall")}


def _timed_open(open_file: Any) -> Any:
    """Pillow reads while it decodes, so the file's own reads are timed. It stays the object that `open` made."""
    timed_open = _timed(open_file, READING)

    def timed(*arguments: Any, **options: Any) -> Any:
        file = timed_open(*arguments, **options)
        if clock.thread == get_ident():
            buffer = getattr(file, "buffer", file)
            if type(raw := getattr(buffer, "raw", None)) is io.FileIO and raw.mode == "rb":
                _note_file(raw.name)
                for name, read in _READERS.items():  # weakly, or the file would stay open longer
                    setattr(raw, name, functools.partial(_read, read, weakref.ref(raw)))
        return file

    return timed


def _read(read: Any, raw: Any, *arguments: Any) -> Any:
    return read(raw(), *arguments)


def _note_file(name: Any) -> None:
    if isinstance(name, (str, os.PathLike)) and clock.files[-1:] != [name := os.fspath(name)]:
        clock.files.append(name)


def _in_turn(steps: Any, own_order: Iterator[Any]) -> Iterator[Any]:
    """The time until the next step is taken is that step's."""
    if clock.thread != get_ident():
        yield from own_order
        return
    outer = clock.switch(WATCHING)
    names = _numbered(tuple(map(_name, steps[:])))
    for place, step in enumerate(own_order):
        clock.switch((names[place] if place < len(names) else _name(step)) or outer)
        yield step
    clock.switch(outer)


class ListOfSteps(list):
    """Stands in for a Compose's own during one call."""

    def __iter__(self) -> Iterator[Any]:
        return _in_turn(self, super().__iter__())


class TupleOfSteps(tuple):
    def __iter__(self) -> Iterator[Any]:
        return _in_turn(tuple(super().__iter__()), super().__iter__())


def _name(step: Any) -> str:
    if isinstance(step, functools.partial):
        step = step.func
    elif type(step).__name__ == "Lambda":
        step = next((each for each in vars(step).values() if isinstance(each, FunctionType)), step)
    if isinstance(step, FunctionType) or hasattr(type(step), "__self__"):
        return "Lambda" if step.__name__ == "<lambda>" else step.__name__
    return "" if type(step).__name__ == "Compose" else type(step).__name__


@functools.lru_cache(maxsize=256)
def _numbered(names: tuple[str, ...]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}" if name and seen[name] > 1 else name)
    return numbered


def _timed_compose(call: Any) -> Any:
    def timed(compose: Any, *arguments: Any, **options: Any) -> Any:
        if is_compiling() or clock.thread != get_ident():
            return call(compose, *arguments, **options)
        own = places.attributes(compose)
        if type(steps := own.get("transforms", "")) not in (list, tuple):
            return call(compose, *arguments, **options)
        outer, was_composing = clock.switch(WATCHING), clock.is_composing
        if clock.is_marking and not was_composing:
            _note_input(next(iter((*arguments, *options.values())), None))
        stand_in = own["transforms"] = ListOfSteps(steps) if type(steps) is list else TupleOfSteps(steps)
        clock.is_composing = True
        clock.switch(outer)
        try:
            return call(compose, *arguments, **options)
        finally:
            clock.switch(WATCHING)
            if type(steps) is list:  # it may have shuffled them
                steps[:] = stand_in[:]
            if own.get("transforms") is stand_in:
                own["transforms"] = steps
            clock.is_composing = was_composing
            clock.switch(outer)

    return timed


def _note_input(value: Any) -> None:
    """What goes into a Compose is the same however it is then augmented."""
    if not clock.has_file_for_each:
        clock.inputs.append(marks.of_input(value))
