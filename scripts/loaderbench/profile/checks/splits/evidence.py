"""What the rehearsal's survey and the watch show of one split's samples."""

from collections import defaultdict
from typing import NamedTuple

from loaderbench.profile.agent.events.loader_events import FIELD
from loaderbench.profile.agent.events.survey_events import Survey
from loaderbench.profile.analysis.split_pairs import Pair, Split
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.context import Context


class Repeats(NamedTuple):
    """The samples that were read twice."""

    total: int
    changed: int  # how many gave another input
    has_stored_samples: bool  # they come from files or arrays, and are not generated


def survey_of(split: Split, context: Context) -> Survey | None:
    return next((survey for survey in context.recording.all(Survey) if survey.instance == split.instance), None)


def why_no_survey(context: Context) -> str:
    if context.reads_data:
        return "its samples could not be read one by one"
    return "it takes reading samples after the watch"


def repeats_of(split: Split, context: Context) -> Repeats:
    """Returns what reading samples again gave. The script's own epochs count first if they show no change."""
    watched = _watched_repeats(split)
    survey = survey_of(split, context)
    if not survey or (watched.total >= survey.rereads and not watched.changed):
        return watched
    return Repeats(survey.rereads, survey.changed, survey.has_stored_samples)


def _watched_repeats(split: Split) -> Repeats:
    """Compares the first field of the samples that came in two epochs."""
    seen: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for epoch in split.loader.epochs:
        for name, column in identity.by_index(epoch).items():
            for index, fingerprint in column.items():
                seen[name][index].append(fingerprint)
    first_field = next((name for name in seen if name.startswith(FIELD)), None)
    if first_field is None:
        return Repeats(0, 0, has_stored_samples=False)
    repeated = {index: prints for index, prints in seen[first_field].items() if len(prints) > 1}
    origin = next((name for name in identity.ORIGINS if name in seen), None)
    has_steady_origins = origin is not None and all(len(set(seen[origin][index])) <= 1 for index in repeated)
    changed = sum(len(set(prints)) > 1 for prints in repeated.values())
    return Repeats(len(repeated), changed, has_steady_origins)


def has_drawn(split: Split) -> bool:
    """Returns whether a random generator was used while the loader's first batches were made."""
    return any(worker.draws for epoch in split.loader.epochs for worker in epoch.workers)


def shares_its_dataset(pair: Pair, context: Context) -> bool:
    """Returns whether both splits take their samples from one Dataset object."""
    training = survey_of(pair.training, context)
    validation = survey_of(pair.validation, context)
    if training and validation:
        return not set(training.sources).isdisjoint(validation.sources)
    one = pair.training.loader.settings
    other = pair.validation.loader.settings
    return bool(one.state) and (one.dataset, one.state) == (other.dataset, other.state)
