"""The words for what would keep the accelerator busy. The terminal and the page lay out these same words."""

from loaderbench.advise.advice import TOKENS, Advice, Limit, LoadingNodes, Pick, Shortfall
from loaderbench.advise.pick_wording import Fact, known_facts, name_of, name_trainer
from loaderbench.advise.shortfall import NODES_LOADER
from loaderbench.report.phrases import format_duration, format_rate
from loaderbench.report.verdict import MOST_STALL
from loaderbench.schema.cell import format_workers, label_of
from loaderkit.media.traits import TRAITS

FAR_FACTOR = 4  # an estimate of this many times the cores that were measured gets a warning
SHORT_EPOCH_S = 10  # so does an epoch that would be shorter than this
STUDY_CAPTION = "To confirm the estimate for loading nodes on a SLURM cluster, run this from where you ran advise"


def is_shown(advice: Advice) -> bool:
    """Whether the shortfall has a section. Without a GPU's step, the line about the accelerator says all there is."""
    return advice.shortfall is not None and advice.shortfall.basis is not None


def headline(shortfall: Shortfall, pick: Pick) -> str:
    """Says how busy the pick keeps the accelerator, and what would keep it busy or else what is in the way."""
    return f"The pick keeps {name_trainer(pick)} only {pick.accelerator_busy:.0%} busy. {_conclusion(shortfall)}"


def _conclusion(shortfall: Shortfall) -> str:
    if shortfall.estimate:
        return f"An estimated {_count(shortfall.estimate.more_cores, 'more core')}, {_would_do(shortfall)}"
    if shortfall.workers:
        workers = format_workers(shortfall.workers)
        return f"This machine has enough cores: an estimated {workers} per rank, {_would_do(shortfall)}"
    conclusions = {
        Limit.STORAGE: f"The likely limit is storage, which must give an estimated {shortfall.read_mb_s:,} MB/s.",
        Limit.TRAINING_PROCESS: "The limit is the training process itself, not the cores.",
        Limit.OTHER_PROGRAMS: "Other programs took the cores, so run advise on a quiet machine to learn what it needs.",
        Limit.NOT_KNOWN: (
            "The workers left cores idle, so more cores are unlikely to help. The race can't tell what they waited "
            "for; it may be the training process's own work on each batch."
        ),
    }
    return conclusions[shortfall.limit]


def _would_do(shortfall: Shortfall) -> str:
    text = f"reading {shortfall.read_mb_s:,} MB/s, would keep it busy."
    return f"{text} That needs a faster link to storage too." if _is_link_too_slow(shortfall) else text


def facts(shortfall: Shortfall, pick: Pick, advice: Advice) -> list[Fact]:
    """Returns what the step needs, what was measured, and the estimates that follow."""
    traits = TRAITS[advice.whole.medium]
    step_rate = format_rate(shortfall.step_samples_per_s * pick.units_per_sample)
    all_ranks = f", over {pick.ranks} ranks" if pick.ranks > 1 else ""
    return known_facts(
        {
            "Needed": f"{step_rate} {traits.rate}{all_ranks}, for the training step never to wait",
            "Measured": _measured(shortfall, traits.noun),
            "One machine": _one_machine(shortfall),
            "Other nodes": _nodes(shortfall),
            "Network": _network(shortfall.loading_nodes),
            "Storage": _storage(shortfall),
        }
    )


def remarks(shortfall: Shortfall, pick: Pick, advice: Advice) -> list[str]:
    """Returns, in sentences, what the estimate assumes and what may spare the user the cores."""
    sentences = [_shrunk_suffices(advice)]
    if shortfall.workers:
        sentences.append("The race didn't time so many workers, and each takes memory.")
    if shortfall.estimate and shortfall.cores:
        sentences.append("The estimate assumes cores like those measured, and a speed in proportion to them.")
        factor = shortfall.estimate.cores / shortfall.cores
        if factor >= FAR_FACTOR:
            sentences.append(
                f"The estimate is {factor:,.0f} times the cores that were measured, so another limit may come first, "
                "such as the training process."
            )
    is_estimated = shortfall.estimate or shortfall.workers
    if is_estimated and shortfall.threads:
        sentences.append(f"The workers of {pick.loader} are threads, which Python's lock may stop from scaling.")
    epoch_s = advice.whole.samples / shortfall.step_samples_per_s
    if is_estimated and epoch_s < SHORT_EPOCH_S:
        sentences.append(
            f"An epoch would take only {format_duration(epoch_s)}, so the wait at its start may matter more than cores."
        )
    if is_estimated and advice.not_raced:
        sentences.append("A loader that was not timed may need fewer cores.")
    if shortfall.loading_nodes:
        sentences.append(_basis_of_nodes(shortfall.loading_nodes, TRAITS[advice.whole.medium].noun))
    if shortfall.loading_nodes and advice.resumable:
        sentences.append("Resuming is not audited with loading nodes.")
    return [sentence for sentence in sentences if sentence]


