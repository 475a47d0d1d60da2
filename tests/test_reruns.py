"""What a change reruns, on a study whose records are made up: planned in this process, and by Snakemake's dry run."""

import json
import os
import runpy
import shutil
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest

import madeup
import standins
from loaderbench.results.inventory import take_inventory
from loaderbench.results.records import FINISHED, write_record
from loaderbench.schema.jobs import ReportJob
from loaderbench.study import identity, method
from loaderbench.workflow.outlook import look_ahead
from loaderbench.workflow.usage import lock_folder
from workspace import NOISE, REPORTING, ROOT, Workspace, require

GRID = {"dataset": ["noise", "photos", "cifar"], "loader": ["pytorch", "webdataset"], "workers": [0]}
OTHER = {"dataset": "noise", "loader": "pytorch", "batch_size": 8, "transform": "imagenet"}
DATASETS = {
    "noise": NOISE,
    "photos": {"kind": "folder", "path": "photos"},
    "cifar": {"kind": "cifar10", "url": "http://127.0.0.1:9/never-fetched"},
}
WEBDATASET, METHOD = "loaderkit/src/loaderkit/libraries/webdataset.py", "scripts/loaderbench/study/method.py"


def write(space, grid=GRID, **study):
    space.write({"grid": grid, "other": OTHER}, **{"datasets": DATASETS, "repeats": 2} | study)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("reruns")).copy_checkout()
    standins.photo_folder(space.folder / "photos", count=6)
    write(space)
    plan = space.plan()
    for job in (job for job in plan.jobs.values() if not isinstance(job, ReportJob)):
        standins.write_files(space.folder, {job.log: FINISHED.encode()})
        if job.sealed:
            standins.write_files(job.data, {"shard": b"samples"})
            take_inventory(job.data)
        if job.owns_folder:
            write_record(Path(job.output), {"result": {}})
    madeup.write_records(plan, lambda cell: 100)  # after the stores that they are of
    jobs = {rule: outputs for rule, outputs, _ in space.planned()}
    assert jobs.keys() == REPORTING.keys()
    for path in (space.folder / output for rule in REPORTING for output in jobs[rule]):
        path.parent.mkdir(exist_ok=True)
        path.mkdir() if path.name in ("figures", "traces") else path.touch()
    return space.folder


@pytest.fixture
def done(original, tmp_path):
    shutil.copytree(original, tmp_path / "copy")
    return Workspace(tmp_path / "copy", tmp_path / "copy" / "checkout")


def edit(name, old, new):
    def change(space):
        text = (space.checkout / name).read_text()
        assert old in text
        (space.checkout / name).write_text(text.replace(old, new))

    return change


def study(**changed):
    return lambda space: write(space, **changed)


def first(pattern, action):
    return lambda space: action(min(space.folder.glob(pattern)))


def both(*changes):
    return lambda space: [change(space) for change in changes]


def touch_all(space):
    for path in (*space.checkout.rglob("*"), *(space.folder / "photos").rglob("*"), space.study):
        os.utime(path)


def restyle_all(space):
    for path in [*space.checkout.glob("scripts/**/*.py"), *space.checkout.glob("loaderkit/**/*.py")]:
        path.write_text(f"# A comment.\n{path.read_text()}\n\n\n".replace('"""', '"""Reworded. ', 1))
    for path in space.checkout.glob("envs/*.yaml"):
        path.write_text(f"# A comment.\n\n{path.read_text()}")


def rename(space):
    renamed = json.loads(space.study.read_text().replace('"noise"', '"static"'))
    renamed["experiments"] = {"b": renamed["experiments"]["other"], "a": renamed["experiments"]["grid"]}
    space.study.write_text(json.dumps(renamed))


def second_study(space):
    space.study = space.study.rename(space.folder / "second.yaml")


def reverse_keeping_time(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def fewer_cores(space):
    require(len(os.sched_getaffinity(0)) > 1, "two cores")
    space.wrapper = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]


