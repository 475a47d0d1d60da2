"""Adding a cell's own jobs: its audit, its audit of resuming, and its timed runs.

A *spare* run is a further repeat, which is planned in advance but only runs if the earlier repeats have not reached the
study's `precision`.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

from loaderbench.locations import is_shipped
from loaderbench.schema.jobs import AuditJob, CellJob, Job, MeasureJob, Remote, ResumeJob
from loaderbench.schema.parts import Bound
from loaderbench.study import method
from loaderbench.study.builder import Depends, JobBuilder
from loaderbench.study.code_jobs import add_model_check, add_transform_check
from loaderbench.study.data_jobs import Prepared, add_upload
from loaderbench.study.grid import Resolved
from loaderbench.study.identity import digest, own_code_digest
from loaderbench.study.references import can_take_turns
from loaderbench.study.study_file import precision_of

# The number of spare runs for a cell that can be interleaved, and for one that can't.
SPARE_PAIRS = 2
SPARE_RUNS = 7
FEWEST_SEPARATE_REPEATS = 3  # repeats that give a useful interval to a cell that is not interleaved


@dataclass(frozen=True)
class CellJobs:
    audit: AuditJob
    runs: list[MeasureJob]


def add_cell(
    builder: JobBuilder, resolved: Resolved, prepared: Prepared, beside: MeasureJob | None, is_reference: bool = False
) -> CellJobs:
    """Adds a cell's audit and its timed runs. `beside` is a run of the reference that they are interleaved with."""
    inputs = [*prepared.jobs, *add_transform_check(builder, prepared.original, resolved)]
    model_check = add_model_check(builder, prepared.original, resolved)
    remote = None
    if resolved.storage and resolved.as_is:
        remote = Remote(resolved.storage, root=resolved.dataset.source.path, minio=None, uploaded="")
    elif resolved.storage:
        upload, destination = add_upload(builder, prepared.store, resolved.storage)
        remote = Remote(
            resolved.storage,
            root=upload.root,
            minio=upload.minio,
            uploaded=str(upload.data),
            copied=resolved.loader.about.keeps_a_copy,
        )
        inputs += [upload, destination]
    draft = _draft_audit(builder, resolved, prepared, remote)
    shared = _cell_fields(draft)
    # Cells that differ only in their names or in how they are timed share one audit. So `audit` may be the job that
    # another cell added, and not `draft`.
    audit = _add_audit(builder, resolved, prepared, draft, inputs)
    runs = _add_runs(builder, resolved, shared, audit, beside, needs=[*inputs, *model_check], is_reference=is_reference)
    return CellJobs(audit, runs)


def _draft_audit(builder: JobBuilder, resolved: Resolved, prepared: Prepared, remote: Remote | None) -> AuditJob:
    cell = resolved.cell
    loader = resolved.loader
    env = builder.loader_environment(loader)
    return AuditJob(
        title=f"audit {cell.title(timed=False)}",
        conversion=prepared.store.output,
        cell=cell,
        dataset=prepared.dataset.reference,
        transform=resolved.transform,
        store=str(prepared.store.data),
        remote=remote,
        as_is=resolved.as_is,
        adapter=str(loader.adapter),
        node_starter=str(loader.node_starter) if cell.loading_nodes else None,
        options=loader.options_for(cell.recipe),
        packages=[*loader.about.packages, *loader.about.s3_packages, *env.added],
        variables=loader.about.variables_for(cell.workers) | {"NUMBA_NUM_THREADS": str(max(cell.workers, 1))},
        device=builder.target.device,
        seed=builder.study.seed,
        stage_dir=builder.stage_dir,
        sizes=prepared.dataset.sizes,
    )


def _add_audit(
    builder: JobBuilder, resolved: Resolved, prepared: Prepared, job: AuditJob, needs: list[Job]
) -> AuditJob:
    cell = resolved.cell
    loader = resolved.loader
    env = builder.loader_environment(loader)
    # Names of datasets and storages are left out, so that renaming one reruns nothing.
    depends: Depends = {
        "data": prepared.dataset.id,
        "store": {name: part for name, part in prepared.store.depends.items() if name != "data"},
        "loader's code": own_code_digest(loader.adapter),
        "loader's options": digest(loader.options),
        "env": env.digest,
        "transform": digest(resolved.transform.code, resolved.transform.attribute),
        "machine": digest(builder.target.device, builder.target.digest),
        "settings": digest(cell.rerunning("audit"), resolved.storage, builder.study.seed),
    }
    if cell.nodes > 1:
        depends["nodes"] = cell.nodes
    if cell.loading_nodes:
        starting_code = own_code_digest(loader.node_starter)
        depends["loading nodes"] = [cell.loading_nodes, builder.target.loading_partition, starting_code]
    depends["method"] = method.AUDITS
    setting = cell.setting(timed=False)
    return builder.add(job, depends, env, needs, dataset=cell.dataset, loader=loader.name, setting=setting)