def _measured(shortfall: Shortfall, noun: str) -> str:
    assert shortfall.basis
    assert shortfall.cores
    text = f"{_cpu_time(shortfall.cpu_s_per_sample, noun)} with {name_of(shortfall.basis)}"
    text += f"; it used {shortfall.cores_used:.1f} of {_count(shortfall.cores, 'core')}"
    if shortfall.other_cores_busy:
        text += f", and other programs {shortfall.other_cores_busy:.1f}"
    return text


def _one_machine(shortfall: Shortfall) -> str | None:
    if not shortfall.estimate:
        return None
    return f"about {shortfall.estimate.cores:,} cores in place of {shortfall.cores}, with workers to match"


def _nodes(shortfall: Shortfall) -> str | None:
    nodes = shortfall.loading_nodes
    if not nodes:
        return f"no estimate: {shortfall.no_loading_nodes}" if shortfall.no_loading_nodes else None
    return (
        f"or about {_count(nodes.cores, 'worker')} of the loader {NODES_LOADER}, "
        f"such as on {_count(nodes.nodes, 'loading node')} of {nodes.cores_per_node} cores"
    )


def _basis_of_nodes(nodes: LoadingNodes, noun: str) -> str:
    cost = _cpu_time(nodes.cpu_s_per_sample, noun)
    sized = f"The loading nodes are sized for the {cost}"
    if nodes.basis.loader != NODES_LOADER:
        stand_in = label_of(nodes.basis.loader, nodes.basis.recipe)
        return f"{sized} that {stand_in} took here; {NODES_LOADER} was not timed, and may take more."
    remark = "" if nodes.basis.audited else " (not audited)"
    return f"{sized} that {NODES_LOADER} took here{remark}."


def _network(nodes: LoadingNodes | None) -> str | None:
    if not nodes:
        return None
    gigabits = float(f"{8 * nodes.network_mb_s / 1000:.2g}")
    return f"about {nodes.network_mb_s:,} MB/s ({gigabits:,g} Gbit/s) from those nodes, for {nodes.pixels} batches"


def _storage(shortfall: Shortfall) -> str | None:
    if shortfall.limit not in (Limit.CORES, Limit.WORKERS, Limit.STORAGE):
        return None
    text = f"about {shortfall.read_mb_s:,} MB/s"
    if not shortfall.storage_mb_s:
        return text if shortfall.limit == Limit.STORAGE else f"{text}, unless the data stays in memory"
    text += f"; a probe of the link gave {format_rate(shortfall.storage_mb_s)} MB/s"
    if shortfall.limit == Limit.STORAGE and not _is_link_too_slow(shortfall):
        return f"{text}, so the wait for each request is the likelier cause"
    return text


def _is_link_too_slow(shortfall: Shortfall) -> bool:
    return bool(shortfall.storage_mb_s and shortfall.read_mb_s and shortfall.storage_mb_s < shortfall.read_mb_s)


def _shrunk_suffices(advice: Advice) -> str | None:
    shrunk = advice.shrunk
    if not shrunk or shrunk.accelerator_busy is None or 1 - shrunk.accelerator_busy > MOST_STALL:
        return None
    copy = "Tokenising beforehand" if shrunk.shrink == TOKENS else f"The copy shrunk to {shrunk.shrink}"
    return f"{copy} keeps it {shrunk.accelerator_busy:.0%} busy on this machine as it is. These figures are without it."


def _cpu_time(seconds: float, noun: str) -> str:
    milliseconds = float(f"{1000 * seconds:.2g}")
    return f"{milliseconds:,g} ms of CPU per {noun}"


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
