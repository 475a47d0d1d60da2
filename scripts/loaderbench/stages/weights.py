"""Run a user's own code as far as it takes for it to download what it needs, such as a model's weights."""

from loaderbench.blame import OwnCode
from loaderbench.measuring.training import own_model
from loaderbench.model.jobs import WeightsJob
from loaderbench.model.records import Result
from loaderbench.toolkit.importing import import_file


def run(job: WeightsJob) -> Result:
    if model := job.own:
        with OwnCode(str(model.file), str(model.function)).blamed("can't be built"):
            own_model(model, job.classes)
    elif transform := job.transform:
        with OwnCode(transform.file, str(transform.attribute)).blamed("can't be imported"):
            import_file(transform.file, "loaderbench_transform")
    return Result(headline="done")