def _add_runs(
    builder: JobBuilder,
    resolved: Resolved,
    shared: dict[str, Any],
    audit: AuditJob,
    beside: MeasureJob | None,
    needs: list[Job],
    is_reference: bool,
) -> list[MeasureJob]:
    """Adds the cell's repeats, and then its spare runs. `shared` has the fields that they share with the audit."""
    cell = resolved.cell
    env = builder.loader_environment(resolved.loader)
    names = {"dataset": cell.dataset, "loader": resolved.loader.name, "setting": cell.setting(timed=True)}
    depends = _depends_of_runs(builder, resolved, audit, beside)
    precision = precision_of(builder.study)

    runs: list[MeasureJob] = []
    for repeat in range(1, resolved.repeats + _spare_repeats(builder, resolved) + 1):
        is_spare = repeat > resolved.repeats
        if is_spare:
            depends["precision"] = [precision, resolved.repeats]
        run = MeasureJob(
            **shared,
            title=f"run {repeat} of {cell.title(timed=True)}",
            audit=audit.output,
            repeat=repeat,
            beside=beside.id if beside else None,
            consumer=resolved.consumer,
            bound=_bound_of(builder, resolved, repeat, is_interleaved=beside is not None),
            warm_up_s=builder.study.warm_up_seconds,
            target_accuracy=resolved.target_accuracy,
            precision=precision if is_spare else None,
            whole_samples=builder.options.whole_samples,
        )
        run.needs_audit = is_reference or not (builder.options.audits_on_demand and _can_run_unaudited(resolved, run))
        run_needs = [*needs, audit] if run.needs_audit else needs
        if is_spare:
            run_needs = [*run_needs, *runs]
        runs.append(builder.add(run, depends, env, run_needs, **names, repeat=str(repeat)))
    return runs


def _can_run_unaudited(resolved: Resolved, run: MeasureJob) -> bool:
    """Whether a run can be timed as fairly before its cell's audit as after it."""
    cell = resolved.cell
    if not is_shipped(resolved.loader.adapter):  # nothing has tested a user's own, whose epoch may never end
        return False
    # A run must know the size of an epoch, and the sizes of batch to tune kernels for. The audit finds both, but an
    # unfiltered epoch of images is simply the dataset.
    return resolved.dataset.source.traits.is_still and not cell.filter and not run.tunes_kernels


def _depends_of_runs(builder: JobBuilder, resolved: Resolved, audit: AuditJob, beside: MeasureJob | None) -> Depends:
    timing = {
        # The consumer has its own digest below. Removing this key would change the paths of existing records.
        "consumer": None,
        "bound": resolved.bound,
        "target_accuracy": resolved.target_accuracy,
        "warm_up_s": builder.study.warm_up_seconds,
    }
    depends: Depends = {
        **audit.depends,
        "method": digest(method.TIMING),
        "consumer": digest(replace(resolved.consumer, file=None)),
        "timing": digest(timing, resolved.cell.rerunning("measure"), bool(builder.stage_dir)),
    }
    if beside:
        depends["reference"] = beside.wildcards["digest"]
    options = builder.options
    if options.whole_samples or options.later_seconds:
        depends["options"] = [options.whole_samples, options.later_seconds]
    return depends


def _spare_repeats(builder: JobBuilder, resolved: Resolved) -> int:
    if not precision_of(builder.study) or resolved.target_accuracy:
        return 0
    return SPARE_PAIRS if can_take_turns(resolved, builder.study, builder.target.device) else SPARE_RUNS


def _bound_of(builder: JobBuilder, resolved: Resolved, repeat: int, is_interleaved: bool) -> Bound:
    """Returns the bound of one repeat. `later_seconds` applies once earlier repeats give the cell an interval."""
    first_repeats = 1 if is_interleaved else FEWEST_SEPARATE_REPEATS  # an interleaved run has an interval of its own
    if builder.options.later_seconds and repeat > first_repeats:
        return Bound(seconds=builder.options.later_seconds)
    return resolved.bound


def add_resume(builder: JobBuilder, resolved: Resolved, audit: AuditJob) -> ResumeJob:
    """Adds the audit of resuming, for the cell that has this audit."""
    job = ResumeJob(
        **_cell_fields(audit),
        title=f"resume {audit.cell.title(timed=False)}",
        audit=audit.output,
        with_other=resolved.loader.about.resumes_with_other,
    )
    depends: Depends = {**audit.depends, "method": [method.AUDITS, method.RESUMING]}
    needs = [*(builder.jobs[name] for name in audit.needs), audit]
    names = {name: value for name, value in audit.wildcards.items() if name != "digest"}
    return builder.add(job, depends, builder.loader_environment(resolved.loader), needs, **names)


def _cell_fields(audit: AuditJob) -> dict[str, Any]:
    """Returns the fields that a cell's other jobs copy from its audit. `JobBuilder.add` replaces the id and paths."""
    names = (field.name for field in fields(CellJob) if field.name not in ("title", "repeat", "beside"))
    return {name: getattr(audit, name) for name in names}
