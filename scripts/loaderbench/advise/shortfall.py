"""Why the pick doesn't keep the accelerator busy, and an estimate of the cores and the bandwidth that would.

The estimate is the rate that the training step can take, times what one sample cost in the race. It aims at the step's
whole rate, although 90% counts as busy, which leaves a margin. docs/advise.md gives the rules in words.
"""

import math
from statistics import fmean

from loaderbench.advise.advice import ORIGINALS, CoreEstimate, Limit, LoadingNodes, Shortfall
from loaderbench.advise.changes import about_of, has_users_transform
from loaderbench.advise.costs import costs_of
from loaderbench.advise.question import BASELINE
from loaderbench.advise.race_types import Race
from loaderbench.advise.verdict import raced
from loaderbench.report.ceilings import SATURATED_SHARE
from loaderbench.report.verdict import MOST_STALL, Ranking
from loaderbench.schema.cell import AXES, OUR_LOADER
from loaderbench.schema.findings import Code
from loaderbench.schema.rows import CellRow
from loaderkit.media.traits import TRAITS

NODES_LOADER = "ray"  # the loader that can use loading nodes
# Whose cost per sample is taken for the loading nodes, the best first. The tuned recipes of all three run the same code
# on a sample, whereas a library with its own operators may be much cheaper.
LIKE_NODES_LOADER = (NODES_LOADER, BASELINE, OUR_LOADER)
MOST_LOADING_NODES = AXES["loading_nodes"].values["maximum"]
NORMALISED_BY_BATCH = "per batch: normalising"  # is in `transform_steps` if the workers hand over uint8 images
FLOAT32_BYTES = 4
STORAGE_STAGES = ("link", "read cold")  # of the ceilings
NEAR_CEILING = 0.9  # a cell with this share of a ceiling is held back by it
STEPS_PER_DOUBLING = 4  # of the numbers that cores are rounded up to


def find_shortfall(cells: list[CellRow], ranking: Ranking, race: Race) -> Shortfall | None:
    """Returns what the pick of `ranking` lacks. Returns None if the accelerator hardly waits for it."""
    pick = cells[ranking.pick.index]
    if not pick.has_consumer:
        return Shortfall(limit=Limit.NO_STEP)
    if pick.stall_fraction <= MOST_STALL:
        return None
    if pick.real_model and pick.device == "cpu":
        return Shortfall(limit=Limit.MODEL_ON_CPU)

    timed = [cells[standing.index] for standing in ranking.standings]
    basis = _with_most_cores(pick, timed, race)
    step_rate = step_rate_of(pick)
    cores_for_step = step_rate * basis.cpu_s_per_sample
    shortfall = Shortfall(
        limit=_limit_of(basis, cores_for_step, race),
        basis=raced(basis),
        step_samples_per_s=step_rate,
        cpu_s_per_sample=basis.cpu_s_per_sample,
        cores=race.cores,
        cores_used=basis.cores_used,
        other_cores_busy=basis.other_cores_busy if basis.has(Code.BUSY_MACHINE) else None,
        threads=basis.threads,
        read_mb_s=round_up(step_rate * costs_of(basis, race.whole).read_bytes / race.whole.samples / 1e6),
        storage_mb_s=_link_mb_s(basis),
    )
    if shortfall.limit == Limit.WORKERS:
        shortfall.workers = math.ceil(cores_for_step / basis.ranks)
    if shortfall.limit == Limit.CORES:
        shortfall.estimate = _estimate_cores(cores_for_step, basis, race)
        shortfall.no_loading_nodes = _why_no_loading_nodes(cells, race)
        if not shortfall.no_loading_nodes:
            shortfall.loading_nodes = _estimate_loading_nodes(step_rate, basis, timed, race)
        if shortfall.loading_nodes and shortfall.loading_nodes.nodes > MOST_LOADING_NODES:
            shortfall.loading_nodes = None
            shortfall.no_loading_nodes = f"it would take over {MOST_LOADING_NODES:,} nodes"
    return shortfall


def step_rate_of(cell: CellRow) -> float:
    """Returns the samples per second that the steps of all ranks would take if they never waited."""
    if cell.cached_samples_per_s > 0:
        return cell.cached_samples_per_s
    # A batch of a `bundled` medium holds windows that are cut from the samples, so its size is no count of samples.
    if cell.step_ms > 0 and not TRAITS[cell.medium].bundled:
        return cell.ranks * cell.batch_size * 1000 / cell.step_ms
    # Take each run's own rate. The cell's rate is corrected for the machine's drift, and its stalls are not.
    return fmean(rate / (1 - stall) for rate, stall in zip(cell.rates, cell.stalls, strict=True))


