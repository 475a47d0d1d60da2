"""The advice's estimate of what would keep the accelerator busy, and the study that would confirm it."""

import re
import shlex
import wave
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchvision import transforms

import standins
from advised import advice_on, shrunk, starved
from loaderbench.advise import nodes_study
from loaderbench.advise.race_types import Ending
from loaderbench.advise.shortfall import round_cores, round_up
from loaderbench.advise.terminal import advice_text
from loaderbench.inspect.survey import survey
from loaderbench.study.plan import make_plan
from loaderbench.study.yaml_files import read_yaml
from loaderkit.media.image.presets import imagenet, jitter, paper, randaugment
from loaderkit.media.image.transform import prepare
from racing import planner_of
from scanning import scan
from workspace import SETTINGS

ON_A_GPU = {"real_model": True, "device": "cuda", "step_ms": float("nan"), "cached_samples_per_s": 3200}
BUSY_MACHINE = {"codes": "busy_machine", "other_cores_busy": 2}
FROM_S3 = {"storage": "lan", "page_cache": "", "bottleneck": "storage"}


def test_the_estimate_is_the_steps_rate_times_a_samples_cost():
    shortfall = advice_on([starved()]).shortfall
    assert (shortfall.limit, shortfall.step_samples_per_s) == ("cores", 3200)
    # 3,200 images at 3.8 ms take 12.2 cores, and the training process takes one.
    assert (shortfall.estimate.cores, shortfall.estimate.more_cores) == (14, 10)
    assert shortfall.read_mb_s == 160  # of 50 kB each
    nodes = shortfall.loading_nodes
    assert (nodes.cores, nodes.nodes, nodes.workers, nodes.cores_per_node) == (14, 1, 14, 15)
    assert nodes.network_mb_s == 490  # 3,200 × 3 × 224 × 224 bytes are 482 MB


@given(st.floats(0.001, 1e7))
def test_rounding_goes_up_and_not_far(amount):
    assert amount <= round_cores(amount) < 1.25 * amount + 1
    assert amount <= round_up(amount) < 1.1 * amount + 1
    assert len(str(round_up(amount)).rstrip("0")) <= 2


@given(
    cores=st.integers(1, 128),
    ranks=st.integers(1, 8),
    node_cores=st.integers(9, 128),
    rate=st.floats(10, 1e5),
    busy=st.floats(0.05, 0.7),
    used_share=st.floats(0.71, 1),
)
def test_the_estimated_cores_have_the_cpu_time_that_the_step_needs(cores, ranks, node_cores, rate, busy, used_share):
    step_ms = 1000 * ranks * 64 * busy / rate
    row = starved(rate=rate, cores_used=used_share * cores, workers=cores, usable_cores=cores, ranks=ranks)
    row = replace(row, step_ms=step_ms, stall_fraction=1 - busy)
    shortfall = advice_on([row], cores=cores, loading_node_cores=node_cores).shortfall
    needed = used_share * cores / busy
    assert needed + ranks <= shortfall.estimate.cores + 1e-6 < 1.25 * (needed + ranks) + 1
    assert shortfall.estimate.more_cores == shortfall.estimate.cores - cores > 0

    nodes = shortfall.loading_nodes
    assert nodes.nodes * nodes.workers * ranks >= nodes.cores >= needed - 1e-6
    assert nodes.cores_per_node <= node_cores
    assert (nodes.nodes - 1) * nodes.workers * ranks < nodes.cores
    assert nodes.network_mb_s * 1e6 >= rate / busy * 3 * 224 * 224 - 1


@pytest.mark.parametrize(
    ("columns", "step_rate"),
    [
        ({"ranks": 2, "batch_size": 32}, 3200),
        (ON_A_GPU | {"cached_samples_per_s": 5000}, 5000),
        # Neither the step's time nor a cached batch tells the rate, so the runs' waiting does.
        ({"medium": "text", "rates": [100, 120], "stalls": [0.75, 0.7]}, 400),
        (ON_A_GPU | {"cached_samples_per_s": float("nan"), "rates": [1000], "stalls": [0.5]}, 2000),
    ],
)
def test_the_rate_that_the_step_needs(columns, step_rate):
    assert advice_on([starved(**columns)]).shortfall.step_samples_per_s == pytest.approx(step_rate)


