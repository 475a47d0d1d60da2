"""The stage that builds a user's own model once, so that a fault in it shows before anything is converted."""

from loaderbench.results.datasets import open_dataset
from loaderbench.runner.user_errors import UserCode
from loaderbench.schema.jobs import ModelJob
from loaderbench.schema.records import Result
from loaderbench.timing.training import outputs_for, own_model


def run(job: ModelJob) -> Result:
    code = UserCode(str(job.consumer.file), str(job.consumer.function))
    with code.explained_errors("can't be built"):
        model = own_model(job.consumer, outputs_for(open_dataset(job.dataset)))
    return Result(headline=f"a {type(model).__name__}")
