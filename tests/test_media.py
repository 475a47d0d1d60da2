"""Text, audio and video through the real libraries, on files as people have them."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from exports import export, install_wheel, run_outside, settings_for
from loaderbench.advise import exporting
from loaderbench.results.records import read_record
from loaderbench.schema.jobs import DatasetJob
from loaderbench.schema.records import AuditResult, DatasetResult
from loaderbench.schema.resuming import ResumeResult
from loaderbench.schema.serial import to_json
from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderbench.study.transforms import resolve_transform
from network import Recorder
from workspace import PROBES, PYTHONPATH, ROOT, Workspace, for_release

pytestmark = pytest.mark.slow

ADAPTERS = ROOT / "tests" / "adapters"
DATASETS = {
    "text": {"kind": "random", "medium": "text", "samples": 96, "window": 512},
    "audio": {"kind": "audio", "path": "speech", "skip_unreadable": True},
    "video": {"kind": "video", "path": "videos", "skip_unreadable": True, "size": 48},
    "varied": {"kind": "random", "medium": "video", "varied": True, "samples": 4, "size": 48},
}
TUNED = {"recipe": "tuned"}
# Each library once or twice. Between them they have both recipes, ranks, S3 and every shrink.
RIGHT = {
    "text": [
        ("pytorch", {}),
        ("pytorch", TUNED),
        ("loaderkit", TUNED),
        ("datasets", TUNED | {"storage": "s3"}),
        ("litdata", TUNED | {"shrink": "tokens"}),
        ("mosaic", TUNED),
        ("grain", {}),
        ("grain", TUNED | {"resume": True, "ranks": 2}),
    ],
    "audio": [
        ("pytorch", {}),
        ("webdataset", TUNED | {"ranks": 2}),
        ("datasets", TUNED),
        ("spdl", TUNED | {"storage": "s3"}),
        ("torchdata", TUNED),
        ("loaderkit", TUNED),
        ("lhotse", {}),
        ("lhotse", TUNED | {"ranks": 2}),
    ],
    "video": [
        ("pytorch", {}),
        ("pytorch", TUNED | {"shrink": "h264:40"}),
        ("pyav", {"shrink": "raw:40"}),
        ("pyav", TUNED),
        ("loaderkit", TUNED),
        ("webdataset", TUNED | {"storage": "s3", "shrink": "jpeg:40"}),
        ("spdl", TUNED),
        ("torchdata", TUNED | {"ranks": 2}),
        ("dali on a CPU", {"shrink": "jpeg:40"}),
    ],
}
WRONG = {
    "no end token": ("text", "wrong_tokens"),
    "truncated": ("audio", "wrong_waveform"),
    "louder": ("audio", "wrong_waveform"),
    "late": ("audio", "wrong_waveform"),
    "backwards": ("video", "wrong_frames"),
    "approximate": ("varied", "wrong_frames"),
}
LOADERS = {name: {"adapter": str(ADAPTERS / "careless.py"), "options": {"fault": name}} for name in WRONG}
LOADERS["approximate"] = {"adapter": "pytorch", "options": {"seek_mode": "approximate"}}
LOADERS["dali on a CPU"] = {"adapter": str(ADAPTERS / "dali_anywhere.py"), "env": str(ROOT / "envs" / "dali.yaml")}
CELLS = {
    f"{medium}, {loader}, {settings}": (medium, loader, settings)
    for medium in RIGHT
    for loader, settings in RIGHT[medium]
}
MODELS = {"text": "tiny-gpt", "audio": "tiny-speech", "video": "tiny-video"}


def grid(medium, loader, settings=None):
    return {"dataset": medium, "loader": loader, "batch_size": 4} | (settings or {})


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("media é"))
    generated = {medium: {"kind": "random", "medium": medium} for medium in RIGHT}
    space.envs = space.write(
        {name: grid(*cell) for name, cell in CELLS.items()}, datasets=generated, loaders=LOADERS
    ).pythons()
    subprocess.run([space.envs["data-av"], PROBES / "odd_media.py"], cwd=space.folder, check=True)
    experiments = {name: grid(*cell) for name, cell in CELLS.items()}
    experiments |= {name: grid(medium, name) for name, (medium, _) in WRONG.items()}
    space.write(experiments, datasets=DATASETS, loaders=LOADERS, timeout_seconds=90)
    space.recorder = Recorder(space.folder)
    space.wrapper = space.recorder.wrapper
    space.output = space.audit("--set-threads", "audit_resuming=1", succeeds=None)
    space.made = space.plan()
    space.scans = {job.source.medium: job for job in space.made.jobs_of(DatasetJob) if not job.source.own.get("varied")}
    return space


def result_of(space, experiment, job="audit", kind=AuditResult):
    [row] = [row for row in space.made.rows if row.experiment == experiment]
    path = space.made.jobs[getattr(row, job)].output
    assert Path(path).exists(), space.output
    return read_record(path, kind).result


def test_every_loader_of_a_medium_is_tried():
    for medium, cells in RIGHT.items():
        assert {loader.split()[0] for loader, _ in cells} == set(shipped_loaders(medium))


@pytest.mark.parametrize("name", CELLS)
def test_it_passes_the_audit(audited, name):
    medium, loader, settings = CELLS[name]
    audit = result_of(audited, name)
    assert (audit.status, audit.reason, audit.expected) == ("ok", "", {"text": 96, "audio": 74, "video": 23}[medium])
    if medium == "text":
        assert 0 < audit.dropped_tokens <= 512 * settings.get("ranks", 1)
        assert audit.units + audit.dropped_tokens == audit.dataset.dataset.units
    elif medium == "audio":
        assert audit.waveform_error < 0.02
        assert (audit.padding_share < 0.15) == (loader != "pytorch")
    else:
        assert audit.worst_pixel_error < 8
        assert not any("frame" in each.message for each in audit.not_checked)
    if settings.get("resume"):
        assert result_of(audited, name, "resume", ResumeResult).verdict == "exact"


def test_no_job_reaches_for_an_outside_host(audited):
    assert audited.recorder.hosts() == set()


@pytest.mark.parametrize("name", WRONG)
def test_a_fault_is_caught(audited, name):
    audit = result_of(audited, name)
    assert (audit.status, audit.findings[0].code) == ("invalid", WRONG[name][1])


@pytest.mark.parametrize(
    ("medium", "broken"),
    [("audio", ["LJ-74.wav", "LJ-75.flac", "LJ-76.mp3", "LJ-77.ogg"]), ("video", ["cut.mkv", "cut.mp4"])],
)
def test_the_scan_names_what_is_broken(audited, medium, broken):
    job = audited.scans[medium]
    assert read_record(job.output, DatasetResult).result.unreadable == len(broken)
    assert all(f"{name} (" in Path(job.log).read_text() for name in broken)


def test_an_mp3_with_no_length_is_timed_as_it_is(audited):
    lines = (audited.scans["audio"].data / "manifest.jsonl").read_text().splitlines()
    [entry] = (entry for entry in map(json.loads, lines) if entry["target"].get("counted"))
    assert (entry["file"], entry["in_source"], entry["target"]["frames"]) == ("wavs/LJ-73.mp3", True, 36 * 1152)


def test_what_shrinking_loses_of_clips(audited, tmp_path):
    python = audited.envs["pytorch-av"]
    data = audited.scans["video"].reference
    asked = [json.dumps(data, default=to_json), "raw:4000", "jpeg:40", "h264:16"]
    process = run_outside(python, tmp_path, PROBES / "losing_clips.py", *asked, PYTHONPATH=PYTHONPATH)
    assert process.returncode == 0, process.stderr[-3000:]
    whole, small, tiny = json.loads(process.stdout)["losses"].values()
    assert whole["pixels_kept"] == 1 > small["pixels_kept"] > tiny["pixels_kept"]
    assert whole["enlarged_before"] == whole["enlarged"] < tiny["enlarged"] == 1
    assert (whole["psnr_db"] or 99) > small["psnr_db"] > tiny["psnr_db"] > tiny["worst_psnr_db"]
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_rates_are_in_the_mediums_unit_and_models_train(audited):
    space = audited.with_study("timed")
    experiments = {medium: grid(medium, "pytorch", {"consumer": MODELS[medium], "epochs": 2}) for medium in MODELS}
    space.write(experiments, datasets=DATASETS, ceilings=True)
    output = space.run()
    summary = space.table().set_index("dataset")
    runs = space.table("runs").set_index("dataset")
    assert dict(summary.unit) == {"text": "tokens", "audio": "audio seconds", "video": "clips"}
    assert all(
        f"{unit}/s" in output and f"{unit}/s" in (space.results / "report.html").read_text() for unit in summary.unit
    )
    assert summary.share_of_ceiling.between(0, 1).all()
    units = {
        medium: read_record(job.output, DatasetResult).result.dataset.units for medium, job in audited.scans.items()
    }
    in_an_epoch = {"text": (units["text"] - 1) // 512 * 512, "audio": units["audio"] / 16_000, "video": 23}
    for medium, expected in in_an_epoch.items():
        assert summary.units_per_s[medium] * runs.window_s[medium] == pytest.approx(expected, rel=1e-3)
    assert audited.recorder.hosts() == set()


@pytest.mark.parametrize(
    ("medium", "loader", "parts"),
    [("text", "grain", 2), for_release("audio", "torchdata", 3), ("audio", "lhotse", 3), ("video", "pyav", 2)],
)
def test_an_export_trains_resumes_and_validates(audited, tmp_path, medium, loader, parts):
    source = audited.scans[medium].source
    if medium == "text":
        generator = random.Random(0)
        words = ["ba", "kelo", "<|endoftext|>", "é\n"]
        rows = (json.dumps({"text": " ".join(generator.choices(words, k=number))}) for number in range(80))
        corpus = tmp_path / "corpus"
        corpus.mkdir()
        (corpus / "a.jsonl").write_text("\n".join(rows))
        settings = {"tokenizer": str(audited.scans[medium].data / "tokenizer.json"), "window": 64}
        source = replace(source, kind="text", path=str(corpus), own=settings, samples=None)
    library = resolve_loader(loader, {}).for_medium(medium)
    library = replace(library, options=library.options | {"pool": 4})
    transform = resolve_transform(source.traits.transform, source.task, medium)
    folder = tmp_path / "out"
    exporting.export(exporting.Export(source, library, "tuned", 2, 4, "cpu", transform, []), folder)
    install_wheel(folder)
    shutil.copy(PROBES / "media_export.py", folder)
    python = audited.envs[library.env.stem]
    process = run_outside(python, folder, "media_export.py")
    assert process.returncode == 0, process.stderr[-3000:]
    seen = json.loads(process.stdout.splitlines()[-1])
    assert (seen["len"], seen["differ"], seen["steady"], len(seen["parts"])) == (seen["steps"], True, True, parts)
    assert seen["resumed"] == ([] if loader == "pyav" else [True] * 3)
    judged = run_outside(python, folder, PROBES / "audit_export.py", "load_data", PYTHONPATH=PYTHONPATH)
    assert json.loads(judged.stdout) == {"findings": [], "delivered": seen["validation"][1]}, judged.stderr[-3000:]
    assert seen["validation"][0] == seen["validation"][1]
    if medium == "text":
        assert [(steps, warned) for _, steps, warned in seen["shares"]] == [(n, not n) for n, _, _ in seen["shares"]]
        assert [warned for _, _, warned in seen["shares"]] == [False, False, True, True]


def test_a_state_that_the_release_saved_over_copies_of_mp3s_goes_on(audited, tmp_path):
    released = ROOT / "tests/released/exported-mp3s"
    export(released / "clips", tmp_path, "torchdata", transform="waveform")
    code = f"""if True:
        import load_data, torch
        loader = load_data.make_loader(batch_size=2)
        loader.load_state_dict(torch.load({str(released / "state.pt")!r}, weights_only=False))
        print([batch.ids.tolist() for batch in loader.batches()])
    """
    process = run_outside(audited.envs["torchdata-av"], tmp_path, "-c", code)
    assert process.stdout.splitlines()[-1:] == [(released / "rest.json").read_text()], process.stderr[-3000:]


def test_a_state_that_the_release_saved_with_smaller_tasks_of_text_goes_on(audited, tmp_path):
    released = ROOT / "tests/released/exported-text"
    settings = settings_for(released / "corpus", "grain", transform="tokenise")
    own = settings.source.own | {"tokenizer": str(released / "tokenizer.json"), "window": 8}
    exporting.export(replace(settings, source=replace(settings.source, own=own)), tmp_path)
    install_wheel(tmp_path)
    code = f"""if True:
        import load_data, torch
        state = torch.load({str(released / "state.pt")!r}, weights_only=False)
        loader = load_data.make_loader(batch_size=2)
        len(loader)  # builds a feed with the recipe's own tasks
        loader.load_state_dict(state)
        batches = iter(loader)
        rest = [next(batches)[0].tolist() for _ in range(3)]
        again = load_data.make_loader(batch_size=2)
        again.load_state_dict(loader.state_dict())
        print(rest + [tokens.tolist() for tokens, _ in again])
    """
    process = run_outside(audited.envs["grain-text"], tmp_path, "-c", code)
    assert process.stdout.splitlines()[-1:] == [(released / "rest.json").read_text()], process.stderr[-3000:]
