"""The check that the script doesn't change a Dataset whose workers go on with their old copies of it."""

from loaderbench.profile.agent.events.delivery_events import DatasetChanged
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, fault, relative_place, remark
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.STALE_DATASET
PASSED = CODE
SHARE_IT = "keep the value in shared memory, such as a `multiprocessing.Value`"


def check(loader: Loader, context: Context) -> Outcome:
    settings = loader.settings
    keeps_workers = settings.workers > 0 and (settings.persistent or loader.epochs[-1].is_endless)
    instances = {epoch.start.instance for epoch in loader.epochs}
    changes = context.recording.of_process(DatasetChanged, loader.epochs[0].pid)
    change = next((change for change in changes if change.instance in instances), None)
    if not change and not keeps_workers:
        return None
    if not change:
        return PASSED if len(loader.epochs) > 1 else Unchecked(CODE, "it takes two epochs")

    if not keeps_workers:
        evidence = f"The script changed `{change.name}` within an epoch, which the running workers don't see"
        advice = f"that is fine if it is meant for the next `iter(loader)`; otherwise {SHARE_IT}"
        return remark(CODE, evidence, settings.site, advice)
    if change.place:
        evidence = f"The epoch loop changes `{change.name}` at {relative_place(change.place)}"
    else:
        evidence = f"The script changed `{change.name}` after the workers had started"
    evidence += ", but the workers keep their first copy of it for all epochs"
    if loader.epochs[-1].is_endless:
        return fault(CODE, evidence, settings.site, f"start new workers after each change, or {SHARE_IT}")
    return fault(CODE, evidence, settings.site, f"pass `persistent_workers=False`, or {SHARE_IT}")
