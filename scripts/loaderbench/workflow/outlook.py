"""Checking a study's outputs before Snakemake does, to set aside what is damaged and to tell which jobs will run."""

from dataclasses import dataclass

from loaderbench.schema.jobs import Job
from loaderbench.schema.plan import Plan
from loaderbench.workflow import damage
from loaderbench.workflow.forecast import announcement, reasons
from loaderbench.workflow.inputs import Inputs


@dataclass(frozen=True)
class Outlook:
    plan: Plan
    inputs: Inputs
    to_do: list[Job]  # what Snakemake will run if it is asked for the whole study, except the reporting
    losses: list[str]  # a line for each output that was damaged or is gone

    def text(self, with_reasons: bool) -> str:
        """Returns what the user is told as the study starts."""
        lines = [*damage.shortened(self.losses), announcement(self.plan, self.to_do)]
        if with_reasons:
            lines += reasons(self.plan, self.to_do)
        return "\n".join(lines)


def look_ahead(plan: Plan, forced: set[str]) -> Outlook:
    """Sets damaged outputs aside, and works out each job's inputs. `forced` has the ids of the jobs to run again."""
    inputs = Inputs(plan)
    inputs.follow_forced(forced)
    losses = damage.set_aside_cut_off_records(plan)
    inputs.watch_audits()
    losses += damage.set_aside_damaged_stores(inputs.needed_jobs())
    inputs.watch_stores()  # only now is it known which stores are gone
    to_do = [job for job in inputs.needed_jobs() if inputs.may_run(job)]
    return Outlook(plan, inputs, to_do, losses)
