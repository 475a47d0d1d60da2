"""The stage that builds a user's own model once, so that a fault in it shows before anything is converted."""

from loaderbench.results.datasets import open_dataset
from loaderbench.runner.user_errors import UserCode
from loaderbench.schema.jobs import ModelJob
from loaderbench.schema.records import Result
from loaderbench.timing.training import output_count, own_model


def run(job: ModelJob) -> Result:
    consumer = job.consumer
    assert consumer.file and consumer.function, "this job is planned only for a user's own model"
    code = UserCode(consumer.file, consumer.function)
    with code.explained_errors("can't be built"):
        model = own_model(consumer, output_count(open_dataset(job.dataset)))
    return Result(headline=f"a {type(model).__name__}")