@pytest.mark.parametrize(
    ("row", "limit", "said"),
    [
        (starved(consumer="none"), "no step", "give --model or --step-ms"),
        (starved(real_model=True), "model on the CPU", "give --step-ms"),
        (starved(cores_used=1.5), "not known", "can't tell what they waited for"),
        (starved(rate=2800, cores_used=3), "not known", "more cores are unlikely to help"),
        (starved(cores_used=1, workers=0), "training process", "the training process itself"),
        (starved(cores_used=2, gpu_waiting_fraction=0.02, **ON_A_GPU), "training process", "the training process"),
        (
            starved(cores_used=1, **FROM_S3, bandwidth_mb_s=50),
            "storage",
            "160 MB/s; a probe of the link gave 50",
        ),
        (starved(cores_used=1, **FROM_S3, bandwidth_mb_s=900), "storage", "the wait for each request"),
        (starved(ceiling_stage="read cold", share_of_ceiling=0.97), "storage", "an estimated 160 MB/s"),
        (starved(cores_used=1, **BUSY_MACHINE), "other programs", "on a quiet machine"),
        (starved(cores_used=2, **BUSY_MACHINE, threads=True), "other programs", "and other programs 2.0"),
        (starved(cores_used=2, **BUSY_MACHINE, **FROM_S3), "other programs", "on a quiet machine"),
    ],
)
def test_no_cores_are_estimated_unless_they_are_the_limit(row, limit, said):
    advice = advice_on([row])
    shortfall = advice.shortfall
    assert (shortfall.limit, shortfall.estimate, shortfall.loading_nodes) == (limit, None, None)
    assert said in advice_text(advice)


def test_the_cpu_is_not_called_the_bottleneck_beside_idle_cores():
    assert "Bottleneck   the CPU" in advice_text(advice_on([starved()]))
    assert "Bottleneck" not in advice_text(advice_on([starved(cores_used=1.5)]))


def test_there_is_no_shortfall_if_the_pick_keeps_up_or_the_race_goes_on():
    assert advice_on([starved(rate=3000)]).shortfall is None
    assert advice_on([starved()], Ending(not_raced=["ffcv"], pausing=True)).shortfall is None


def test_a_machine_with_cores_to_spare_needs_only_more_workers():
    advice = advice_on([starved(usable_cores=64)], cores=64)
    assert (advice.shortfall.limit, advice.shortfall.workers, advice.shortfall.estimate) == ("workers", 13, None)
    assert "has enough cores: an estimated 13 workers per rank" in advice_text(advice)


def test_more_workers_that_stayed_idle_show_that_cores_are_not_the_limit():
    advice = advice_on([starved(usable_cores=8), starved(usable_cores=8, workers=8)], cores=8)
    assert (advice.pick.workers, advice.shortfall.basis.workers, advice.shortfall.limit) == (4, 8, "not known")


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (starved(cores_used=2, **BUSY_MACHINE), "it used 2.0 of 4 cores, and other programs 2.0"),
        (starved(threads=True), "are threads"),
        (starved(rate=100), "32 times the cores that were measured"),
        (starved(step_ms=2), "An epoch would take only 3.1 s"),
        (starved(bandwidth_mb_s=100), "That needs a faster link to storage too."),
    ],
)
def test_an_estimate_says_what_may_undo_it(row, said):
    advice = advice_on([row])
    assert advice.shortfall.estimate
    assert said in advice_text(advice)


def test_loading_nodes_are_estimated_from_rays_own_cost_if_it_was_timed():
    rows = [starved("ffcv", rate=2000), starved("pytorch", rate=1000)]
    without_ray = advice_on(rows)
    assert (without_ray.shortfall.estimate.cores, without_ray.shortfall.loading_nodes.cores) == (8, 14)
    assert "3.8 ms of CPU per image that pytorch (tuned) took here; ray was not timed" in advice_text(without_ray)

    with_ray = advice_on([*rows, starved("ray", rate=500)])
    nodes = with_ray.shortfall.loading_nodes
    assert (with_ray.shortfall.estimate.cores, nodes.cores, nodes.nodes, nodes.workers) == (8, 28, 2, 14)
    assert "7.6 ms of CPU per image that ray took here" in advice_text(with_ray)


