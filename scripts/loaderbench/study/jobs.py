"""From cells to jobs. A job's name is a digest of all that its result depends on, and of nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from loaderbench.envs.environments import Environment, active_environment, conda_environment, with_medium
from loaderbench.locations import ADAPTERS, ENVS, PACKAGE, file_of
from loaderbench.schema import jobs as kinds
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import Job, Limits, Sizes
from loaderbench.schema.parts import Storage
from loaderbench.schema.plan import SomeJob
from loaderbench.schema.serial import Json
from loaderbench.schema.study import Study
from loaderbench.study import method
from loaderbench.study.downloads import Archive
from loaderbench.study.entries import Loader
from loaderbench.study.grid import Resolved, located
from loaderbench.study.identity import code_digest, digest, own_code_digest
from loaderbench.study.packages import package_name
from loaderbench.study.places import Places, word
from loaderbench.study.references import can_take_turns
from loaderbench.study.study_file import precision_of
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.text.texts import USUAL_TOKENIZER
from loaderkit.media.video.videos import FRAMES

MOST_CEILING_REPEATS = 3
SPARE_PAIRS, SPARE_RUNS = 2, 7  # at most so many further runs go into reaching `precision`
# Changing these converts nothing again.
READING_OPTIONS = (
    "shuffle_buffer",
    "prefetch",
    "stateful",
    "mend_state",
    "keep_to_nodes",
    "decoder",
    "seek_mode",
    "pool",
)
LIKELY_BYTES = {
    "jpeg": (0.5, 1),
    "ppm": (4.2, 15),
}  # of a shrunk image: per side squared, and per original byte at most
LIKELY_GROWTH = {"tokens": 0.6, "h264": 1, "jpeg": 5, "ppm": 40}  # of other media, over the originals' bytes

Images = kinds.DatasetJob | kinds.ShrinkJob  # what a store is written from


def stage_code(job: Job) -> str:
    """For the jobs that are quick and that no digest rests on, so that any change may rerun them."""
    return code_digest(file_of(job.module_name()))


def _has_own_forms(loader: Loader) -> bool:
    return loader.adapter.is_relative_to(ADAPTERS) and (PACKAGE / "ceilings" / f"{loader.library}.py").exists()


def _images_name(each: Resolved) -> str:
    return each.cell.dataset + f" ({each.cell.shrink})" * (each.cell.shrink != "none")


@dataclass
class JobBuilder:
    study: Study
    device: str
    machine: object  # what runs are measured on; another machine makes other jobs
    gpus: int  # on each node
    on_cluster: bool
    use_conda: bool
    places: Places
    stage_dir: str | None
    jobs: dict[str, Job] = field(default_factory=dict)
    _environments: dict[object, Environment] = field(default_factory=dict)
    _stores: dict[tuple[str, ...], tuple[kinds.DatasetJob, Images, kinds.ConvertJob]] = field(default_factory=dict)

    def add(
        self, job: SomeJob, depends: dict[str, object], env: Environment, needs: Sequence[Job] = (), **names: str
    ) -> SomeJob:
        """Names the job by all that it `depends` on. If there is one of that name already, returns that."""
        job.depends = {name: part if isinstance(part, str) else digest(part) for name, part in depends.items()}
        self.places.assign(job, own := digest(job.stage, job.depends), names)
        # Names of datasets are left out, as a bucket and the traces have these too.
        label = [word(names[name]) for name in ("loader", "format") if name in names] or [job.stage]
        label += [f"w{job.cell.workers}-b{job.cell.batch_size}"] if isinstance(job, kinds.CellJob) else []
        job.id = "-".join([*label, *([f"r{names['repeat']}"] if "repeat" in names else []), own])
        job.env, job.needs = str(env.file), [needed.id for needed in needs]
        job.limits = Limits(self.study.timeout_seconds, self.study.memory_limit_mb)
        job.replaces = job.owns_folder and Path(job.output).exists()
        return self.jobs.setdefault(job.id, job)  # type: ignore[return-value]

    def environment(self, file: Path, *packages: str) -> Environment:
        """One with torch among `packages` runs the user's code, so it also gets the study's."""
        if (key := (file, packages)) not in self._environments:
            added = self.study.packages if "torch" in packages else []
            self._environments[key] = (
                conda_environment(file, self.device, added)
                if self.use_conda
                else active_environment(file, packages, added)
            )
        return self._environments[key]

    def unsupported(self, each: Resolved) -> Finding | None:
        """Why this cell can't run, where that is known without trying."""
        cell, about, source = each.cell, each.loader.about, each.dataset.source
        modes = {
            "s3": each.storage,
            "cpu": self.device == "cpu",
            "detection": source.task == "detection",
            "filter": cell.filter,
            "ranks": cell.ranks > 1,
            "png": source.encoding == "png" and cell.shrink == "none",
            "raw": cell.shrink.startswith("raw"),
            "mjpeg": source.medium == "video" and cell.shrink.startswith("jpeg"),
        }
        if refusal := about.refusal_of(source.medium):
            return Finding(Code.OTHER, refusal)
        for held in about.holds.keys() & set(map(package_name, self.study.packages)):
            return Finding(Code.OTHER, about.holds[held])
        if cell.cache == "cold" and each.storage:
            return Finding(Code.OTHER, "`cache: cold` is for local stores; a run always fetches a remote one afresh")
        if cell.tuned and not about.describe(cell.recipe):
            return Finding(Code.OTHER, f"its adapter has no {cell.recipe} recipe")
        if cell.recipe == "nvjpeg" and self.device != "cuda":
            return Finding(Code.TOO_FEW_GPUS, "nvJPEG needs a GPU")
        for mode, reason in about.unsupported.items():
            if modes.get(mode):
                return Finding(Code.NO_S3 if mode == "s3" else Code.OTHER, reason)
        if cell.ranks % cell.nodes:
            return Finding(Code.OTHER, f"`ranks` counts those of all nodes, and {cell.nodes} can't share {cell.ranks}")
        if cell.nodes > 1 and not self.on_cluster:
            return Finding(
                Code.NO_CLUSTER, f"{cell.nodes} nodes need a SLURM cluster; run with --profile profiles/slurm"
            )
        if self.device == "cuda" and (needed := cell.ranks_per_node) > self.gpus:
            machine = "a node" if self.on_cluster else "this machine"
            return Finding(Code.TOO_FEW_GPUS, f"{needed} ranks need {needed} GPUs, and {machine} has {self.gpus}")
        packages = ["torch", *about.packages]
        packages += ["botocore", *about.s3_packages] if each.storage else []
        packages += ["torchvision"] if each.consumer.real or cell.tuned or cell.transform != "paper" else []
        if missing := self.environment(each.loader.env, *packages).missing:
            return Finding(Code.MISSING_MODULE, f"not installed in the active environment: {', '.join(missing)}")
        return None

    def add_cell(self, each: Resolved, among: list[Resolved], beside: Job | None) -> tuple[kinds.AuditJob, list[Job]]:
        """The cell's audit and its timed runs, with all that they need.

        `among` has a cell of each env that is used. `beside` is a run of the reference that they take turns with.
        """
        cell, loader, about = each.cell, each.loader, each.loader.about
        original, dataset, store = self._store(each)
        env = self.environment(loader.env, "torch", *about.packages)
        transform, model = self._transform_check(original, each, among), self._model_check(original, each, among)
        inputs: list[Job] = [original, *[dataset] * (dataset is not original), store, *transform]
        remote = None
        if each.storage and each.as_is:
            remote = kinds.Remote(each.storage, each.dataset.source.path, None, "")
        elif each.storage:
            upload, ready = self._upload(store, each.storage)
            remote = kinds.Remote(each.storage, upload.root, upload.minio, str(upload.data), about.keeps_a_copy)
            inputs += [upload, ready]
        shared: dict[str, Any] = {
            "cell": cell,
            "dataset": dataset.reference,
            "transform": each.transform,
            "store": str(store.data),
            "remote": remote,
            "as_is": each.as_is,
            "adapter": str(loader.adapter),
            "options": loader.options_for(cell.recipe),
            "packages": [*about.packages, *about.s3_packages, *env.added],
            "variables": about.variables_for(cell.workers) | {"NUMBA_NUM_THREADS": str(max(cell.workers, 1))},
            "device": self.device,
            "seed": self.study.seed,
            "stage_dir": self.stage_dir,
            "sizes": dataset.sizes,
        }

        # Names of datasets and storages are left out, so that renaming one reruns nothing.
        depends: dict[str, object] = {
            "data": dataset.id,
            "store": {name: part for name, part in store.depends.items() if name != "data"},
            "loader's code": own_code_digest(loader.adapter),
            "loader's options": digest(loader.options),
            "env": env.digest,
            "transform": digest(each.transform.code, each.transform.attribute),
            "machine": digest(self.device, self.machine),
            "settings": digest(cell.rerunning("audit"), each.storage, self.study.seed),
        }
        depends |= {"nodes": cell.nodes} if cell.nodes > 1 else {}
        names = {"dataset": cell.dataset, "loader": loader.name}
        audit = kinds.AuditJob(title=f"audit {cell.title(timed=False)}", conversion=store.output, **shared)
        audit = self.add(audit, depends | {"method": method.AUDITS}, env, inputs, **names, setting=cell.setting(False))

        timing: dict[str, Any] = {
            "consumer": each.consumer,
            "bound": each.bound,
            "target_accuracy": each.target_accuracy,
        }
        timing["warm_up_s"] = self.study.warm_up_seconds
        depends = audit.depends | {
            "method": digest(method.TIMING),
            "consumer": digest(replace(each.consumer, file=None)),
            "timing": digest(timing | {"consumer": None}, cell.rerunning("measure"), bool(self.stage_dir)),
        }
        if beside:
            depends["reference"], timing["beside"] = beside.wildcards["digest"], beside.id
        names["setting"] = cell.setting(timed=True)
        runs: list[Job] = []
        precision = precision_of(self.study)
        spare = (
            (SPARE_PAIRS if can_take_turns(each, self.study, self.device) else SPARE_RUNS)
            if precision and not each.target_accuracy
            else 0
        )
        for repeat in range(1, each.repeats + spare + 1):
            if repeat > each.repeats:
                depends["precision"], timing["precision"] = [precision, each.repeats], precision
            title = f"run {repeat} of {cell.title(timed=True)}"
            run = kinds.MeasureJob(title=title, audit=audit.output, repeat=repeat, **shared, **timing)
            needs = [*inputs, *model, audit, *(runs if run.precision else ())]
            runs.append(self.add(run, depends, env, needs, **names, repeat=str(repeat)))
        return audit, runs

    def add_resume(self, audit: kinds.AuditJob, each: Resolved) -> Job:
        """Of the cell that has this audit."""
        shared = {own.name: getattr(audit, own.name) for own in fields(kinds.CellJob)}
        shared["title"] = f"resume {audit.cell.title(timed=False)}"
        job = kinds.ResumeJob(**shared, audit=audit.output, with_other=each.loader.about.resumes_with_other)
        env = self.environment(each.loader.env, "torch", *each.loader.about.packages)
        needs = [*(self.jobs[name] for name in audit.needs), audit]
        names = {name: value for name, value in audit.wildcards.items() if name != "digest"}
        return self.add(job, {**audit.depends, "method": [method.AUDITS, method.RESUMING]}, env, needs, **names)

    def add_weights(self, each: Resolved, among: list[Resolved]) -> None:
        """For `fetch`: a tokenizer, and whatever the user's own model and transform download."""
        source = each.dataset.source
        name = source.own.get("tokenizer", USUAL_TOKENIZER * (source.kind == "text"))
        if name and not Path(name).is_absolute():
            job = kinds.WeightsJob(title=f"fetch the tokenizer {name}", tokenizer=name)
            self.add(job, {"tokenizer": name}, self._scanning_environment(each), code=name)
        own: list[tuple[str, Json]] = [(each.consumer.name, {"own": each.consumer})] * bool(each.consumer.file)
        own += [(each.transform.name, {"transform": each.transform})] * bool(each.transform.attribute)
        for name, part in own:
            env, classes = self._torch_environment(each, among, own_code=True), max(len(each.dataset.source.classes), 2)
            job = kinds.WeightsJob(title=f"fetch what {name} downloads", classes=classes, packages=env.added, **part)
            self.add(job, {"code": part, "env": env.digest}, env, code=name)

    def add_ceilings(self, cells: list[Resolved], among: list[Resolved], beside: Job | None) -> list[Job]:
        """The jobs that time this machine's stages on these cells' dataset and transform, between their repeats."""
        first = cells[0]
        env = self._torch_environment(first, among, own_code=bool(first.transform.attribute))
        library = next((each.loader for each in cells if _has_own_forms(each.loader)), None)
        if library:
            env = self.environment(library.env, "torch", "torchvision", *library.about.packages)
        if env.missing:
            return []
        original, dataset, _ = self._store(first)
        cold = any(each.cell.cache == "cold" for each in cells)
        depends: dict[str, object] = {
            "data": dataset.id,
            "transform": [first.transform.code, first.transform.attribute],
            "machine": [self.device, self.machine],
            "settings": [cold, self.study.seed, bool(self.stage_dir)],
            "env": self.plain_environment(first.dataset.source.medium).digest,
            "library": [env.digest, own_code_digest(library.adapter)] if library else "",
            "method": method.CEILINGS,
        }
        depends |= {"reference": beside.wildcards["digest"]} if beside else {}
        names = {"dataset": first.cell.dataset, "transform": first.transform.name}
        needs, jobs = [dataset, *self._transform_check(original, first, among)], list[Job]()
        # With `precision`, one long run may do for a cell. Each of a ceiling's has only a few of the images.
        repeats = MOST_CEILING_REPEATS if self.study.precision else max(each.repeats for each in cells)
        for repeat in range(1, min(repeats, MOST_CEILING_REPEATS) + 1):
            job = kinds.CeilingJob(
                title=f"ceiling {repeat} of {_images_name(first)}",
                dataset=dataset.reference,
                transform=first.transform,
                device=self.device,
                seed=self.study.seed,
                repeat=repeat,
                beside=beside.id if beside else None,
                cold=cold,
                read_from=self.stage_dir or self.places.data_dir,
                cpus=max(each.cell.cpus for each in cells),
                library=library.library if library else "",
                sizes=dataset.sizes,
            )
            jobs.append(self.add(job, depends, env, needs, **names, repeat=str(repeat)))
        return jobs

    def plain_environment(self, medium: str) -> Environment:
        return self.environment(with_medium(ENVS / "pytorch.yaml", medium), "torch", "torchvision")

    def _scanning_environment(self, each: Resolved) -> Environment:
        return self.environment(with_medium(ENVS / "data.yaml", each.dataset.source.medium, "scan"))

    def _torch_environment(self, cell: Resolved, among: list[Resolved], own_code: bool) -> Environment:
        """Every shipped env has the same torchvision and Pillow, so none is made just for this."""
        plain = with_medium(ENVS / "pytorch.yaml", medium := cell.dataset.source.medium)
        alike = [each.loader for each in among if each.dataset.source.medium == medium]
        used, shipped = sorted({each.env for each in alike}), sorted({each.env for each in alike if each.shipped_env})
        others = used if own_code else [plain]  # a user's transform may need what only the user's env has
        return self.environment(plain if plain in shipped else (shipped or others)[0], "torch", "torchvision")

    def _transform_check(self, dataset: kinds.DatasetJob, each: Resolved, among: list[Resolved]) -> list[Job]:
        """None for a preset."""
        if not (transform := each.transform).attribute:
            return []
        env = self._torch_environment(each, among, own_code=True)
        title = f"transform {transform.name} on {each.cell.dataset}"
        job = kinds.TransformJob(title=title, dataset=dataset.reference, transform=transform, packages=env.added)
        depends: dict[str, object] = {"data": dataset.id, "transform": [transform.code, transform.attribute]}
        depends |= {"env": self.study.packages, "method": stage_code(job)}
        return [self.add(job, depends, env, [dataset], dataset=each.cell.dataset, transform=transform.name)]

    def _model_check(self, dataset: kinds.DatasetJob, each: Resolved, among: list[Resolved]) -> list[Job]:
        """None for a shipped model, or for ranks, where a model may need its process group."""
        if not (consumer := each.consumer).file or each.cell.ranks > 1:
            return []
        env = self._torch_environment(each, among, own_code=True)
        job = kinds.ModelJob(
            title=f"model {consumer.name} on {each.cell.dataset}",
            dataset=dataset.reference,
            transform=each.transform,
            consumer=consumer,
            device=self.device,
            seed=self.study.seed,
            packages=env.added,
        )
        depends: dict[str, object] = {"data": dataset.id, "model": [consumer.code, consumer.function]}
        depends |= {"env": self.study.packages, "method": stage_code(job)}
        return [self.add(job, depends, env, [dataset], dataset=each.cell.dataset, model=consumer.name)]

    def _store(self, each: Resolved) -> tuple[kinds.DatasetJob, Images, kinds.ConvertJob]:
        if (
            key := (each.cell.dataset, each.cell.shrink, each.loader.name, each.cell.recipe, each.format)
        ) not in self._stores:
            original = self._dataset(each)
            images = original if each.cell.shrink == "none" else self._shrunk(original, each)
            self._stores[key] = original, images, self._conversion(images, each)
        return self._stores[key]

    def _shrunk(self, original: kinds.DatasetJob, each: Resolved) -> kinds.ShrinkJob:
        cell, sizes, env = each.cell, original.sizes, self._scanning_environment(each)
        how = Shrink.named(cell.shrink, medium := original.source.medium)
        if medium == "image":
            per_square, per_byte = LIKELY_BYTES[how.encoding]
            sizes = replace(sizes, bytes=min(sizes.count * per_square * how.side**2, sizes.bytes * per_byte))
        else:
            sizes = replace(sizes, bytes=sizes.bytes * LIKELY_GROWTH[how.encoding])
        title = f"shrink {cell.dataset} to {cell.shrink}"
        job = kinds.ShrinkJob(title=title, dataset=original.reference, shrink=cell.shrink, sizes=sizes)
        job.new_bytes = sizes.bytes + 2048 * sizes.count
        depends: dict[str, object] = {"data": [original.id, cell.shrink], "env": env.digest, "method": method.SHRINKING}
        return self.add(job, depends, env, [original], dataset=cell.dataset, shrink=cell.shrink)

    def _dataset(self, each: Resolved) -> kinds.DatasetJob:
        env, name, source = self._scanning_environment(each), each.cell.dataset, each.dataset.source
        downloads = {role: self._download(name, archive, env) for role, archive in each.dataset.archives.items()}
        with located(f"dataset {name}"):
            contents, count, size = each.dataset.contents
        depends: dict[str, object] = {"data": [replace(source, path=""), contents], "env": env.digest}
        if tokenizer := source.tokenizer_hash:
            depends["tokenizer"] = tokenizer
        job = kinds.DatasetJob(
            title=f"dataset {name}",
            source=replace(source, archives={role: job.archive for role, job in downloads.items()}),
            sizes=Sizes(
                count,
                size,
                image_bytes=12 * source.size**2 * source.own.get("frames", FRAMES if source.medium == "video" else 1),
            ),
            new_bytes=500 * count + (0 if source.path and each.dataset.is_loose else size + 2048 * count),
        )
        return self.add(job, depends | {"method": method.DATASETS}, env, list(downloads.values()), dataset=name)

    def _download(self, name: str, archive: Archive, env: Environment) -> kinds.DownloadJob:
        # The archive's own path depends on its checksum alone, so no change of code fetches it again.
        kept = archive.local or f"{self.places.data_dir}/archives/{archive.checksum.replace(':', '-')}"
        job = kinds.DownloadJob(title=f"fetch {name}", url=archive.url, checksum=archive.checksum, archive=kept)
        job.sizes, job.new_bytes = Sizes(bytes=archive.bytes), 0 if Path(kept).exists() else archive.bytes
        return self.add(job, {"data": [archive.checksum, archive.local]}, env, dataset=name)

    def _conversion(self, dataset: Images, each: Resolved) -> kinds.ConvertJob:
        loader, sizes, env = each.loader, dataset.sizes, self._scanning_environment(each)
        if each.as_is:
            title, path = f"list the files of {each.cell.dataset}", each.dataset.source.path
            job = kinds.ConvertJob(title=title, dataset=dataset.reference, writer="", format=each.format, options={})
            listed: dict[str, object] = {"data": dataset.id, "writer": [each.format, path], "method": method.STORES}
            return self.add(job, listed, env, [dataset], dataset=each.cell.dataset, format=each.format)
        job = kinds.ConvertJob(
            title=f"convert {_images_name(each)} to {loader.format}",
            dataset=dataset.reference,
            writer=str(file_of("loaderkit.dataset.loose_files")),
            format=loader.format,
            options={},
            sizes=sizes,
            new_bytes=sizes.bytes + 2048 * sizes.count,
        )
        if loader.about.format != "files":
            env = self.environment(loader.env, "torch", *loader.about.packages)
            options = loader.options_for(each.cell.recipe)
            job.options = {key: value for key, value in options.items() if key not in READING_OPTIONS}
            job.writer, job.packages, job.variables = (
                str(loader.adapter),
                loader.about.packages,
                loader.about.variables_for(1),
            )
        writer = "files" if loader.about.format == "files" else own_code_digest(loader.adapter, "write")
        depends: dict[str, object] = {"data": dataset.id, "writer": [writer, job.options, job.variables]}
        depends |= {"env": env.own_digest, "method": method.STORES}
        return self.add(job, depends, env, [dataset], dataset=each.cell.dataset, format=loader.format)

    def _upload(self, store: kinds.ConvertJob, storage: Storage) -> tuple[kinds.UploadJob, Job]:
        """And the job that makes the place for it ready."""
        env, title = self.environment(ENVS / "storage.yaml"), store.title.replace("convert", "upload", 1)
        title = " as ".join(title.rsplit(" to ", 1))
        job = kinds.UploadJob(title=title, storage=storage, store=str(store.data), minio=None, sizes=store.sizes)
        ready: Job
        if storage.bucket:
            root = f"s3://{storage.bucket}/{storage.prefix}"
            check = kinds.BucketJob(title=f"check {root}", storage=storage, root=root)
            ready = self.add(check, {"storage": storage}, env, bucket=storage.bucket)
        else:
            root = "s3://loaderbench"
            ready = self.add(kinds.ServerJob(title="install the S3 server"), {"env": env.digest}, env)
            job.minio, job.new_bytes = str(ready.content), store.new_bytes
        depends: dict[str, object] = {"store": store.id, "storage": ready.id}
        job = self.add(job, depends, env, [store, ready], dataset=store.wildcards["dataset"], format=store.format)
        job.root = f"{root}/{job.id}"
        return job, ready
