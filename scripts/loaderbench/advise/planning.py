"""The study that a race draws its runs from. It has a cell for every candidate, and most of them never run."""

import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from loaderbench.advise import sampling, shrinks
from loaderbench.advise.machine import MB, Machine
from loaderbench.advise.question import BASELINE, Question, is_users
from loaderbench.advise.race_types import USUAL_LOADING_NODE_CORES, Race
from loaderbench.advise.rounds import MOST_REPEATS
from loaderbench.inspect.survey import Survey
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import Json
from loaderbench.schema.study import PlanOptions, Settings
from loaderbench.study.entries import Loader
from loaderbench.study.own_code import anchored
from loaderbench.study.plan import plan_study
from loaderbench.study.study_file import study_from
from loaderbench.timing.page_cache import FITS
from loaderkit.media.image.formats import PLUGINS

STUDY_NAME = "advice"
MOST_USUAL_WORKERS = 16
WARM_UP_SHARE = 0.25  # of a first run's length


def worker_counts(cores: int, ranks: int = 1) -> list[int]:
    """Returns the numbers of workers to try for each rank: the usual one, then its alternatives."""
    usual = min(max(cores // ranks, 1), MOST_USUAL_WORKERS)
    return [usual, usual // 2, 2 * usual]


def transform_name(question: Question, whole: Survey) -> str:
    """Returns the transform to race with, as a study names it."""
    traits = whole.source.traits
    usual = traits.transform
    if traits.classifying_transform and whole.source.task == "classification":
        usual = traits.classifying_transform
    return anchored(question.transform or usual, Path.cwd())


def _without_exponent(number: float) -> str:
    return f"{number:f}".rstrip("0").rstrip(".")


@dataclass
class RacePlanner:
    """Makes the race and its plan. Which shrunk copies to try is known only once the user's transform has run."""

    question: Question
    loaders: dict[str, Loader]
    whole: Survey
    machine: Machine
    settings: Settings
    use_conda: bool
    folder: Path  # for the sample's stores
    # The study's seed and its time of survey come from this, so that no run of an earlier race is reused in this one.
    began: float = field(default_factory=time.time)

    def race(self) -> Race:
        """Returns the race on the original files."""
        question = self.question
        return Race(
            budget_s=question.budget_s,
            workers=worker_counts(self.machine.cores, question.ranks),
            epochs=question.epochs,
            whole=sampling.facts(self.whole),
            own=[name for name, loader in self.loaders.items() if is_users(loader)],
            first_seconds=sampling.first_seconds(self.whole, question.budget_s),
            has_consumer=self._consumer != "none",
            may_pause=not question.resumable,
            free_bytes=shutil.disk_usage(self.folder).free,
            resumable=question.resumable,
            cores=self.machine.cores,
            loading_node_cores=self.machine.cores if self.settings.cluster else USUAL_LOADING_NODE_CORES,
        )

    def with_shrinks(self, race: Race, output_side: int) -> Race:
        """Returns the race with the shrunk copies to try, for a transform whose images have this longer side."""
        named = shrinks.named(self.question.shrink, race.whole.medium)
        if named is not None:
            return replace(race, shrinks=named, not_shrunk=[] if named else ["--shrink none was given"])
        reads_from_memory = self._cache == "warm" and self._storage == "local"
        room = shrinks.Room(disk=race.free_bytes, memory=FITS * self.machine.memory if reads_from_memory else None)
        names, reasons = shrinks.usual(output_side, self.whole.sizes, race.whole, room)
        return replace(race, shrinks=names, not_shrunk=reasons)

    def with_affordable_sample(self, race: Race, sample_s: float) -> Race:
        """Returns the race with a smaller sample, if the usual one would use up the budget at `sample_s` an image."""
        all_workers = self.question.ranks * race.usual_workers
        affordable = sampling.affordable_size(race.budget_s, sample_s, all_workers, self._batch_size)
        usual = min(self._sample_size(race), self.whole.samples)
        if self.question.samples or affordable > sampling.WORTH_SHRINKING * usual:
            return race
        return replace(race, samples=affordable)

    def plan(self, race: Race) -> Plan:
        """Returns the plan of every run that this race may ask for."""
        settings = self.settings
        if settings.cluster:  # the race tries more workers than a node has cores, and no job may ask for more
            node = self.machine
            cluster = replace(settings.cluster, cpus_per_node=node.cores, max_memory_mb=node.memory // MB)
            settings = replace(settings, cluster=cluster)
        options = PlanOptions(
            as_exported=True,
            whole_samples=race.whole.samples,
            later_seconds=race.later_seconds,
            failures_are_results=True,
            limits_only_runs=True,
            audits_on_demand=True,
            measures_losses=True,
            alternative_ceilings=True,
        )
        plan = plan_study(
            study_from(self._study(race), origin="advise"),
            settings,
            use_conda=self.use_conda,
            name=STUDY_NAME,
            origin="advise",
            command=self.question.command,
            options=options,
        )
        return replace(plan, epochs=race.epochs, resumable=race.resumable)

    def users_study(self, samples: int, own_loaders: list[str], surveyed: bool = False) -> Json:
        """Returns the keys of a study file that describe the user's data and code, for a sample of this size.

        With `surveyed`, they state the sample's size as it is now, so that planning opens no file.
        """
        dataset = sampling.entry(self.whole, samples) | {"size": self.question.size}
        if surveyed:
            dataset["surveyed"] = sampling.surveyed(self.whole, samples, self.began)
        study: Json = {
            "datasets": {self._dataset_name: dataset},
            "loaders": {name: {"adapter": str(self.loaders[name].adapter)} for name in own_loaders},
            "packages": [*self.question.packages, *self._decoders],
        }
        if self.question.storage.startswith("s3://"):
            bucket, _, prefix = self.question.storage.removeprefix("s3://").partition("/")
            study["storages"] = {self._storage: {"bucket": bucket, "prefix": prefix}}
        return study

    def users_grid(self) -> Json:
        """Returns the grid keys that describe the user's training, which all candidates share."""
        return {
            "dataset": self._dataset_name,
            "transform": transform_name(self.question, self.whole),
            "consumer": anchored(self._consumer, Path.cwd()),
            "batch_size": self._batch_size,
            "ranks": self.question.ranks,
            "storage": self._storage,
            "cache": self._cache,
        }

    def _study(self, race: Race) -> Json:
        """Returns the study in the keys of a study file, so that the user's values are checked as those are."""
        study: Json = self.users_study(self._sample_size(race), race.own, surveyed=True) | {
            "experiments": self._experiments(race),
            "repeats": MOST_REPEATS,
            "seconds": race.first_seconds,
            "warm_up_seconds": race.first_seconds * WARM_UP_SHARE,
            "one_reference": True,
            "data_dir": str(self.folder / "data"),
            "seed": int(self.began) % 10**9,
        }
        if self.question.max_memory_mb:
            study["memory_limit_mb"] = self.question.max_memory_mb
        return study

    def _sample_size(self, race: Race) -> int:
        all_workers = self.question.ranks * race.usual_workers
        usual = sampling.usual_size(self.whole, all_workers * self._batch_size, all_workers)
        return self.question.samples or race.samples or usual

    def _experiments(self, race: Race) -> dict[str, Json]:
        grid = self.users_grid() | {"workers": race.workers, "resume": race.resumable}
        experiments = {}
        names = list(self.loaders)
        if race.resumable:
            # The baseline can't resume, so it runs only for comparison, and only with the usual number of workers.
            experiments["baseline"] = grid | {"loader": [BASELINE], "workers": race.usual_workers, "resume": False}
            names.remove(BASELINE)
        tuned = [name for name in names if self.loaders[name].about.tuned]
        experiments["untuned"] = grid | {"loader": [name for name in names if name not in tuned]}
        experiments["race"] = grid | {"loader": tuned, "recipe": ["default", "tuned"]}
        if race.shrinks:
            # Every shipped loader gets these cells, as it isn't known yet which will lead.
            shipped = [name for name in tuned if name not in race.own]
            shrunk = {"loader": shipped, "recipe": "tuned", "shrink": race.shrinks}
            experiments["shrunk"] = grid | shrunk | {"ceilings": False}  # the budget has no room for more ceilings
        return {name: experiment for name, experiment in experiments.items() if experiment["loader"]}

    @property
    def _dataset_name(self) -> str:
        return PurePath(self.whole.source.path).name or "images"

    @property
    def _batch_size(self) -> int:
        return self.question.batch_size or self.whole.source.traits.batch_size

    @property
    def _consumer(self) -> str:
        if self.question.step_ms is not None:
            return f"step:{_without_exponent(self.question.step_ms)}ms"
        return self.question.model or "none"

    @property
    def _storage(self) -> str:
        typed = self.question.storage
        if typed.startswith("s3://"):
            return "bucket"
        if typed == AS_IS and not self.whole.source.remote:
            return "local"
        return typed

    @property
    def _cache(self) -> str:
        if self.question.cache:
            return self.question.cache
        is_too_large = self._storage == "local" and self.whole.bytes > FITS * self.machine.memory
        return "cold" if is_too_large else "warm"

    @property
    def _decoders(self) -> list[str]:
        """Pillow's plugins for the dataset's formats. An export decodes with them, so the race must as well."""
        return [package for image_format, (_, package) in PLUGINS.items() if image_format in self.whole.formats]