def jobs(downloads=0, datasets=0, stores=0, audits=0, runs=0, tables=True):
    counts = {"download_archive": downloads, "build_dataset": datasets, "convert_dataset": stores}
    return +Counter(counts | {"audit_cell": audits, "measure_run": runs} | (REPORTING if tables else {}))


NOTHING, TABLES, OF_PHOTOS = jobs(tables=False), jobs(), jobs(datasets=1, stores=2, audits=2, runs=4)
IMAGE, RUN = "photos/cats/000.jpg", "results/records/runs/photos/webdataset/*/r2.json"
STORE = "resources/stores/photos/webdataset-*/data"
NO_STORES = first("resources", shutil.rmtree)
# The change, the jobs that run again, a word in each of their paths, and what the dry run says.
CHANGES = {
    "comments, docstrings and times": (both(restyle_all, touch_all), NOTHING, "", "(0 to do)"),
    "a release with the same method": (
        both(
            edit("scripts/loaderbench/runner/supervisor.py", "no progress for", "nothing new for"),
            edit("loaderkit/src/loaderkit/layouts/folder.py", "\ndef ", "\nUNUSED = 1\n\n\ndef "),
            edit("loaderkit/src/loaderkit/dataset/loose_files.py", "\nINDEX", "\nUNUSED = 1\nINDEX"),
        ),
        NOTHING,
        "",
        "(0 to do)",
    ),
    "how a loader reads": (
        edit(WEBDATASET, "def read(", "def unused(): ...\n\n\ndef read("),
        jobs(audits=3, runs=6),
        "/webdataset/",
        "6 run(s) of webdataset on cifar, noise, photos will be measured, as their loader's code changed.",
    ),
    "how the reference reads": (
        edit("loaderkit/src/loaderkit/libraries/pytorch/__init__.py", "def read(", "def unused(): ...\n\n\ndef read("),
        jobs(audits=4, runs=14),
        "",
        "6 run(s) of webdataset on cifar, noise, photos will be measured, as their reference changed.",
    ),
    "a precision": (
        study(precision="5%"),
        jobs(runs=7 * 2),
        "",
        "(0 to do, and up to 14 more for the precision)",
    ),
    "how a loader writes": (
        edit(WEBDATASET, "def write(dataset: Dataset,", "def write(dataset: object,"),
        jobs(stores=3, audits=3, runs=6),
        "/webdataset",
        "their loader's code changed",
    ),
    "a loader's env": (
        edit("envs/webdataset.yaml", "webdataset==1.0.2", "webdataset==1.0.3"),
        jobs(stores=3, audits=3, runs=6),
        "/webdataset",
        "their env changed",
    ),
    "a transform": (
        edit("loaderkit/src/loaderkit/media/image/presets/imagenet.py", "RandomHorizontalFlip", "RandomVerticalFlip"),
        jobs(audits=1, runs=2),
        "-imagenet-",
        "their transform changed",
    ),
    "the timing's version": (edit(METHOD, "TIMING = ", "TIMING = 100 + "), jobs(runs=14), "", "their method changed"),
    "the audit's version": (edit(METHOD, "AUDITS = ", "AUDITS = 100 + "), jobs(audits=7), "", "(0 to do)"),
    "plotting code": (
        edit("scripts/loaderbench/report/figures/canvas.py", "\nclass Canvas", "\nUNUSED = 1\n\n\nclass Canvas"),
        {"plot_figures": 1, "write_report": 1},
        "",
        "(0 to do)",
    ),
    "a value added": (study(grid=GRID | {"workers": [0, 1]}), jobs(audits=6, runs=12), "-w1-", "they have no record"),
    "a value removed": (study(grid=GRID | {"loader": "pytorch"}), TABLES, "", "(0 to do)"),
    "one more repeat": (study(repeats=3), jobs(runs=7), "/r3.json", "they have no record"),
    "longer runs": (study(seconds=2), jobs(runs=14), "", "their timing changed"),
    "names and order": (rename, TABLES, "", "(0 to do)"),
    "a second study": (second_study, TABLES, "", "(0 to do)"),
    "an image changed": (first(IMAGE, reverse_keeping_time), OF_PHOTOS, "/photos", "their data changed"),
    "an image removed": (first(IMAGE, Path.unlink), OF_PHOTOS, "/photos", "their data changed"),
    "other hardware": (fewer_cores, jobs(audits=7, runs=14), "", "their machine changed"),
    "the stores deleted": (NO_STORES, NOTHING, "", "(0 to do)"),
    "the stores deleted, and needed": (
        both(NO_STORES, study(repeats=3)),
        jobs(downloads=1, datasets=3, stores=6, audits=7, runs=7),
        "",
        "is missing, so it is made again.",
    ),
    "the stores deleted, and needed by one run and its reference": (
        both(NO_STORES, first(RUN, Path.unlink)),
        jobs(datasets=1, stores=2, audits=2, runs=1),
        "/photos",
        "is missing, so it is made again.",
    ),
    "a record deleted": (first(RUN, Path.unlink), jobs(runs=1), "/r2.json", "r2.json is missing, so it is made again."),
    "a record cut off": (
        first(RUN, lambda path: path.write_text(path.read_text().partition("}")[0] + "}")),
        jobs(runs=1),
        "/r2.json",
        "r2.json is damaged, so it is made again.",
    ),
    "a store damaged": (
        both(first(RUN, Path.unlink), first(f"{STORE}/shard", lambda path: path.write_bytes(b"SAMPLES"))),
        jobs(stores=1, audits=1, runs=1),
        "/photos/webdataset",
        "data is damaged (shard has changed), so it is made again.",
    ),
    "a store emptied": (
        both(first(RUN, Path.unlink), first(STORE, shutil.rmtree)),
        jobs(stores=1, audits=1, runs=1),
        "/photos/webdataset",
        "data is missing, so it is made again.",
    ),
}
# Snakemake itself must judge these: what they are about is its view of the files, or the tables.
OF_SNAKEMAKE = (
    "comments, docstrings and times",
    "plotting code",
    "the audit's version",
    "other hardware",
    "the stores deleted, and needed",
    "the stores deleted, and needed by one run and its reference",
    "a store damaged",
)


