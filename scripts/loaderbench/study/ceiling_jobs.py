"""Adding the jobs that time how fast the machine can read, decode, transform and collate a dataset."""

from loaderbench.locations import ADAPTERS, PACKAGE
from loaderbench.schema.jobs import CeilingJob, MeasureJob
from loaderbench.study import method
from loaderbench.study.builder import Depends, JobBuilder
from loaderbench.study.code_jobs import add_transform_check
from loaderbench.study.data_jobs import Prepared
from loaderbench.study.entries import Loader
from loaderbench.study.grid import Resolved
from loaderbench.study.identity import own_code_digest

MOST_REPEATS = 3


def add_ceilings(
    builder: JobBuilder, cells: list[Resolved], prepared: Prepared, beside: MeasureJob | None
) -> list[CeilingJob]:
    """Adds the ceiling jobs for cells that share a dataset and a transform. They run between the cells' repeats.

    `beside` is the run of a reference that the ceiling jobs are interleaved with, if there is one.
    """
    loader = next((resolved.loader for resolved in cells if _has_own_decoding(resolved.loader)), None)
    if builder.options.alternative_ceilings:
        # Plan one ceiling in the library's env and one without it. The caller can then choose the second if the library
        # never runs, and need not make its env just for a ceiling.
        jobs = _add_repeats(builder, cells, prepared, beside, loader, repeats=1)
        if loader:
            jobs += _add_repeats(builder, cells, prepared, beside, loader=None, repeats=1)
        return jobs
    repeats = MOST_REPEATS
    # With `precision`, a cell may have only one long run. The ceiling keeps all its repeats even so, because each
    # repeat times only a few of the images.
    if not builder.study.precision:
        repeats = min(repeats, max(resolved.repeats for resolved in cells))
    return _add_repeats(builder, cells, prepared, beside, loader, repeats)


def _has_own_decoding(loader: Loader) -> bool:
    """Whether ceilings/ has a module for this library. If so, the ceiling also times that library's decoders."""
    return loader.adapter.is_relative_to(ADAPTERS) and (PACKAGE / "ceilings" / f"{loader.library}.py").exists()


def _add_repeats(
    builder: JobBuilder,
    cells: list[Resolved],
    prepared: Prepared,
    beside: MeasureJob | None,
    loader: Loader | None,
    repeats: int,
) -> list[CeilingJob]:
    first = cells[0]
    transform = first.transform
    if loader:
        env = builder.environment(loader.env, "torch", "torchvision", *loader.about.packages)
    else:
        env = builder.torch_environment(first.medium, for_users_code=bool(transform.attribute))
    if env.missing:
        return []
    cold = any(resolved.cell.cache == "cold" for resolved in cells)
    depends: Depends = {
        "data": prepared.dataset.id,
        "transform": [transform.code, transform.attribute],
        "machine": [builder.target.device, builder.target.digest],
        "settings": [cold, builder.study.seed, bool(builder.stage_dir)],
        "env": builder.plain_environment(first.medium).digest,
        "library": [env.digest, own_code_digest(loader.adapter)] if loader else "",
        "method": method.CEILINGS,
    }
    if beside:
        depends["reference"] = beside.wildcards["digest"]
    needs = [prepared.dataset, *add_transform_check(builder, prepared.original, first)]
    names = {"dataset": first.cell.dataset, "transform": transform.name}

    jobs = []
    for repeat in range(1, repeats + 1):
        job = CeilingJob(
            title=f"ceiling {repeat} of {first.data_name}",
            dataset=prepared.dataset.reference,
            transform=transform,
            device=builder.target.device,
            seed=builder.study.seed,
            repeat=repeat,
            beside=beside.id if beside else None,
            cold=cold,
            read_from=builder.stage_dir or builder.places.data_dir,
            cpus=max(resolved.cell.cpus for resolved in cells),
            library=loader.library if loader else "",
            sizes=prepared.dataset.sizes,
        )
        jobs.append(builder.add(job, depends, env, needs, **names, repeat=str(repeat)))
    return jobs
