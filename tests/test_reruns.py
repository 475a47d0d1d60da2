"""What a change reruns, by Snakemake's own dry run. Jobs count as done here once their outputs exist."""

import json
import os
import shutil
from collections import Counter

import pytest

import standins
from workspace import NOISE, REPORTING, Workspace, require

GRID = {"dataset": ["noise", "photos", "cifar"], "loader": ["pytorch", "webdataset"], "workers": [0]}


def write(space, experiments=None, **study):
    datasets = {
        "noise": NOISE,
        "photos": {"kind": "folder", "path": "photos"},
        "cifar": {"kind": "cifar10", "url": "http://127.0.0.1:9/never-fetched"},
    }
    other = {"dataset": "noise", "loader": "pytorch", "batch_size": 8}
    space.write(experiments or {"grid": GRID, "other": other}, **{"datasets": datasets, "repeats": 2} | study)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("reruns")).copy_checkout()
    standins.photo_folder(space.folder / "photos", count=6)
    write(space)
    jobs = space.planned()
    assert Counter(rule for rule, *_ in jobs)["measure_run"] == 14
    for _, outputs, _ in sorted(jobs, key=lambda job: [*REPORTING].index(job[0]) if job[0] in REPORTING else -1):
        for output in outputs:
            path = space.folder / output
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if path.name in ("figures", "traces") else path.touch()
    return space.folder


@pytest.fixture
def done(original, tmp_path):
    shutil.copytree(original, tmp_path / "copy")
    return Workspace(tmp_path / "copy", tmp_path / "copy" / "checkout")


def reruns(space, **options):
    """The jobs besides the tables and figures, which must be among them."""
    jobs = space.planned(**options)
    assert {rule for rule, *_ in jobs} >= REPORTING.keys()
    space.outputs = [outputs[0] for rule, outputs, _ in jobs if rule not in REPORTING]
    return Counter(rule for rule, *_ in jobs if rule not in REPORTING)


def edit(space, name):
    with (space.checkout / name).open("a") as file:
        file.write("# edited\n")


def test_nothing_a_touch_or_other_cores(done):
    assert done.planned() == []
    for path in (*done.checkout.rglob("*"), *(done.folder / "photos").rglob("*"), done.study):
        os.utime(path)
    assert done.planned(cores=1) == []


def test_a_value_added_to_a_grid(done):
    write(done, {"grid": GRID | {"workers": [0, 1]}})
    assert reruns(done) == {"audit_cell": 6, "measure_run": 12}
    assert all("-w1-" in output for output in done.outputs)


@pytest.mark.slow
def test_one_more_repeat(done):
    write(done, repeats=3)
    assert reruns(done) == {"measure_run": 7}
    assert all("-r3-" in output for output in done.outputs)


@pytest.mark.slow
def test_experiments_and_datasets_renamed_and_reordered(done):
    study = json.loads(done.study.read_text().replace('"noise"', '"static"'))
    study["experiments"] = {"b": study["experiments"]["other"], "a": study["experiments"]["grid"]}
    done.study.write_text(json.dumps(study))
    assert reruns(done) == {}


@pytest.mark.slow
def test_a_second_study_with_the_same_cells(done):
    done.study = done.study.rename(done.folder / "second.yaml")
    assert reruns(done) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scripts/loaderbench/loaders/webdataset.py", "envs/webdataset.yaml"])
def test_one_loaders_module_or_env(done, name):
    edit(done, name)
    assert reruns(done) == {"convert_dataset": 3, "audit_cell": 3, "measure_run": 6}
    assert all("/webdataset-" in output for output in done.outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["measuring/window.py", "measuring/timing.py", "measuring/supervisor.py"])
def test_the_timing_code(done, name):
    edit(done, f"scripts/loaderbench/{name}")
    assert reruns(done) == {"measure_run": 14}


@pytest.mark.slow
def test_plotting_code(done):
    edit(done, "scripts/loaderbench/report/figures/canvas.py")
    assert [rule for rule, *_ in done.planned()] == ["plot_figures", "write_report"]


@pytest.mark.slow
@pytest.mark.parametrize("change", ["add", "change", "remove"])
def test_an_image_in_a_users_folder(done, change):
    image = done.folder / "photos" / "cats" / "000.jpg"
    done.plan()  # so that the folder has been seen as it was
    if change == "add":
        shutil.copy(image, image.with_name("new.jpg"))
    elif change == "change":  # with its size and time kept
        status = image.stat()
        image.write_bytes(image.read_bytes()[::-1])
        os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        image.unlink()
    assert reruns(done) == {"build_dataset": 1, "convert_dataset": 2, "audit_cell": 2, "measure_run": 4}


@pytest.mark.slow
def test_a_value_removed_from_a_grid(done):
    write(done, {"grid": GRID | {"loader": "pytorch"}})
    assert reruns(done) == {}


@pytest.mark.slow
def test_deleting_the_stores_loses_no_run(done):
    shutil.rmtree(done.folder / "resources")
    assert done.planned() == []
    write(done, repeats=3)
    assert reruns(done) == {"download_archive": 1, "build_dataset": 3, "convert_dataset": 6, "measure_run": 7}


@pytest.mark.slow
def test_other_hardware_measures_again(done):
    require(len(os.sched_getaffinity(0)) > 1, "two cores")
    done.wrapper = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    assert reruns(done) == {"audit_cell": 7, "measure_run": 14}