def clear_digests():
    for function in vars(identity).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture
def look_in_process(done, monkeypatch):
    """Returns a function that plans in this process, with the sources as they are in the test's copy of them."""
    read_bytes = Path.read_bytes

    def read_from_copy(path):
        return read_bytes(done.checkout / path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)

    def look():
        clear_digests()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "read_bytes", read_from_copy)
            for name, value in runpy.run_path(str(done.checkout / METHOD)).items():
                if name.isupper():
                    patch.setattr(method, name, value)
            return look_ahead(done.plan(), forced=set())

    yield look
    clear_digests()


@pytest.mark.parametrize("name", [name for name in CHANGES if name not in OF_SNAKEMAKE])
def test_exactly_these_jobs_are_out_of_date(done, look_in_process, name):
    change, expected, in_paths, said = CHANGES[name]
    change(done)
    outlook = look_in_process()
    assert Counter(job.rule for job in outlook.to_do) == expected - Counter(REPORTING)
    assert all(in_paths in job.output for job in outlook.to_do)
    assert said in outlook.text(with_reasons=True)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow if name in OF_SNAKEMAKE else pytest.mark.release) for name in CHANGES],
)
def test_exactly_these_jobs_run_again(done, name):
    change, expected, in_paths, said = CHANGES[name]
    done.plan()  # so that the folder has been seen as it was
    change(done)
    planned = done.planned()
    assert Counter(rule for rule, *_ in planned) == expected
    assert all(in_paths in outputs[0] for rule, outputs, _ in planned if rule not in REPORTING)
    assert said in done.said


