"""Build a user's own model once, before anything is converted for it."""

from loaderbench.manifest import Dataset
from loaderbench.runner.blame import OwnCode
from loaderbench.schema.jobs import ModelJob
from loaderbench.schema.records import Result
from loaderbench.timing.training import outputs_for, own_model


def run(job: ModelJob) -> Result:
    with OwnCode(str(job.consumer.file), str(job.consumer.function)).blamed("can't be built"):
        model = own_model(job.consumer, outputs_for(Dataset.open(job.dataset)))
    return Result(headline=f"a {type(model).__name__}")