def round_cores(cores: float) -> int:
    """Rounds up, by at most a quarter: to a whole number up to 8, and then to 10, 12, 14, 16, 20, 24 and so on."""
    whole = max(math.ceil(cores), 1)
    power_of_two = 2 ** (whole.bit_length() - 1)
    step = max(power_of_two // STEPS_PER_DOUBLING, 1)
    return step * math.ceil(whole / step)


def round_up(amount: float) -> int:
    """Rounds up to a whole number with at most two significant digits."""
    whole = max(math.ceil(amount), 1)
    step: int = 10 ** max(len(str(whole)) - 2, 0)
    return step * math.ceil(whole / step)


def _with_most_cores(pick: CellRow, timed: list[CellRow], race: Race) -> CellRow:
    """Returns the setting of the pick's loader and recipe that could use the most cores; the pick, if it is one.

    A pick may have few workers because more gained nothing. Only the setting with more workers shows why.
    """
    settings = [cell for cell in timed if cell.loader == pick.loader and cell.recipe == pick.recipe]
    return max(settings, key=lambda cell: (_cores_allowed(cell, race), cell is pick))


def _cores_allowed(cell: CellRow, race: Race) -> int:
    return min(cell.ranks * cell.workers, cell.usable_cores or race.cores)


def _link_mb_s(cell: CellRow) -> float | None:
    """Returns the bandwidth of the link to remote storage, or None if the cell doesn't read over one in each epoch."""
    about = about_of(cell, cell.medium)
    if about and about.keeps_a_copy:
        return None
    return cell.bandwidth_mb_s if cell.bandwidth_mb_s > 0 else None


def _limit_of(cell: CellRow, cores_for_step: float, race: Race) -> Limit:
    """Returns what holds the cell back. `cores_for_step` is the CPU time per second that the step's rate would take."""
    if not cell.workers:
        return Limit.TRAINING_PROCESS
    # A loader that is far above storage's ceiling reads a copy of its own.
    if cell.ceiling_stage in STORAGE_STAGES and NEAR_CEILING <= cell.share_of_ceiling <= 1 / NEAR_CEILING:
        return Limit.STORAGE
    allowed = _cores_allowed(cell, race)
    if cell.cores_used >= SATURATED_SHARE * allowed:
        if cores_for_step > race.cores:
            return Limit.CORES
        if cores_for_step > allowed:
            return Limit.WORKERS
    elif cell.has(Code.BUSY_MACHINE) and cell.cores_used + cell.other_cores_busy >= SATURATED_SHARE * race.cores:
        # Other programs took the cores, so the workers' idleness shows nothing. A sample's CPU time still counts, if
        # neither storage nor Python's lock can have been what they waited for.
        if cores_for_step > race.cores and cell.bottleneck != "storage" and not cell.threads:
            return Limit.CORES
        return Limit.OTHER_PROGRAMS

    if cell.gpu_waiting_fraction <= MOST_STALL:  # the batches came in time, but the steps took longer than alone
        return Limit.TRAINING_PROCESS
    if cell.bottleneck == "storage":
        return Limit.STORAGE
    return Limit.NOT_KNOWN


def _estimate_cores(cores_for_step: float, basis: CellRow, race: Race) -> CoreEstimate:
    # A real model's CPU time is part of a sample's cost. An emulated step takes none, so allow a core for each rank.
    training_cores = 0 if basis.real_model else basis.ranks
    cores = round_cores(cores_for_step + training_cores)
    return CoreEstimate(cores=cores, more_cores=cores - race.cores)


def _why_no_loading_nodes(cells: list[CellRow], race: Race) -> str | None:
    """Returns why the loader for loading nodes can't do the user's work, or None if nothing says so."""
    if race.nodes_refusal:
        return f"only {NODES_LOADER} can use them, and {race.nodes_refusal}"
    tuned = [cell for cell in cells if cell.loader == NODES_LOADER and cell.recipe == "tuned"]
    statuses = {cell.status for cell in tuned if cell.shrink == ORIGINALS} - {"pending"}
    # If one number of workers ran, another may have failed only for this machine's sake. An audit holds on any machine.
    if "invalid" in statuses or (statuses and "ok" not in statuses):
        return f"only {NODES_LOADER} can use them, and it was ruled out"
    return None


def _estimate_loading_nodes(step_rate: float, basis: CellRow, timed: list[CellRow], race: Race) -> LoadingNodes:
    """Returns the nodes that would do all of the loading, each with as many workers as the others."""
    tuned = [cell for cell in timed if cell.recipe == "tuned"]
    alike = [cell for cell in tuned if cell.loader in LIKE_NODES_LOADER]
    # `timed` has the fastest first, so this is that loader's best setting.
    basis = min(alike, key=lambda cell: LIKE_NODES_LOADER.index(cell.loader), default=basis)
    cores = round_cores(step_rate * basis.cpu_s_per_sample)

    most_workers = max((race.loading_node_cores - 1) // basis.ranks, 1)  # Ray itself takes one of a node's cores
    nodes = math.ceil(cores / (basis.ranks * most_workers))
    workers = math.ceil(cores / (basis.ranks * nodes))

    # The presets always leave the normalising to the batch.
    is_uint8 = not has_users_transform(basis) or any(NORMALISED_BY_BATCH in cell.transform_steps for cell in tuned)
    sample_bytes = math.prod(race.image_shape) * (1 if is_uint8 else FLOAT32_BYTES)
    return LoadingNodes(
        basis=raced(basis),
        cpu_s_per_sample=basis.cpu_s_per_sample,
        cores=cores,
        nodes=nodes,
        workers=workers,
        cores_per_node=basis.ranks * workers + 1,
        pixels="uint8" if is_uint8 else "float32",
        network_mb_s=round_up(step_rate * sample_bytes / 1e6),
    )
