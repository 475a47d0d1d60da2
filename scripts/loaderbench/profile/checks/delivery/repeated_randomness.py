"""The checks that each epoch, and each rank, draws random numbers of its own."""

from itertools import combinations, pairwise

from loaderbench.profile.agent.events.delivery_events import Extent
from loaderbench.profile.agent.events.loader_events import FILE, WHOLE, RandomDraw
from loaderbench.profile.analysis.loaders import Epoch, Loader, WorkerEpoch, workers_of
from loaderbench.profile.checks import identity
from loaderbench.profile.checks.delivery.rank_duplicates import ONE_RANK
from loaderbench.profile.checks.delivery.worker_randomness import OF_ALBUMENTATIONS, SEEDED_BY_TORCH, WORKER_SEED
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, Outcome, dataset_line, fault, remark
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

EVERY_EPOCH = Code.SAME_RANDOMNESS_EVERY_EPOCH
ACROSS_RANKS = Code.SAME_RANDOMNESS_ACROSS_RANKS
# The batch whose draws are compared. A first batch may seed a generator, or draw for a shuffle that all must agree on.
COMPARED_BATCH = 2


def check_epochs(loader: Loader, extent: Extent | None) -> Outcome:
    if not _draws(loader.epochs[0]):
        return None
    if loader.epochs[0].is_endless:  # its workers, and their generators, go on from epoch to epoch
        return None
    pairs = list(pairwise(epoch for epoch in identity.closely_watched(loader) if _draws(epoch)))
    plan = loader.next_epoch_plan
    is_certain = True
    if pairs:
        first, second = pairs[-1]  # the last pair decides, as a script may seed by the epoch only after the first
    elif loader.next_epoch and plan and not plan.doubt and not loader.settings.persistent:
        first = loader.epochs[0]
        second = loader.next_epoch
        is_certain = not plan.may_change_workers
    else:
        return Unchecked(EVERY_EPOCH, "it takes two epochs")

    draw = _common_draw(first, second)
    if not draw:
        return _check_seeds_of_samples(first, second, extent, is_certain)
    evidence = f"Two epochs in a row drew the same numbers from `{draw.name}`"
    if not pairs:
        evidence = f"Started again, the loader drew the same numbers from `{draw.name}`"
    place, remedy = _cure_for_epochs(loader, draw)
    if is_certain:
        return fault(EVERY_EPOCH, evidence, place, remedy)
    return remark(EVERY_EPOCH, evidence, place, f"unless the script changes that seed between epochs, {remedy}")


def check_ranks(loader: Loader) -> Outcome:
    """Checks the ranks' first epochs. Equal seeds are only a note while the numbers fall on different samples."""
    settings = loader.settings
    if settings.world == 1 or not _draws(loader.epochs[0]):
        return None
    if len(loader.ranks) == 1:
        return Unchecked(ACROSS_RANKS, ONE_RANK)
    epochs = [rank_epochs[0] for rank_epochs in loader.ranks.values()]
    for one, other in combinations(epochs[: identity.MOST_COMPARED], 2):
        draw = _common_draw(one, other)
        if not draw:
            continue
        evidence = f"Ranks {one.start.rank} and {other.start.rank} draw the same numbers from `{draw.name}`"
        if draw.name in SEEDED_BY_TORCH:
            place = settings.places.get("worker_init_fn") or settings.site
            remedy = "add the rank to the seed once the model is built, as in `torch.manual_seed(seed + rank)`"
        else:
            place = draw.place or dataset_line(settings)
            remedy = "add the rank to that generator's seed"
        if _have_same_content(one, other):
            return fault(ACROSS_RANKS, f"{evidence}, and so make the same samples", place, remedy)
        advice = f"they fall on different samples, so this costs only some variety; to have it, {remedy}"
        return remark(ACROSS_RANKS, evidence, place, advice)
    return ACROSS_RANKS


def _draws(epoch: Epoch) -> list[RandomDraw]:
    return [draw for worker in workers_of([epoch]) for draw in worker.draws]