@pytest.mark.parametrize("name", ["page.html.j2", "page.css", "page.js"])
def test_the_page_follows_each_file_that_it_is_made_from(done, look_in_process, name):
    before = look_in_process().plan.reports
    (done.checkout / "scripts/loaderbench/report" / name).write_text("changed")
    after = look_in_process().plan.reports
    assert [stage for stage in before if before[stage] != after[stage]] == ["page"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--forcerun", "audit_cell"], jobs(audits=7, runs=14)),
        (["--forcerun", RUN], jobs(runs=1)),
        (["--forcerun", STORE.removesuffix("/data")], jobs(stores=1, audits=1, runs=2)),
        (["--forceall", "--until", "convert_dataset"], jobs(downloads=1, datasets=3, stores=6, tables=False)),
    ],
)
def test_forcing_reruns_what_follows_too(done, arguments, expected):
    found = [min(done.folder.glob(word)) if "*" in word else word for word in arguments]
    typed = [str(word).replace(f"{done.folder}/results/", "results/") for word in found]  # as --summary spells them
    assert Counter(rule for rule, *_ in done.planned(*typed)) == expected


@pytest.mark.slow
def test_a_part_asked_for_again_is_left_alone_until_it_runs(done):
    min(done.folder.glob(f"{STORE}/shard")).write_bytes(b"SAMPLES")
    before = {path: path.read_bytes() for path in done.folder.glob("results/records/**/*.json")}
    planned = done.planned(config=["rerun=loader=webdataset"])
    assert Counter(rule for rule, *_ in planned) == jobs(stores=1, audits=1, runs=6)
    assert "6 run(s) of webdataset on cifar, noise, photos will be measured, as they were asked for again." in done.said
    assert "No rule to produce audts" in done.run("audts", config=["rerun=loader=webdataset"], succeeds=False)
    assert before == {path: path.read_bytes() for path in done.folder.glob("results/records/**/*.json")}


@pytest.mark.slow
def test_a_run_follows_the_audit_that_it_had_to_do_without(done):
    """One run only says that its audit had failed, and one was timed alone. Both audits have since been passed."""
    plan = done.plan()
    failed, alone, untouched = (plan.jobs[row.runs[0]] for row in plan.rows if row.cell.loader == "webdataset")
    changes = {
        failed.output: {"result": {"status": "invalid"}},
        alone.output: {"why_alone": {"code": "no_reference", "message": ""}},
    }
    for path, changed in changes.items():
        write_record(Path(path), json.loads(Path(path).read_text()) | changed)
    for audit in (failed.audit, plan.jobs[alone.beside].audit, untouched.audit):
        os.utime(audit, (time.time() + 1, time.time() + 1))
    again = {str(done.folder / outputs[0]) for rule, outputs, _ in done.planned() if rule not in REPORTING}
    assert again == changes.keys()


@pytest.mark.slow
def test_a_table_asked_for_by_name_follows_the_study(done):
    write(done, repeats=3)
    planned = done.planned("results/mine/summary.csv")
    assert Counter(rule for rule, *_ in planned) == {"measure_run": 7, "aggregate_records": 1}


@pytest.mark.slow
def test_summary_rulegraph_and_deleting_all_output(done):
    listed = {line.split("\t")[0]: line for line in done.run("--summary").splitlines()}
    for name in ("results/mine/summary.csv", os.path.relpath(min(done.folder.glob(RUN)), done.folder)):
        assert listed[name].endswith("no update")
    assert str(min(done.folder.glob(STORE)).parent) in listed
    graph = done.run("--rulegraph")
    assert all(f'"{rule}"' in graph for rule in ("convert_dataset", "audit_cell", "measure_run", *REPORTING))

    standins.write_files(done.folder, {"results/mine/notes.txt": b"mine", "resources/archives/own.tar": b"mine"})
    own = {path: path.read_bytes() for path in done.folder.glob("photos/*/*")}
    with chdir(done.folder), lock_folder():
        assert "another study is running" in done.run("--delete-all-output", succeeds=False)
    done.run("--delete-all-output")
    left = [path for name in ("results", "resources") for path in (done.folder / name).rglob("*") if path.is_file()]
    assert {path.name for path in left if path.suffix != ".log"} == {"notes.txt", "own.tar"}
    assert own == {path: path.read_bytes() for path in done.folder.glob("photos/*/*")}