@pytest.mark.parametrize(
    ("rows", "refusal", "said"),
    [
        ([starved()], "it has its reasons", "no estimate: only ray can use them, and it has its reasons"),
        ([starved(), starved("ray", status="failed", reason="can't be pickled")], None, "it was ruled out"),
        ([starved(), starved("ray", workers=8), starved("ray", status="invalid")], None, "it was ruled out"),
        ([starved(step_ms=0.001)], None, "would take over 1,024"),
    ],
)
def test_it_says_why_loading_nodes_get_no_estimate(rows, refusal, said):
    advice = advice_on(rows, nodes_refusal=refusal)
    assert advice.shortfall.estimate
    assert advice.shortfall.loading_nodes is None
    assert said in advice_text(advice)


def test_ray_may_fail_with_more_workers_than_this_machine_can_hold():
    rows = [starved(), starved("ray"), starved("ray", workers=8, status="failed", reason="no memory")]
    assert advice_on(rows).shortfall.loading_nodes.basis.loader == "ray"


@pytest.mark.parametrize("options", [{}, {"cache": "cold"}, {"storage": "wan"}, {"ranks": 8, "resumable": True}])
def test_the_planner_lets_images_onto_loading_nodes(space, options):
    config = {"stage_dir": "/scratch"}
    assert nodes_study.refusal(planner_of(space, config=config, step_ms=20, **options)) is None


def test_the_planner_keeps_audio_off_loading_nodes(space):
    for name in ("yes", "no"):
        (space.folder / "sounds" / name).mkdir(parents=True)
        with wave.open(str(space.folder / "sounds" / name / "0.wav"), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(range(200)) * 80)
    planner = replace(planner_of(space, step_ms=20), whole=survey(str(space.folder / "sounds")))
    assert nodes_study.refusal(planner) == "its adapter doesn't read audio"


def assert_the_network_carries(given, dataset, **columns):
    tuned = prepare(given, dataset, tuned=True).seeded_by(int)
    entry, encoded = next(dataset.samples())
    image_bytes = tuned(entry.id, encoded, entry.target)["image"].nbytes
    if columns:  # a user's transform, whose steps an audit has recorded
        columns["transform_steps"] = tuned.where
    nodes = advice_on([starved(**columns)], image_shape=tuned.shape).shortfall.loading_nodes
    assert nodes.network_mb_s == round_up(3200 * image_bytes / 1e6)


@pytest.mark.parametrize("preset", [imagenet, jitter, paper, randaugment])
def test_the_network_carries_what_a_preset_gives_in_the_tuned_recipe(tmp_path, preset):
    dataset, _ = scan(standins.photo_folder(tmp_path / "photos", count=6), kind="folder")
    assert_the_network_carries(preset.build(dataset), dataset)


def test_the_network_carries_what_the_preset_for_boxes_gives(tmp_path):
    dataset, _ = scan(standins.coco_folder(tmp_path / "coco"), kind="coco", split="val2017")
    assert_the_network_carries(paper.build(dataset), dataset)


@pytest.mark.parametrize("last_steps", [[], [transforms.Normalize(0.5, 0.5)], [transforms.Normalize(0.5, 0.5), abs]])
def test_the_network_carries_what_the_users_transform_gives_in_the_tuned_recipe(tmp_path, last_steps):
    dataset, _ = scan(standins.photo_folder(tmp_path / "photos", count=6), kind="folder")
    users_transform = transforms.Compose([transforms.Resize((100, 200)), transforms.ToTensor(), *last_steps])
    assert_the_network_carries(users_transform, dataset, transform="augment.py:train")


def test_it_says_if_a_shrunk_copy_would_do_without_more_cores():
    def text_with_copy(stall):
        return advice_text(advice_on([starved(), shrunk("pytorch", "raw:256", 3100, stall=stall)], shrinks=["raw:256"]))

    assert "The copy shrunk to raw:256 keeps it 97% busy on this machine" in text_with_copy(stall=0.03)
    assert "on this machine as it is" not in text_with_copy(stall=0.3)


