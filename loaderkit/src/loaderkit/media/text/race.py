"""The race of the tokenizing libraries on a dataset's own documents, and the choice of one for a loader.

The scan runs the race, and keeps its results in the dataset's settings. So all runs on that dataset use the same
library. The libraries keep a cache of the words that they have seen, so each is ranked by its rate on new documents.
"""

import re
import time
from concurrent.futures import BrokenExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from loaderkit.dataset.source import Options
from loaderkit.errors import Unsupported, UserError
from loaderkit.media.text.encoding import Encoder, new_encoder
from loaderkit.media.text.tokenizing import LIBRARIES, REFERENCE, installed_version, is_library_failure
from loaderkit.parallel import in_processes

OPTION = "tokenizer_library"  # the option of a loader that names the library
SETTING = "tokenizer_race"  # the dataset's setting that holds the results
RACE_BYTES = 8_000_000  # of the dataset's first documents; half of them only warm the library up
SECONDS_PER_PASS = 0.2  # of CPU time; a slow library stops before it has had all the documents
FEWEST_WRONG_TO_REFUSE = 8  # documents; fewer say little about the rest of a dataset
LONGEST_REASON = 150  # characters of a library's error message
NOTABLE_GAIN = 1.25  # how much faster a library has to be on repeated documents for a note to say so

Document = tuple[int, str]  # its id and its text


@dataclass(frozen=True)
class Result:
    """How one library did. The rates are tokens per second of CPU time."""

    rate: float = 0  # on documents that it has not seen
    repeated_rate: float = 0  # on the same documents again
    refusal: str | None = None  # why it can't be used with this tokenizer


@dataclass
class Pass:
    """What one pass over some documents came to."""

    documents: int = 0
    wrong_documents: int = 0
    tokens: int = 0
    seconds: float = 0

    @property
    def rate(self) -> float:
        return self.tokens / max(self.seconds, time.get_clock_info("process_time").resolution)


def race(folder: Path, settings: Options, documents: list[Document]) -> Options:
    """Times each installed library on these documents. Returns the results, as settings for the dataset."""
    libraries = [library for library in LIBRARIES if installed_version(library)]
    if libraries == [REFERENCE] or not documents:
        return {}
    run_library = partial(_run, folder, settings, documents)
    results = {}
    for library in libraries:
        try:
            # Another process runs it, so that its crash ends no scan, and its threads don't stay in a training script.
            with in_processes(run_library, 2) as run:
                [result] = run([library])
        except BrokenExecutor:
            result = Result(refusal="it crashed")
        results[library] = asdict(result)
    return {SETTING: results}


def _run(folder: Path, settings: Options, documents: list[Document], library: str) -> Result:
    try:
        encoder = new_encoder(folder, library, settings)
    except BaseException as error:
        if not is_library_failure(error):
            raise
        first_line = str(error).partition("\n")[0]
        return Result(refusal=f"it can't load this tokenizer ({first_line[:LONGEST_REASON]})")

    half = len(documents) // 2
    warm_up = _timed_pass(encoder, documents[:half])
    new = _timed_pass(encoder, documents[half:])
    tried = warm_up.documents + new.documents
    wrong = warm_up.wrong_documents + new.wrong_documents
    if wrong >= FEWEST_WRONG_TO_REFUSE and wrong > tried / 2:
        return Result(refusal=f"it gives other ids than {REFERENCE} for {wrong:,} of {tried:,} documents")
    repeated = _timed_pass(encoder, documents[half : half + new.documents])
    return Result(new.rate, repeated.rate)


def _timed_pass(encoder: Encoder, documents: list[Document]) -> Pass:
    """Tokenises documents as a loader does, so the time includes the reference's work on those that come out wrong."""
    done = Pass()
    started = time.process_time()
    for document_id, text in documents:
        tokens = encoder.if_right(document_id, text)
        if tokens is None:
            done.wrong_documents += 1
            tokens = encoder.from_reference(text)
        done.documents += 1
        done.tokens += len(tokens)
        done.seconds = time.process_time() - started
        # A library that is always wrong is slow too, and has to get far enough to be refused.
        is_always_wrong = done.wrong_documents == done.documents
        may_yet_be_refused = is_always_wrong and done.wrong_documents < FEWEST_WRONG_TO_REFUSE
        if done.seconds > SECONDS_PER_PASS and not may_yet_be_refused:
            break
    return done


def results_in(settings: Options) -> dict[str, Result]:
    """Returns each library's result on the dataset with these settings, the fastest first."""
    results = {library: Result(**result) for library, result in settings.get(SETTING, {}).items()}
    return dict(sorted(results.items(), key=lambda item: -item[1].rate))


def chosen_library(settings: Options, tuned: bool, options: Options) -> str:
    """Returns the library that the options name, or else the fastest for a tuned recipe and the reference otherwise."""
    results = results_in(settings)
    named = options.get(OPTION)
    if named is not None:
        _require_usable(named, results)
        return named
    if not tuned or has_version_1():  # whoever has installed that version wants it used
        return REFERENCE
    for library, result in results.items():
        if not result.refusal and installed_version(library):
            return library
    return REFERENCE


def has_version_1() -> bool:
    """Returns whether the reference is installed in its fast version, which transformers doesn't take yet."""
    version = installed_version(REFERENCE)
    return version is not None and not version.startswith("0.")


def _require_usable(library: object, results: dict[str, Result]) -> None:
    if not isinstance(library, str) or library not in LIBRARIES:
        raise UserError(f"the option `{OPTION}` is one of {', '.join(LIBRARIES)}, and not {library!r}")
    if not installed_version(library):
        raise UserError(f"the option `{OPTION}` names {library}; run `pip install {library}`, or remove the option")
    refusal = results.get(library, Result()).refusal
    if refusal:
        raise Unsupported(f"the option `{OPTION}` names {library}, but {refusal}; remove the option")


def describe_step(library: str) -> str:
    """Returns the words by which results name the library that ran."""
    return f"tokenising with {library} {installed_version(library)}"


def library_in(steps: str) -> str | None:
    """Returns the library that a description of a transform's steps names, or None if it tokenises nothing."""
    match = re.search(r"tokenising with (\w+)", steps)
    return match[1] if match else None


def gains_from_repeats(steps: str) -> bool:
    """Returns whether these steps name a library that is faster on documents it has seen. `tokenizers` 0.x is not."""
    return library_in(steps) is not None and f"with {REFERENCE} 0." not in steps


def notes_on(library: str, settings: Options) -> list[str]:
    """Returns what a reader of a rate should know about the race, for a loader that uses this library."""
    results = results_in(settings)
    if library not in results:
        return []
    rates = [f"{name} {result.rate / 1e6:.1f}" for name, result in results.items() if not result.refusal]
    notes = [f"million tokens/s on one core in the scan, on new documents: {', '.join(rates)}"]
    notes += [f"{name} is left out, as {result.refusal}" for name, result in results.items() if result.refusal]
    gain = results[library].repeated_rate / results[library].rate if results[library].rate else 1
    if library != REFERENCE and gain > NOTABLE_GAIN:
        notes.append(f"{library} alone is {gain:.1f} times as fast on documents that it has seen")
    return notes