def _common_draw(one: Epoch, other: Epoch) -> RandomDraw | None:
    """Returns a draw that a worker made from the same state in both epochs."""
    if one.is_random is False:  # the numbers only order the samples
        return None
    for first, second in zip(one.workers, other.workers, strict=False):
        has_one_batch = len(first.fetches) == 1 and not one.start.iterable
        batch = 1 if has_one_batch else COMPARED_BATCH
        # Samples may take different amounts of numbers, so the two may have had the same state only at the start.
        common = _starts(first, batch) & _starts(second, batch)
        names = {name for name, _ in common}
        for draw in second.draws:
            if draw.batch == batch and draw.name in names:
                return draw
    return None


def _starts(worker: WorkerEpoch, batch: int) -> set[tuple[str, int | None]]:
    """Returns each generator that drew in this batch, with its state before it, and before the batches up to it."""
    states = {(draw.name, draw.batch): draw.start for draw in worker.draws}
    starts: set[tuple[str, int | None]] = set()
    for name in {draw.name for draw in worker.draws}:
        for number in range(batch, 0, -1):
            if states.get((name, number)) is None:  # it didn't draw then, or was seeded anew
                break
            starts.add((name, states[name, number]))
    return starts


def _have_same_content(one: Epoch, other: Epoch) -> bool:
    """Returns whether two ranks made the same samples of different indices."""
    streams = [identity.columns_of(epoch.fetches).get(WHOLE, []) for epoch in (one, other)]
    have_own_indices = identity.indices_of(one)[:FEWEST_SAMPLES] != identity.indices_of(other)[:FEWEST_SAMPLES]
    is_identical = identity.Overlap(WHOLE, streams).identical_pair is not None
    return have_own_indices and is_identical and identity.is_nearly_unique(streams[0])


def _cure_for_epochs(loader: Loader, draw: RandomDraw) -> tuple[str, str]:
    """Returns the line to change, and the remedy."""
    settings = loader.settings
    if draw.name in SEEDED_BY_TORCH and settings.workers and settings.places.get("worker_init_fn"):
        remedy = f"seed from {WORKER_SEED}, which is new in each epoch unless the epoch loop sets a fixed seed"
        return settings.places["worker_init_fn"], remedy
    if draw.name in SEEDED_BY_TORCH or not settings.workers:
        return draw.place or settings.loop, "set the seed once, before the first epoch, or add the epoch to it"
    if draw.name.endswith(OF_ALBUMENTATIONS):
        return settings.site, f"in a `worker_init_fn`, call the transform's `set_random_seed` with {WORKER_SEED}"
    remedy = f"seed that generator in each worker from {WORKER_SEED}, as each epoch's workers start from the same state"
    return draw.place or dataset_line(settings), remedy


def _check_seeds_of_samples(first: Epoch, second: Epoch, extent: Extent | None, is_certain: bool) -> Outcome:
    """Checks a Dataset that sets a seed for each sample. Synthetic data may be made from its index alone."""
    seeded = [draw for draw in _draws(second) if draw.is_seeded and draw.batch == COMPARED_BATCH]
    if not seeded or first.start.iterable:
        return EVERY_EPOCH
    columns = identity.by_index(first)
    later = identity.by_index(second)[WHOLE]
    indices = columns[WHOLE].keys() & later.keys()
    if len(indices) < FEWEST_SAMPLES:
        return Unchecked(EVERY_EPOCH, "each sample has its own seed, and too few samples were seen twice")
    if any(columns[WHOLE][index] != later[index] for index in indices):
        return EVERY_EPOCH
    reads_files = identity.is_nearly_unique(list(columns[FILE].values()))
    if not reads_files and not (extent and extent.stores_samples):
        return None
    name = seeded[0].name
    evidence = f"The Dataset seeds `{name}` for each sample, and all {len(indices):,} that came twice were unchanged"
    remedy = "leave that seed out, or add to it a number that changes with the epoch"
    if is_certain and (reads_files or name in SEEDED_BY_TORCH):
        return fault(EVERY_EPOCH, evidence, dataset_line(first.start), remedy)
    advice = f"that is fine for a fixed corruption; for augmentation, {remedy}"
    return remark(EVERY_EPOCH, evidence, dataset_line(first.start), advice)