def written_study(space, rows, path=None, **options):
    """Writes the study for these rows, as `advise` does with these options. Returns its path and the estimate."""
    planner = planner_of(space, **options)
    if path:
        planner.whole = survey(str(path))
    advice = advice_on(rows)
    shortfall = advice.shortfall
    study = nodes_study.nodes_study(advice.pick, shortfall.loading_nodes, shortfall.step_samples_per_s, planner)
    folder = Path("results/my advice")
    folder.mkdir(parents=True)
    return nodes_study.write(study, folder), shortfall.loading_nodes


def cells_on_a_cluster(study, folder):
    plan = make_plan(SETTINGS | {"study": str(study), "cluster": {"gpus_per_node": 2}}, True, folder)
    assert [row.unsupported for row in plan.rows if row.unsupported] == []
    return {(row.cell.loader, row.cell.loading_nodes): row for row in plan.rows}


@pytest.mark.parametrize("name", ["1e3", "no", "a: b #c 'd' \"$HOME\" *é", "two\nlines\x1b"])
def test_the_study_has_the_users_work_whatever_it_is_called(space, monkeypatch, name):
    monkeypatch.chdir(space.folder)
    photos = standins.photo_folder(space.folder / "data" / name, count=6)
    standins.write_files(space.folder / "my code", {"own.py": b"train = build = None\n"})
    options = {"transform": "my code/own.py:train", "model": "my code/own.py:build", "batch_size": 48, "ranks": 2}
    study, nodes = written_study(space, [starved("ffcv", ranks=2)], photos, packages=["timm>=1"], **options)

    elsewhere = space.folder / "elsewhere"
    elsewhere.mkdir()
    study = study.absolute()
    monkeypatch.chdir(elsewhere)
    rows = cells_on_a_cluster(study, elsewhere)
    assert rows["ffcv", 0].cell.workers == 4
    assert rows["ffcv", 0].options["own_batches"]  # as in its export
    assert rows["ray", nodes.nodes].cell.workers == nodes.workers
    for row in rows.values():
        cell = row.cell
        assert (cell.dataset, cell.recipe, cell.batch_size, cell.ranks) == (name, "tuned", 48, 2)
        assert (cell.transform, row.consumer.file) == ("own.py:train", str(space.folder / "my code/own.py"))
    assert nodes_study.remove_earlier(study.parent) == []
    assert not study.exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cache": "cold"}, "reads from memory"),
        ({"storage": "wan"}, "reads from the shared disk"),
        ({"config": {"stage_dir": "/scratch"}}, "Take `stage_dir` out"),
    ],
)
def test_the_study_leaves_out_what_loading_nodes_refuse_and_says_so(space, monkeypatch, options, said):
    monkeypatch.chdir(space.folder)
    study, nodes = written_study(space, [starved()], step_ms=20, **options)
    assert cells_on_a_cluster(study, space.folder)["ray", nodes.nodes].cell.consumer == "step:20ms"
    assert said in study.read_text()


def test_the_study_reads_the_users_bucket_and_holds_no_credentials(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "my-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "my-secret")
    study, nodes = written_study(space, [starved()], step_ms=20, storage="s3://photos/1e3")
    assert read_yaml(study)["storages"] == {"bucket": {"bucket": "photos", "prefix": "1e3"}}
    assert not re.search("my-key|my-secret", study.read_text())
    assert cells_on_a_cluster(study, space.folder)["ray", nodes.nodes].cell.storage == "bucket"


def test_the_study_has_the_users_own_loader_if_that_is_the_pick(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    standins.write_files(space.folder, {"mine.py": b"ABOUT = {'format': 'files'}\ndef read(request): ...\n"})
    study, _ = written_study(space, [starved("mine", "default", own=True)], step_ms=20, loaders=["mine.py"])
    assert cells_on_a_cluster(study, space.folder)["mine", 0].own


@pytest.mark.slow
def test_the_printed_commands_plan_the_study(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    Path("study.yaml").touch()
    study, _ = written_study(space, [starved()], step_ms=20)
    init, run = (shlex.split(line, comments=True)[1:] for line in nodes_study.commands(study))
    space.command(*init)
    cells, runs = re.search(r"(\d+) cells, (\d+) timed runs on cuda", space.command(*run, "--dry-run")).groups()
    assert int(runs) == 3 * int(cells) >= 6  # so every cell can run
    assert len(nodes_study.commands(study)) == 1
