"""One `loaderbench advise` from start to end: it looks at the data, prepares the race, runs it and delivers."""

import shutil
import sys
import uuid
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from loaderbench.advise import nodes_study, sampling, shrinks
from loaderbench.advise.advice import Advice
from loaderbench.advise.budget import Clock
from loaderbench.advise.delivery import Order, deliver
from loaderbench.advise.machine import machine_of
from loaderbench.advise.planning import STUDY_NAME, RacePlanner, transform_name
from loaderbench.advise.question import Question, eligible_loaders, named_loaders
from loaderbench.advise.race import Referee
from loaderbench.advise.race_types import Race
from loaderbench.envs.bootstrap import path_with_conda
from loaderbench.errors import UserError
from loaderbench.host.disk import format_bytes
from loaderbench.host.writable import require_writable_folder
from loaderbench.inspect.survey import survey
from loaderbench.inspect.wording import survey_text
from loaderbench.locations import user_cache
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import ModelJob, TransformJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.records import TransformResult
from loaderbench.study.packages import package_name
from loaderbench.study.paths import expanded
from loaderbench.study.plan import read_settings
from loaderbench.study.transforms import resolve_transform
from loaderbench.workflow import launching
from loaderbench.workflow.claims import claim
from loaderbench.workflow.leftovers import DEFAULT_DATA_DIR, RACE_MARK, RACE_PREFIX
from loaderbench.workflow.named_jobs import Workflow, WorkflowFailed
from loaderbench.workflow.telling import Progress
from loaderbench.workflow.usage import lock_folder


class CouldNotPrepare(WorkflowFailed):
    """The user's transform or model has failed, or a download has, before the race began."""


@dataclass(frozen=True)
class SnakemakeOptions:
    """What the user passes on to Snakemake."""

    words: list[str]
    verbose: bool
    runs_nothing: bool  # as with --dry-run


def advise(question: Question, snakemake: SnakemakeOptions) -> Generator[Advice, None, None]:
    """Delivers the advice and yields it. Before that it may deliver and yield a provisional one."""
    clock = Clock(question.budget_s)
    loaders = named_loaders(question.loaders)
    configured = launching.configured(STUDY_NAME, snakemake.words)
    settings = read_settings(configured.config)
    machine = machine_of(settings.cluster)
    launching.require_working_folder()
    require_writable_folder(DEFAULT_DATA_DIR.absolute())
    require_writable_folder(expanded(settings.results_dir) / STUDY_NAME)

    whole = survey(question.path, question.reading, question.samples or sampling.FEWEST_SAMPLES)
    print(f"{survey_text(whole)}\n", flush=True)
    medium = whole.source.medium
    loaders = eligible_loaders(loaders, question, medium)
    shrinks.named(question.shrink, medium)  # only to raise a UserError before any work, like the loop below
    for requirement in question.packages:
        package_name(requirement)
    transform = resolve_transform(transform_name(question, whole), whole.source.task, medium)

    on_cluster = settings.cluster is not None
    with ExitStack() as stack:
        folder = stack.enter_context(_race_folder(on_cluster))
        planner = RacePlanner(question, loaders, whole, machine, settings, configured.use_conda, folder)
        workflow = Workflow(folder, snakemake.words, snakemake.verbose)
        race = planner.race()
        plan = planner.plan(race)
        _require_a_candidate(plan)
        if snakemake.runs_nothing:
            _announce(plan)
            workflow.run_all(plan)
            return

        # Snakemake starts anew for each round. Keep other commands from using the folder or deleting the envs between.
        stack.enter_context(lock_folder())
        stack.enter_context(claim(user_cache(), ["envs"], STUDY_NAME, on_cluster))
        with clock.paused():
            _prepare(plan, workflow)
            race = _fit_sample_to_transform(race, plan, planner)
            if race.samples:
                plan = planner.plan(race)
                _prepare(plan, workflow)
        race = replace(race, image_shape=output_shape(plan, question.size), nodes_refusal=nodes_study.refusal(planner))
        race = planner.with_shrinks(race, output_side(plan, question.size))
        plan = planner.plan(race)
        print(f"The budget is {question.budget_s:.0f} s. {_uncounted(plan)} count.", file=sys.stderr)
        _announce(plan)

        workflow.shown_progress = partial(_by_the_clock, clock)
        referee = Referee(plan, race, workflow, clock)
        for advice in referee.run():
            deliver(advice, plan, Order(planner, transform), took_s=clock.spent_s, has_tables=referee.has_tables)
            if clock.spent_s > question.budget_s and not advice.first_answer:
                overrun = f"The race took {clock.spent_s:.0f} s"
                print(f"{overrun}: it goes on past its budget until it has an audited pick.", file=sys.stderr)
            yield advice


