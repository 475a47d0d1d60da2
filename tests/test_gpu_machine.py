"""Which GPUs count, what `doctor` says of them, and what the `gpu` study reaches."""

import ctypes
import sysconfig

import psutil
import pytest

from loaderbench.cli import doctor, listing
from loaderbench.host import hardware
from loaderbench.study import plan as planning
from loaderbench.study.entries import shipped_loaders
from loaderkit.media.traits import TRAITS

NVIDIA_SMI = """#!/bin/sh
case "$1" in
  "") echo "CUDA Version: 12.8" ;;
  -L) echo "GPU 0: A (UUID: GPU-aa11)"
      echo "GPU 1: B (UUID: GPU-ab22)"
      echo "GPU 2: C (UUID: GPU-cc33)"
      echo "  MIG 1g.10gb     Device  0: (UUID: MIG-dd44)"
      echo "  MIG 1g.10gb     Device  1: (UUID: MIG-ee55)" ;;
  --query-gpu=name) printf 'A\\nB\\nC\\n' ;;
  --query-gpu=uuid) printf 'GPU-aa11\\nGPU-ab22\\nGPU-cc33\\n' ;;
esac
"""
MASKS = {
    "": "",
    "none": "",
    "NoDevFiles": "",
    "-1": "",
    "3": "",
    "-1,0": "",
    "2, 0": "CA",
    "0,2,-1,1": "AC",
    "0,7,1": "A",
    "0,,1": "A",
    "1gpu,0": "BA",
    "0,1,0": "",
    "0,GPU-ab": "A",
    "GPU-ab,GPU-aa11": "BA",
    "GPU-a": "",
    "GPU-ff": "",
    "GPU-c,GPU-ff,GPU-aa": "C",
    "GPU-cc,GPU-cc33": "",
    "MIG-ee55": "C",
    "MIG-dd44,MIG-ee55": "C",
    "MIG-ff": "",
}


@pytest.fixture
def three_gpus(tmp_path, monkeypatch):
    """And no other program."""
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "CC", "CXX"):
        monkeypatch.delenv(name, raising=False)


def test_gpus_are_counted_by_cudas_rules(three_gpus, monkeypatch):
    assert hardware.visible_gpus() == ["A", "B", "C"]
    found = {}
    for mask in MASKS:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
        found[mask] = "".join(hardware.visible_gpus())
    assert found == MASKS


def test_doctor_names_a_missing_video_decoder_and_compiler(three_gpus, tmp_path, monkeypatch, capsys):
    def verdicts():
        doctor.main(None)
        lines = capsys.readouterr().out.splitlines()
        return [line.split()[0] for line in lines if "libnvcuvid.so" in line or "`compile" in line]

    def fail_to_load(name):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", fail_to_load)
    assert verdicts() == ["warning", "warning"]
    monkeypatch.setattr(ctypes, "CDLL", lambda name: name.endswith(".so.1") or fail_to_load(name))
    (tmp_path / "clang").symlink_to("/bin/true")
    monkeypatch.setattr(sysconfig, "get_path", lambda *names: str(tmp_path))
    assert verdicts() == ["ok", "warning"]
    (tmp_path / "Python.h").touch()
    assert verdicts() == ["ok", "ok"]
    monkeypatch.setenv("CC", "no-such-compiler")
    assert verdicts() == ["ok", "warning"]


def test_doctor_knows_no_load_where_no_cpu_time_is_counted(three_gpus, monkeypatch, capsys):
    nothing = psutil.cpu_times()._make([0] * len(psutil.cpu_times()))  # as under gVisor
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu=False: [nothing] if percpu else nothing)
    doctor.main(None)
    assert capsys.readouterr().out.splitlines()[-1].split()[:3] == ["warning", "load", "unknown,"]


def test_the_gpu_study_reaches_all_that_advise_races(space, monkeypatch):
    monkeypatch.setattr(planning, "visible_gpus", lambda: ["a pretended GPU"] * 2)
    rows = space.plan(study="gpu").rows
    assert [(row.cell, row.unsupported) for row in rows if row.unsupported] == []
    recipes = ("default", "tuned")
    reached = {(row.medium, row.cell.loader, row.cell.recipe) for row in rows}
    raced = {(medium, loader, recipe) for medium in TRAITS for loader in shipped_loaders(medium) for recipe in recipes}
    assert raced - reached == set()

    reached = {(row.cell.loader, row.cell.recipe, row.cell.transform) for row in rows}
    presets = ("imagenet", "jitter", "paper", "randaugment")
    with_operators = {
        (loader, recipe, preset) for loader in ("dali", "ffcv", "tfdata") for recipe in recipes for preset in presets
    }
    assert with_operators - reached == set()
    assert {row.cell.shrink.partition(":")[0] for row in rows} == {"none", "jpeg", "raw", "h264", "tokens"}


def test_dali_refuses_raw_video_and_mjpeg_before_anything_runs(space, monkeypatch, capsys):
    monkeypatch.setattr(planning, "visible_gpus", lambda: ["a pretended GPU"])
    video = {"pans": {"kind": "random", "medium": "video"}}
    grid = {"dataset": "pans", "loader": "dali", "shrink": ["raw:64", "jpeg:64", "h264:64"]}
    space.write({"e": grid}, datasets=video, device="cuda")
    refusals = {row.cell.shrink: row.unsupported for row in space.plan().rows}
    assert "raw video" in refusals["raw:64"].message
    assert "MJPEG" in refusals["jpeg:64"].message
    assert refusals["h264:64"] is None
    listing.main(None)
    assert f"dali, for video: {refusals['jpeg:64'].message}" in capsys.readouterr().out
