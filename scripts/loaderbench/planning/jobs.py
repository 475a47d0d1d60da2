"""From cells to jobs. A job's name is a digest of all that its result depends on, and of nothing else."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from loaderbench.planning.environments import Environment, active_environment, conda_environment
from loaderbench.planning.grid import Cell
from loaderbench.planning.identity import code_digest, digest
from loaderbench.planning.layout import ENVS, PACKAGE
from loaderbench.planning.resources import cpus_of
from loaderbench.planning.sources import Source
from loaderbench.records import Json

RECORD_FOLDERS = {"audit": "audits", "measure": "runs", "ceiling": "ceilings", "race": "races"}
MOST_CEILING_REPEATS = 3
READING_OPTIONS = ("shuffle_buffer", "prefetch")  # changing these converts nothing again


def output_pattern(stage: str, data_dir: Path, results_dir: Path) -> str:
    """Where a stage's jobs leave their record, with {job} for the job's name."""
    if stage in RECORD_FOLDERS:
        return f"{results_dir}/records/{RECORD_FOLDERS[stage]}/{{job}}.json"
    folders = {"download": "downloads", "dataset": "datasets", "convert": "stores", "upload": "uploads"}
    return f"{data_dir}/{folders.get(stage, stage + 's')}/{{job}}/record.json"


def log_pattern(stage: str, results_dir: Path) -> str:
    return f"{results_dir}/logs/{stage}/{{job}}.log"


@dataclass
class JobBuilder:
    study: Json
    device: str
    machine: Json  # what runs are measured on; another machine makes other jobs
    gpus: int
    use_conda: bool
    data_dir: Path
    results_dir: Path
    stage_dir: str | None
    jobs: dict[str, Json] = field(default_factory=dict)
    _environments: dict[tuple[Path, tuple[str, ...]], Environment] = field(default_factory=dict)
    _stores: dict[tuple[str, ...], tuple[Json, Json]] = field(default_factory=dict)

    def add(self, stage: str, label: str, identity: object, title: str, env: Environment, inputs: list[Json]) -> Json:
        code = code_digest(PACKAGE / "stages" / f"{stage}.py")
        name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', label)[:60].lstrip('-')}-{digest(stage, code, identity)}"
        job = {
            "id": name,
            "stage": stage,
            "title": title,
            "env": str(env.file),
            "needs": [needed["id"] for needed in inputs],
            "output": output_pattern(stage, self.data_dir, self.results_dir).replace("{job}", name),
            "owns_folder": stage not in RECORD_FOLDERS,
            "log": log_pattern(stage, self.results_dir).replace("{job}", name),
        }
        return self.jobs.setdefault(name, job)

    def environment(self, file: Path, *packages: str) -> Environment:
        if (key := (file, packages)) not in self._environments:
            self._environments[key] = (
                conda_environment(file, self.device) if self.use_conda else active_environment(file, list(packages))
            )
        return self._environments[key]

    def unsupported(self, cell: Cell) -> str:
        """Why this cell can't run, where that is known without trying."""
        about, ranks = cell.loader.about, cell.point["ranks"]
        modes = {
            "s3": cell.storage,
            "detection": cell.source.settings["task"] == "detection",
            "filter": cell.point["filter"],
            "ranks": ranks > 1,
            "png": cell.source.settings.get("encoding") == "png",
        }
        if cell.point["cache"] == "cold" and cell.storage:
            return "`cache: cold` is for local stores; a run always fetches a remote one afresh"
        if cell.point["recipe"] == "tuned" and not about["tuned"]:
            return "its adapter has no tuned recipe"
        for mode, reason in about["unsupported"].items():
            if modes.get(mode):
                return reason
        if self.device == "cuda" and ranks > self.gpus:
            return f"{ranks} ranks need {ranks} GPUs, and this machine has {self.gpus}"
        packages = ["torch", *about["packages"]]
        packages += ["botocore", *about["s3_packages"]] if cell.storage else []
        packages += ["torchvision"] if cell.consumer["real"] or cell.point["recipe"] == "tuned" else []
        if missing := self.environment(cell.loader.env, *packages).missing:
            return f"not installed in the active environment: {', '.join(missing)}"
        return ""

    def add_cell(self, cell: Cell) -> tuple[Json, list[Json]]:
        """The cell's audit and its timed runs, with all that they need."""
        point, loader = cell.point, cell.loader
        dataset, store = self._store(cell)
        env = self.environment(loader.env, "torch", *loader.about["packages"])
        shared = {
            "cell": point,
            "dataset": store["dataset"],
            "store": _data_of(store),
            "adapter": str(loader.adapter),
            "options": loader.options_for(point["recipe"]),
            "packages": loader.about["packages"] + loader.about["s3_packages"],
            "variables": loader.about["variables"] | {"NUMBA_NUM_THREADS": str(max(point["workers"], 1))},
            "device": self.device,
            "seed": self.study["seed"],
            "stage_dir": self.stage_dir,
            "sizes": store["sizes"],
        }
        inputs = [dataset, store]
        if cell.storage:
            upload = self._upload(store, cell.storage)
            shared |= {"storage": cell.storage, "root": upload["root"], "minio": upload["minio"]}
            shared["uploaded"] = _data_of(upload)
            inputs += [upload, *(self.jobs[name] for name in upload["needs"] if name != store["id"])]

        # Names of datasets and storages are left out, so that renaming one reruns nothing.
        reading = [point[axis] for axis in ("loader", "recipe", "batch_size", "workers", "ranks", "filter")]
        identity = [store["id"], reading, cell.storage, code_digest(loader.adapter), env.digest, loader.options]
        identity += [self.device, self.machine, self.study["seed"]]
        label = f"{loader.name}-w{point['workers']}-b{point['batch_size']}"
        audit = self.add("audit", label, identity, f"audit {_describe(point, consumer=False)}", env, inputs)
        audit |= shared | {"conversion": store["output"]}

        harness = code_digest(PACKAGE / "job.py", PACKAGE / "consumers" / f"{cell.consumer['module']}.py")
        timing = {"consumer": cell.consumer, "bound": cell.bound, "warm_up_s": self.study["warm_up_seconds"]}
        timing["target_accuracy"] = cell.target_accuracy
        identity = [audit["id"], timing, point["cache"], bool(self.stage_dir), harness]
        runs = []
        for repeat in range(1, cell.repeats + 1):
            title = f"run {repeat} of {_describe(point, consumer=True)}"
            runs.append(self.add("measure", f"{label}-r{repeat}", [identity, repeat], title, env, [*inputs, audit]))
            runs[-1] |= shared | timing | {"audit": audit["output"], "repeat": repeat}
        return audit, runs

    def add_ceilings(self, cells: list[Cell]) -> list[Json]:
        """The jobs that time this machine's stages on the dataset of these cells, once beside each repeat."""
        name, source = cells[0].point["dataset"], cells[0].source
        # Every shipped env has the same torchvision and Pillow, so none is made just for this.
        shipped = sorted({cell.loader.env for cell in cells if cell.loader.env.parent == ENVS})
        plain = ENVS / "pytorch.yaml"
        env = self.environment(plain if plain in shipped or not shipped else shipped[0], "torch", "torchvision")
        if env.missing:
            return []
        dataset, cold = self._dataset(name, source), any(cell.point["cache"] == "cold" for cell in cells)
        identity = [dataset["id"], self.device, self.machine, cold, bool(self.stage_dir)]
        identity.append(self.environment(plain, "torch", "torchvision").digest)
        jobs = []
        for repeat in range(1, min(max(cell.repeats for cell in cells), MOST_CEILING_REPEATS) + 1):
            job = self.add("ceiling", f"r{repeat}", [identity, repeat], f"ceiling {repeat} of {name}", env, [dataset])
            job["dataset"] = {"record": dataset["output"], "source": dataset["settings"].get("path")}
            job |= {"repeat": repeat, "device": self.device, "cold": cold, "sizes": dataset["sizes"]}
            job |= {"read_from": self.stage_dir or str(self.data_dir), "cpus": max(cpus_of(c.point) for c in cells)}
            jobs.append(job)
        return jobs

    def _store(self, cell: Cell) -> tuple[Json, Json]:
        if (key := (cell.point["dataset"], cell.loader.name, cell.point["recipe"])) not in self._stores:
            dataset = self._dataset(cell.point["dataset"], cell.source)
            self._stores[key] = dataset, self._conversion(dataset, cell)
        return self._stores[key]

    def _dataset(self, name: str, source: Source) -> Json:
        env, settings = self.environment(ENVS / "data.yaml"), source.settings
        downloads = {role: self._download(name, archive, env) for role, archive in source.archives.items()}
        contents, count, size = source.contents
        identity = [{**settings, "path": None}, contents, env.digest]
        identity.append(code_digest(PACKAGE / "datasets" / f"{settings['kind']}.py"))
        job = self.add("dataset", settings["kind"], identity, f"dataset {name}", env, list(downloads.values()))
        job["settings"] = settings | {"archives": {role: job["archive"] for role, job in downloads.items()}}
        job["sizes"] = {"count": count, "bytes": size, "image_bytes": 12 * settings["size"] ** 2}
        job["new_bytes"] = 500 * count + (0 if source.path else size + 2048 * count)
        return job

    def _download(self, name: str, archive: Json, env: Environment) -> Json:
        job = self.add("download", "archive", [archive["checksum"], archive["local"]], f"fetch {name}", env, [])
        # The archive's own path depends on its checksum alone, so no change of code fetches it again.
        kept = f"{self.data_dir}/archives/{archive['checksum'].replace(':', '-')}"
        job |= {"url": archive["url"], "checksum": archive["checksum"], "archive": archive["local"] or kept}
        job["sizes"] = {"count": 0, "bytes": archive["bytes"]}
        job["new_bytes"] = 0 if Path(job["archive"]).exists() else archive["bytes"]
        return job

    def _conversion(self, dataset: Json, cell: Cell) -> Json:
        name, loader = cell.point["dataset"], cell.loader
        if loader.about["format"] == "files":
            writer, env = PACKAGE / "toolkit" / "files.py", self.environment(ENVS / "data.yaml")
            own: Json = {"options": {}}
        else:
            writer = loader.adapter
            env = self.environment(loader.env, "torch", *loader.about["packages"])
            options = loader.options_for(cell.point["recipe"])
            options = {key: value for key, value in options.items() if key not in READING_OPTIONS}
            own = {"options": options, "packages": loader.about["packages"], "variables": loader.about["variables"]}
        identity = [dataset["id"], code_digest(writer), env.digest, own["options"]]
        job = self.add("convert", loader.format, identity, f"convert {name} to {loader.format}", env, [dataset])
        job |= own | {"writer": str(writer), "format": loader.format, "sizes": dataset["sizes"]}
        job["dataset"] = {"record": dataset["output"], "source": dataset["settings"].get("path")}
        job["new_bytes"] = dataset["sizes"]["bytes"] + 2048 * dataset["sizes"]["count"]
        return job

    def _upload(self, store: Json, storage: Json) -> Json:
        env, title = self.environment(ENVS / "storage.yaml"), store["title"].replace("convert", "upload", 1)
        title = " as ".join(title.rsplit(" to ", 1))
        if storage["bucket"]:
            root = f"s3://{storage['bucket']}/{storage['prefix']}"
            ready = self.add("check_bucket", "bucket", storage, f"check {root}", env, [])
            ready |= {"storage": storage, "root": root}
            own: Json = {"storage": storage, "minio": None}
        else:
            root = "s3://loaderbench"
            ready = self.add("server", "minio", env.digest, "install the S3 server", env, [])
            own = {"minio": str(Path(ready["output"]).with_name("minio")), "new_bytes": store["new_bytes"]}
        job = self.add("upload", store["format"], [store["id"], ready["id"]], title, env, [store, ready])
        job |= own | {"store": _data_of(store), "root": f"{root}/{job['id']}", "sizes": store["sizes"]}
        return job


def _data_of(job: Json) -> str:
    return str(Path(job["output"]).with_name("data"))


def _describe(point: Json, consumer: bool) -> str:
    parts = [f"{point['loader']} on {point['dataset']}", f"{point['workers']} workers", f"batch {point['batch_size']}"]
    parts += ["tuned"] if point["recipe"] == "tuned" else []
    parts += [point["consumer"]] if consumer and point["consumer"] != "none" else []
    parts += [f"{point['ranks']} ranks"] if point["ranks"] > 1 else []
    parts += ["cold"] if consumer and point["cache"] == "cold" else []
    parts += ["filtered"] if point["filter"] else []
    parts += [f"from {point['storage']}"] if point["storage"] != "local" else []
    return ", ".join(parts)
