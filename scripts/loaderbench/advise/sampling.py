"""The sample of a user's dataset that a race runs on, and the length of each candidate's first run."""

from loaderbench.advise.advice import WholeFacts
from loaderbench.inspect.survey import Survey
from loaderbench.schema.serial import Json

FEWEST_SAMPLES = 2048  # the sample size that the survey is told to expect, unless --samples is given
FEWEST_BATCHES_PER_WORKER = 2
# A `bundled` medium has small samples, such as documents, so the race's sample of it is sized by bytes.
BUNDLED_BYTES_PER_WORKER = 3e6  # about a second of tokenising
MOST_BUNDLED = 20_000
FEWEST_BUNDLED_PER_WORKER = 32
EPOCHS_PER_BUDGET = 100  # with a slow transform, an epoch of the sample takes the budget divided by this
SHORTEST_EPOCH_S = 4  # but no less, as starting the processes then takes most of a run's time
WORTH_SHRINKING = 0.75  # a sample is cut only to this share or less, as it must then be scanned and tried again
# A candidate's first run takes a part of the budget, within these bounds.
FIRST_RUNS_PER_BUDGET = 300
SHORTEST_FIRST_RUN_S = 1
LONGEST_FIRST_RUN_S = 3


def facts(whole: Survey) -> WholeFacts:
    """Returns what the advice says of the whole dataset."""
    source = whole.source
    has_pngs = source.encoding == "jpeg" and (whole.converted or whole.formats["PNG"])
    return WholeFacts(
        path=whole.entry["path"],
        samples=whole.samples,
        bytes=whole.bytes,
        encoding="mixed" if has_pngs else source.encoding,
        counted=whole.counted,
        medium=source.medium,
    )


def usual_size(whole: Survey, samples_per_turn: int, workers: int = 1) -> int:
    """Returns how many samples to race on. `samples_per_turn` is one batch for each of the workers."""
    traits = whole.source.traits
    if traits.bundled:
        by_bytes = round(BUNDLED_BYTES_PER_WORKER * workers / whole.sample_bytes)
        return max(min(by_bytes, MOST_BUNDLED), FEWEST_BUNDLED_PER_WORKER * workers)
    wanted = max(traits.trial_samples, traits.trial_batches_per_worker * samples_per_turn)
    affordable = int(traits.trial_bytes * whole.samples / max(whole.bytes, 1))
    return max(min(wanted, affordable), FEWEST_BATCHES_PER_WORKER * samples_per_turn)


def affordable_size(budget_s: float, sample_s: float, workers: int, batch_size: int) -> int:
    """Returns how many samples a race with this budget can afford, if each takes `sample_s` in one of the workers.

    An audit reads two epochs, and with slow batches a run's window grows to whole epochs. So both shrink with the
    sample. Every worker gets the same number of whole batches.
    """
    epoch_s = max(budget_s / EPOCHS_PER_BUDGET, SHORTEST_EPOCH_S)
    batches_per_worker = max(int(epoch_s / sample_s / batch_size), FEWEST_BATCHES_PER_WORKER)
    return batches_per_worker * batch_size * workers


def first_seconds(whole: Survey, budget_s: float) -> float:
    """Returns the length of each candidate's first run."""
    by_budget = min(max(budget_s / FIRST_RUNS_PER_BUDGET, SHORTEST_FIRST_RUN_S), LONGEST_FIRST_RUN_S)
    return whole.source.traits.trial_seconds or by_budget


def surveyed(whole: Survey, size: int, surveyed_at: float) -> list[float]:
    """Returns the key `surveyed` of the entry for a sample of this size. With it, planning opens no file."""
    count = min(size, whole.samples)
    return [count, whole.bytes * count / whole.samples, surveyed_at]


def entry(whole: Survey, size: int) -> Json:
    """Returns a study's entry for a sample of this size."""
    keys: Json = {"max_samples": size, "skip_unreadable": True}
    # Don't read shards that are sorted by class as they are. A shuffle buffer mixes a small sample of them well, so the
    # audit would pass a loader that shuffles the whole dataset poorly.
    if whole.sorted_by_class and size < whole.samples:
        keys["as_is"] = False
    return whole.entry | keys