@contextmanager
def _race_folder(on_cluster: bool) -> Iterator[Path]:
    """Makes a folder for the sample's stores, and removes it at the end."""
    folder = DEFAULT_DATA_DIR.absolute() / f"{RACE_PREFIX}{uuid.uuid4().hex[:8]}"
    with claim(folder.parent, [folder.name], STUDY_NAME, on_cluster):
        folder.mkdir(mode=0o700)
        try:
            (folder / RACE_MARK).touch()  # so that `clean` recognises the folder if this process is killed
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _require_a_candidate(plan: Plan) -> None:
    refusals = [row.unsupported for row in plan.rows if row.unsupported]
    if len(refusals) == len(plan.rows):
        raise UserError(f"no loader can run: {refusals[0].message}")


def _prepare(plan: Plan, workflow: Workflow) -> None:
    """Does what comes before the budget: it installs conda, downloads, and tries the user's transform and model."""
    path_with_conda(Path(sys.executable))
    checks = [job for job in plan.jobs.values() if isinstance(job, TransformJob | ModelJob)]
    try:
        if plan.cluster:  # download here, as the cluster's nodes may have no network
            workflow.fetch(plan)
        if checks:
            workflow.run(plan, list(checks))
    except WorkflowFailed:
        raise CouldNotPrepare from None


def _fit_sample_to_transform(race: Race, plan: Plan, planner: RacePlanner) -> Race:
    """Returns the race with a smaller sample if the check of the user's transform has found it slow."""
    for job in plan.jobs_of(TransformJob):
        sample_s = read_record(job.output, TransformResult).result.sample_s
        if sample_s:
            race = planner.with_affordable_sample(race, sample_s)
        if sample_s and race.samples:
            slowness = f"Your transform takes {1000 * sample_s:,.0f} ms an image"
            print(f"{slowness}, so the sample is cut to {race.samples:,} images.", file=sys.stderr)
    return race


def output_shape(plan: Plan, size: int) -> tuple[int, ...]:
    """Returns the shape of the transform's images: RGB of `size` for a preset, or what its check found for a user's."""
    for job in plan.jobs_of(TransformJob):
        return tuple(read_record(job.output, TransformResult).result.shape)
    return (3, size, size)


def output_side(plan: Plan, size: int) -> int:
    """Returns the longer side of the transform's images."""
    _channels, *sides = output_shape(plan, size)
    return max(sides)


def _announce(plan: Plan) -> None:
    disk = format_bytes(sum(job.new_bytes for job in plan.jobs.values()))
    cells = f"{len(plan.rows):,} cells on {plan.device}"
    print(f"Choosing among {cells}. Disk needed meanwhile: at most {disk}.", file=sys.stderr)


def _uncounted(plan: Plan) -> str:
    """Returns the start of the sentence that says what the budget doesn't cover."""
    parts = ["Making an env, a minute or so"]
    if plan.cluster:
        parts.append("and waiting in the queue")
    if plan.resumable:
        parts.append("and auditing the pick's resuming")
    verb = "doesn't" if len(parts) == 1 else "don't"
    return ", ".join([*parts, verb])


def _by_the_clock(clock: Clock, of_round: Progress) -> Progress:
    """Returns the progress of the whole race, by its budget. `of_round` is the workflow's progress in one round."""
    if of_round.stage == "reporting":
        return replace(of_round, cells=0)
    share_done = min(clock.spent_s / clock.budget_s, 1)
    return replace(of_round, cells=0, share_done=share_done, seconds_left=max(clock.left_s, 0))
