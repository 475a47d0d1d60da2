"""Adding the jobs that try a user's own transform and model, and that download their weights."""

from pathlib import Path

from loaderbench.schema.jobs import DatasetJob, Job, ModelJob, TransformJob, WeightsJob
from loaderbench.study.builder import Depends, JobBuilder, stage_code
from loaderbench.study.grid import Resolved

FEWEST_CLASSES = 2  # that a model is built for


def add_transform_check(builder: JobBuilder, dataset: DatasetJob, resolved: Resolved) -> list[Job]:
    """Adds and returns the job that tries the cell's transform. A preset needs none."""
    transform = resolved.transform
    if not transform.attribute:
        return []
    name = resolved.cell.dataset
    env = builder.torch_environment(resolved.medium, for_users_code=True)
    job = TransformJob(
        title=f"transform {transform.name} on {name}",
        dataset=dataset.reference,
        transform=transform,
        packages=env.added,
    )
    depends: Depends = {
        "data": dataset.id,
        "transform": [transform.code, transform.attribute],
        "env": builder.study.packages,
        "method": stage_code(job),
    }
    return [builder.add(job, depends, env, [dataset], dataset=name, transform=transform.name)]


def add_model_check(builder: JobBuilder, dataset: DatasetJob, resolved: Resolved) -> list[Job]:
    """Adds and returns the job that tries to build the user's own model.

    A shipped model needs no such job. A cell with several ranks gets none either, as its model may need the process
    group.
    """
    consumer = resolved.consumer
    if not consumer.file or resolved.cell.ranks > 1:
        return []
    name = resolved.cell.dataset
    env = builder.torch_environment(resolved.medium, for_users_code=True)
    job = ModelJob(
        title=f"model {consumer.name} on {name}",
        dataset=dataset.reference,
        transform=resolved.transform,
        consumer=consumer,
        device=builder.target.device,
        seed=builder.study.seed,
        packages=env.added,
    )
    depends: Depends = {
        "data": dataset.id,
        "model": [consumer.code, consumer.function],
        "env": builder.study.packages,
        "method": stage_code(job),
    }
    return [builder.add(job, depends, env, [dataset], dataset=name, model=consumer.name)]


def add_weights(builder: JobBuilder, resolved: Resolved) -> None:
    """Adds the jobs of `fetch`: for a tokenizer, and for whatever the user's own model and transform download."""
    source = resolved.dataset.source
    usual_tokenizer = source.traits.tokenizer if source.path else None  # generated text trains its own
    tokenizer = source.own.get("tokenizer", usual_tokenizer)
    if tokenizer and not Path(tokenizer).is_absolute():
        job = WeightsJob(title=f"fetch the tokenizer {tokenizer}", tokenizer=tokenizer)
        builder.add(job, {"tokenizer": tokenizer}, builder.scanning_environment(resolved.medium), code=tokenizer)

    def add_for(name: str, job: WeightsJob, code: object) -> None:
        env = builder.torch_environment(resolved.medium, for_users_code=True)
        job.classes = max(len(source.classes), FEWEST_CLASSES)
        job.packages = env.added
        builder.add(job, {"code": code, "env": env.digest}, env, code=name)

    model = resolved.consumer
    if model.file:
        add_for(model.name, WeightsJob(title=f"fetch what {model.name} downloads", own=model), {"own": model})
    transform = resolved.transform
    if transform.attribute:
        job = WeightsJob(title=f"fetch what {transform.name} downloads", transform=transform)
        add_for(transform.name, job, {"transform": transform})
