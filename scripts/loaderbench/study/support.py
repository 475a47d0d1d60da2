"""Why a cell can't run, where that is known without trying."""

from loaderbench.schema.findings import Code, Finding
from loaderbench.study.builder import JobBuilder, Target
from loaderbench.study.grid import Resolved
from loaderbench.study.packages import package_name
from loaderkit.media.traits import TRAITS


def why_unsupported(resolved: Resolved, builder: JobBuilder) -> Finding | None:
    """Returns the first reason for which the cell can't run, or None if there is none."""
    return (
        _refused_by_loader(resolved, builder)
        or _cannot_load_elsewhere(resolved, builder)
        or _too_large_for_machine(resolved, builder.target)
        or _lacks_packages(resolved, builder)
    )


def _refused_by_loader(resolved: Resolved, builder: JobBuilder) -> Finding | None:
    cell = resolved.cell
    about = resolved.loader.about
    device = builder.target.device
    refusal = about.refusal_of(resolved.medium)
    if refusal:
        return Finding(Code.OTHER, refusal)
    for package in map(package_name, builder.study.packages):
        if package in about.holds:
            return Finding(Code.OTHER, about.holds[package])
    if cell.cache == "cold" and resolved.storage:
        return Finding(Code.OTHER, "`cache: cold` is for local stores; a run always fetches a remote one afresh")
    if cell.tuned and not about.describe(cell.recipe):
        return Finding(Code.OTHER, f"its adapter has no {cell.recipe} recipe")
    if cell.recipe == "nvjpeg" and device != "cuda":
        return Finding(Code.TOO_FEW_GPUS, "nvJPEG needs a GPU")
    modes = _modes_of(resolved, device)
    for mode, reason in about.unsupported.items():
        if mode in modes:
            return Finding(Code.NO_S3 if mode == "s3" else Code.OTHER, reason)
    return None


def _modes_of(resolved: Resolved, device: str) -> set[str]:
    """Returns the cell's modes, by the names under which an adapter's ABOUT lists those that it doesn't support."""
    cell = resolved.cell
    source = resolved.dataset.source
    applies = {
        "s3": resolved.storage is not None,
        "cpu": device == "cpu",
        "detection": source.task == "detection",
        "filter": bool(cell.filter),
        "ranks": cell.ranks > 1,
        "png": source.encoding == "png" and cell.shrink == "none",
        "raw": cell.shrink.startswith("raw"),
        "mjpeg": TRAITS[source.medium].frames > 1 and cell.shrink.startswith("jpeg"),
    }
    return {mode for mode in applies if applies[mode]}


def _cannot_load_elsewhere(resolved: Resolved, builder: JobBuilder) -> Finding | None:
    """Returns why a cell can't use the loading nodes that it asks for. Each refusal would otherwise be a wrong rate."""
    cell = resolved.cell
    if not cell.loading_nodes:
        return None
    if not resolved.loader.about.loading_nodes:
        return Finding(Code.OTHER, "it loads only on the ranks' own node, and can't use `loading_nodes`")
    has_embedded_server = resolved.storage is not None and not resolved.storage.bucket
    refusals = {
        "`loading_nodes` needs at least 1 worker, as the workers are what runs there": cell.workers == 0,
        "`loading_nodes` can serve only one node of ranks, so `nodes` must be 1": cell.nodes > 1,
        "`cache: cold` can't empty the page cache of loading nodes": cell.cache == "cold",
        "loading nodes can't reach the embedded S3 server; use the shared disk or your own bucket": has_embedded_server,
        "`stage_dir` makes no copies on loading nodes; leave it out": builder.stage_dir and not resolved.storage,
        "resuming is not audited with `loading_nodes`; leave out `resume`": resolved.resume,
        "loading nodes don't pause for validation, so `target_accuracy` can't be timed": resolved.target_accuracy,
    }
    for reason, applies in refusals.items():
        if applies:
            return Finding(Code.OTHER, reason)
    if not builder.target.is_cluster:
        return Finding(Code.NO_CLUSTER, "`loading_nodes` needs a SLURM cluster; run with --profile profiles/slurm")
    return None


def _too_large_for_machine(resolved: Resolved, target: Target) -> Finding | None:
    cell = resolved.cell
    if cell.ranks % cell.nodes:
        return Finding(Code.OTHER, f"`ranks` counts those of all nodes, and {cell.nodes} can't share {cell.ranks}")
    if cell.nodes > 1 and not target.is_cluster:
        return Finding(Code.NO_CLUSTER, f"{cell.nodes} nodes need a SLURM cluster; run with --profile profiles/slurm")
    needed = cell.ranks_per_node
    if target.device == "cuda" and needed > target.gpus:
        machine = "a node" if target.is_cluster else "this machine"
        return Finding(Code.TOO_FEW_GPUS, f"{needed} ranks need {needed} GPUs, and {machine} has {target.gpus}")
    return None


def _lacks_packages(resolved: Resolved, builder: JobBuilder) -> Finding | None:
    """Returns a finding if the active environment lacks a package that the cell needs. A conda env never does."""
    about = resolved.loader.about
    packages = ["torch", *about.packages]
    if resolved.storage:
        packages += ["botocore", *about.s3_packages]
    if resolved.consumer.real or resolved.cell.tuned or resolved.cell.transform != "paper":
        packages.append("torchvision")
    missing = builder.environment(resolved.loader.env, *packages).missing
    if missing:
        return Finding(Code.MISSING_MODULE, f"not installed in the active environment: {', '.join(missing)}")
    return None
