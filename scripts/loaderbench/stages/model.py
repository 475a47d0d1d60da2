"""Build a user's own model once, before anything is converted for it."""

from loaderbench.blame import OwnCode
from loaderbench.manifest import Dataset
from loaderbench.measuring.training import outputs_for, own_model
from loaderbench.model.jobs import ModelJob
from loaderbench.model.records import Result


def run(job: ModelJob) -> Result:
    with OwnCode(str(job.consumer.file), str(job.consumer.function)).blamed("can't be built"):
        model = own_model(job.consumer, outputs_for(Dataset.open(job.dataset)))
    return Result(headline=f"a {type(model).__name__}")
