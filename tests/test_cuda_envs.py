"""The CUDA envs' files and their script, and what `doctor` says of a driver. None of it needs a GPU or a network."""

import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from loaderbench.cli import doctor
from loaderbench.envs import install_wheels
from loaderbench.envs.cuda import SCRIPT_SUFFIX, CudaEnv, for_cuda, shared_torch
from loaderbench.envs.cuda_builds import BUILDS, FALLBACK, NEWEST, choose_build
from loaderbench.envs.environments import (
    conda_environment,
    pins,
    standalone_text,
    with_cuda_build,
    with_medium,
    with_version,
)
from loaderbench.envs.sizes import left_to_make
from loaderbench.locations import ENVS
from loaderbench.schema.parts import Cluster
from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderbench.study.yaml_files import read_yaml

PYTORCH = ENVS / "pytorch.yaml"
WEBDATASET = ENVS / "webdataset.yaml"
DALI = ENVS / "dali.yaml"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(doctor, "CACHE", tmp_path / "cache" / "loaderbench")
    with_medium.cache_clear()  # it remembers files in the cache
    yield
    with_medium.cache_clear()


def on_gpu(file, build, packages=()):
    return conda_environment(with_cuda_build(file, build), "cuda", packages)


def last_line(env):
    return env.file.with_suffix(SCRIPT_SUFFIX).read_text().splitlines()[-1]


@pytest.mark.parametrize("name", shipped_loaders())
@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.torch)
def test_a_cuda_env_has_all_of_the_cpus_but_condas_torch(name, build):
    file = resolve_loader(name, {}).env
    assert conda_environment(with_cuda_build(file, None), "cpu").file == file
    *conda, pip = read_yaml(file)["dependencies"]
    env = on_gpu(file, build)
    assert read_yaml(env.file)["dependencies"] == [package for package in conda if "torch" not in package]
    assert last_line(env).endswith(f", {pip['pip']})".replace(FALLBACK.dali, build.dali))
    assert shared_torch(env.file) == build.requirement
    assert f"'torchvision=={build.torchvision}.*'" in last_line(env)


def test_what_is_tied_to_torch_or_to_cuda_follows_the_build():
    video = with_medium(DALI, "video")
    newest = on_gpu(video, NEWEST, ["kornia==0.8.1"])
    fallback = on_gpu(video, FALLBACK, ["kornia==0.8.1"])
    assert all(pin in last_line(newest) for pin in ("nvidia-dali-cuda130==2.4.0", "torchcodec==1.0.0"))
    assert all(pin in last_line(fallback) for pin in ("nvidia-dali-cuda120==2.4.0", "torchcodec==0.10.0"))
    assert set(re.findall(r"'torch==([\d.]+\d)", last_line(newest))) == {"2.16.0"}  # also where it is held for kornia
    assert newest.digest != fallback.digest
    assert pins(with_cuda_build(video, NEWEST))["torch"] == "2.16.0"  # which an export's requirements read


def test_another_version_of_a_library_gets_the_same_torch_as_its_rivals():
    older = on_gpu(with_version(DALI, ["nvidia-dali-cuda120|nvidia-dali-cuda130"], "1.50.0"), NEWEST)
    assert shared_torch(older.file) == NEWEST.requirement
    assert "nvidia-dali-cuda120==1.50.0" in last_line(older)


@pytest.mark.parametrize(("version", "torchcodec"), [("2.10.0", "0.10.0"), ("2.13.0", "0.13.0")])
def test_a_torch_that_the_user_chose_stays_and_gets_a_torchcodec_that_fits(tmp_path, version, torchcodec):
    users_file = tmp_path / "mine.yaml"
    users_file.write_text(PYTORCH.read_text().replace(pins(PYTORCH)["torch"], version))
    for file in (users_file, with_version(PYTORCH, ["torch"], version)):
        audio = with_medium(file, "audio")
        assert pins(audio)["torchcodec"] == torchcodec
        for build in BUILDS:
            assert with_cuda_build(audio, build) == audio
            assert shared_torch(on_gpu(file, build).file) == f"torch=={version}.*"


@pytest.mark.parametrize(
    "torch", ["conda-forge::pytorch=2.10.0=cpu*", "pytorch-gpu=2.10", "pytorch 2.10.*", "{pip: [torch==2.10.0]}"]
)
def test_torch_2_10_gets_its_own_torchcodec_however_its_pin_is_written(tmp_path, torch):
    users_file = tmp_path / "mine.yaml"
    users_file.write_text(f"dependencies: [python=3.11, {torch}]")
    assert pins(with_medium(users_file, "video"))["torchcodec"] == "0.10.0"


def test_tfdata_takes_tensorflow_by_either_of_its_names(tmp_path):
    users_file = tmp_path / "mine.yaml"
    users_file.write_text((ENVS / "tfdata.yaml").read_text().replace("tensorflow-cpu", "tensorflow"))
    older = with_version(users_file, resolve_loader("tfdata", {}).about.packages, "2.21.0")
    assert pins(older)["tensorflow"] == "2.21.0"


def test_an_env_with_transformers_keeps_the_tokenizers_that_it_brings(tmp_path):
    users_file = tmp_path / "mine.yaml"
    users_file.write_text("dependencies: [python=3.11, {pip: [transformers==4.57.1]}]")
    assert "tokenizers" not in pins(with_medium(users_file, "text"))
    assert "tokenizers" in pins(with_medium(PYTORCH, "text"))


@pytest.mark.parametrize(
    ("settings", "build"),
    [
        ({}, FALLBACK),
        ({"cuda_version": "13.0"}, NEWEST),
        ({"cuda_version": 13, "gpu_type": "a100"}, NEWEST),
        ({"cuda_version": 13.0, "gpu_type": "V100-32GB"}, FALLBACK),
        ({"cuda_version": 13.0, "constraint": "volta"}, FALLBACK),
        ({"cuda_version": "newest"}, FALLBACK),
    ],
)
def test_a_cluster_gets_the_build_that_its_settings_allow(settings, build):
    assert choose_build("cuda", Cluster(**settings)) == build
    assert choose_build("cpu", Cluster(**settings)) is None


def test_versions_and_packages_reach_the_script_and_the_digest():
    plain = conda_environment(WEBDATASET, "cuda")
    more = conda_environment(WEBDATASET, "cuda", ["kornia==0.8.1"])
    older = conda_environment(with_version(WEBDATASET, ["webdataset"], "0.2.111"), "cuda")
    torch = conda_environment(with_version(PYTORCH, ["torch"], "2.9.1"), "cuda")
    assert all(pin in last_line(more) for pin in ("kornia==0.8.1", "numpy==2.4.6.*", "webdataset==1.0.2"))
    assert "webdataset==0.2.111" in last_line(older)
    assert last_line(torch).startswith("install(['torch==2.9.1.*', 'torchvision', 'nvidia-ml-py")
    envs = [plain, more, older, torch, conda_environment(WEBDATASET, "cpu")]
    assert len({env.digest for env in envs}) == len({env.file for env in envs}) == len(envs)
    assert more.own_digest == plain.digest


def test_a_change_to_the_script_makes_another_env_but_reruns_nothing(monkeypatch):
    before = conda_environment(PYTORCH, "cuda")
    script = CudaEnv.script
    monkeypatch.setattr(CudaEnv, "script", lambda env: f"{script(env)}# changed\n")
    after = conda_environment(PYTORCH, "cuda")
    assert (after.digest, last_line(after)) == (before.digest, "# changed")


@pytest.mark.parametrize(
    "text", ["dependencies: [pytorch=2.10.0=cuda*]", "dependencies: [pip, {pip: [torch]}]", "name: empty", "[]"]
)
def test_a_users_env_without_a_cpu_build_is_used_as_it_is(tmp_path, text):
    file = tmp_path / "mine.yaml"
    file.write_text(text)
    assert (conda_environment(file, "cuda").file, standalone_text(file, "cuda")) == (file, text)
    assert shared_torch(file) is None


def test_a_users_env_keeps_its_other_settings(tmp_path):
    file = tmp_path / "mine.yml"
    file.write_text("variables: {A: b}\ndependencies: ['conda-forge::pytorch=2.9=cpu*']")
    env = for_cuda(file)
    assert env.conda == {"variables": {"A": "b"}, "dependencies": ["pip"]}
    assert (env.shared[:-1], env.own) == (["torch==2.9.*"], [])


def test_the_standalone_file_needs_no_script():
    *conda, pip = YAML(typ="safe").load(standalone_text(WEBDATASET, "cuda", ["kornia==0.8.1"]))["dependencies"]
    assert "pip" in conda
    assert [package for package in conda if "torch" in package] == []
    assert {"torch==2.13.0.*", "torchvision==0.28.0.*", "webdataset==1.0.2", "kornia==0.8.1"} < set(pip["pip"])
    assert [pin for pin in pip["pip"] if "===" in pin] == []  # an index of PyTorch's may add +cu130 to the version
    assert standalone_text(WEBDATASET, "cpu") == WEBDATASET.read_text()


def test_the_shared_wheels_count_once_and_only_until_they_are_there(tmp_path):
    files = [on_gpu(file, FALLBACK).file for file in (PYTORCH, WEBDATASET, ENVS / "data.yaml")]
    newest_gb = f"{NEWEST.wheels_bytes / 1e9:.1f} GB is PyTorch for CUDA"
    assert newest_gb in left_to_make([on_gpu(PYTORCH, NEWEST).file], tmp_path)
    assert "3, about 4 min and 9.2 GB. Of that, 7.2 GB is PyTorch for CUDA" in left_to_make(files, tmp_path)
    assert left_to_make([PYTORCH], tmp_path) == "Left to make: 1, about 1 min and 0.8 GB."
    (tmp_path / install_wheels.CACHE).mkdir()
    install_wheels.mark(tmp_path, "torch==2.10.0.*").touch()
    assert left_to_make(files, tmp_path) == "Left to make: 3, about 3 min and 2.0 GB."


def test_uv_looks_where_pip_does(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = file:///general\ncert = /site.pem\nextra-index-url =\n  file:///a\n  file:///b\n"
        "trusted-host = overridden.invalid\n[install]\nindex-url = file:///mirror\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_TRUSTED_HOST", "mirror.invalid")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path} {tmp_path}/gone")
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    variables = install_wheels.uv_variables(install_wheels.pip_settings())
    assert variables.items() >= {
        ("UV_INDEX_URL", "file:///mirror"),
        ("UV_EXTRA_INDEX_URL", "file:///a file:///b"),
        ("UV_INSECURE_HOST", "mirror.invalid"),
        ("UV_FIND_LINKS", str(tmp_path)),
        ("SSL_CERT_FILE", "/site.pem"),
    }
    assert "UV_TORCH_BACKEND" not in variables


def test_the_script_refuses_to_mix_two_torches(tmp_path, monkeypatch):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta" / "pytorch-2.10.0-cpu_mkl_0.json").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(SystemExit, match="List that package under `pip:`"):
        install_wheels.install(["torch"], [])


@pytest.mark.parametrize(("version", "warned"), [("11.8", True), ("12.2", False)])
def test_a_clusters_old_driver_is_warned_of(space, version, warned):
    space.write({"e": {"dataset": "noise", "loader": "pytorch"}}, device="auto")
    said = space.run("--dry-run", config=[f"cluster={{cuda_version: {version}}}"])
    assert "on cuda" in said
    assert (f"`cuda_version` is {version}, but the envs are for CUDA 12.8" in said) == warned


def test_a_clusters_plan_has_the_torch_of_its_driver_and_keeps_the_results_apart(space):
    space.write({"e": {"dataset": "noise", "loader": "webdataset"}}, device="auto")
    runs = []
    for version, build in (("12.9", FALLBACK), ("13.0", NEWEST)):
        plan = space.plan(cluster={"cuda_version": version})
        assert {shared_torch(Path(job.env)) for job in plan.jobs.values()} == {build.requirement, None}
        runs += plan.rows[0].runs
    assert len(set(runs)) == len(runs)


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    """`doctor`'s status and lines, with a stand-in nvidia-smi. A card is a name and a compute capability."""

    def run(banner, *cards, free=100e9):
        listing = "".join(f"GPU {place}: {name} (UUID: GPU-{place}-abc)\n" for place, (name, _) in enumerate(cards))
        tool = tmp_path / "nvidia-smi"
        tool.write_text(
            f'#!/bin/sh\ncase "$1" in\n"") echo "| NVIDIA-SMI 1.2.3   Driver Version: 1.2.3   {banner}   |";;\n'
            f"-L) printf '{listing}';;\n"
            f"--query-gpu=name,compute_cap) printf '{''.join(', '.join(card) + chr(10) for card in cards)}';;\n"
            "*) exit 2;;\nesac\n"
        )
        tool.chmod(0o755)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
        status = doctor.main(None)
        return status, {
            line[9:23].strip(): (line[:8].strip(), line[24:]) for line in capsys.readouterr().out.splitlines()
        }

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(doctor, "_load", lambda: ("load", "ok", ""))
    return run


@pytest.mark.parametrize(
    ("banner", "verdict", "text"),
    [
        ("CUDA Version: 13.0", "ok", "supports CUDA 13.0, and runs the envs' CUDA 12.8"),
        ("CUDA Version: 12.10", "ok", "supports CUDA 12.10, and runs the envs' CUDA 12.8"),
        (
            "CUDA Version: 12.0",
            "ok",
            "supports CUDA 12.0, and runs the envs' CUDA 12.8, by minor-version compatibility",
        ),
        ("CUDA Version: 11.8", "PROBLEM", "supports CUDA 11.8, and can't run the envs' CUDA 12.8"),
        ("CUDA Version: N/A", "warning", "nvidia-smi names no CUDA version"),
    ],
)
def test_doctor_holds_the_driver_against_the_envs(examine, banner, verdict, text):
    status, lines = examine(banner, ("Tesla V100", "7.0"))
    assert (lines["driver"][0], lines["driver"][1].partition(";")[0]) == (verdict, text)
    assert (status, lines["GPU"]) == (verdict == "PROBLEM", ("ok", "Tesla V100"))


@pytest.mark.parametrize(
    ("cuda", "levels", "build"),
    [
        ("13.0", ["7.5"], NEWEST),
        ("14.1", ["9.0", "12.0"], NEWEST),
        ("13.0", ["9.0", "7.0"], FALLBACK),
        ("12.9", ["9.0"], FALLBACK),
        ("N/A", ["9.0"], FALLBACK),
    ],
)
def test_a_machine_gets_the_newest_build_that_its_driver_and_all_its_cards_run(examine, cuda, levels, build):
    _, lines = examine(f"CUDA Version: {cuda}", *((f"Card {level}", level) for level in levels))
    assert choose_build("cuda", cluster=None) == build
    assert lines["torch"][1].startswith(f"{build.torch} in the envs")
    assert ("needs driver 580 or later and compute capability 7.5" in lines["torch"][1]) == (build == FALLBACK)
    assert f"the envs' CUDA {build.cuda[0]}." in lines["driver"][1]


def test_a_hidden_card_does_not_hold_torch_back(examine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    _, lines = examine("CUDA Version: 13.0", ("Tesla V100", "7.0"), ("A100", "8.0"))
    assert lines["torch"] == ("ok", f"{NEWEST.torch} in the envs")


def test_doctor_minds_an_old_card_unless_it_is_hidden(examine, monkeypatch):
    cards = ("GTX 1080 Ti", "6.1"), ("B200", "10.0"), ("Untold", "[N/A]")
    status, lines = examine("CUDA Version: 12.8", *cards)
    assert (status, lines["GPU"][0]) == (1, "PROBLEM")
    assert lines["GPU"][1].startswith("GTX 1080 Ti has compute capability 6.1, and the envs need 7.0; hide it")
    for mask in ("1,2", "GPU-1-abc,GPU-2"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
        assert examine("CUDA Version: 12.8", *cards)[1]["GPU"] == ("ok", "B200, Untold")


@pytest.mark.parametrize(("cuda", "level"), [("11.8", "8.0"), pytest.param("12.8", "6.1", marks=pytest.mark.release)])
def test_a_run_fetches_no_wheels_that_its_gpu_cannot_run(space, tmp_path, monkeypatch, cuda, level):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(
        f'#!/bin/sh\ncase "$1" in "") echo CUDA Version: {cuda};; *cap) echo Card, {level};; '
        '-L) echo "GPU 0: Card (UUID: GPU-1)";; esac'
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    space.write({"e": {"dataset": "noise", "loader": "pytorch"}}, device="auto")
    assert "too old for the CUDA envs" in space.run(succeeds=False)


def test_doctor_wants_room_for_the_wheels_until_they_are_there(examine):
    def env_disk(*cards):
        return examine("CUDA Version: 12.8", *cards, free=8e9)[1]["env disk"]

    assert env_disk()[0] == "warning"
    verdict, text = env_disk(("A100", "8.0"))
    assert (verdict, text.endswith("the CUDA envs of all loaders may take 17.2 GB")) == ("PROBLEM", True)
    fetched = install_wheels.mark(doctor.CACHE / "envs", FALLBACK.requirement)
    fetched.parent.mkdir(parents=True)
    fetched.touch()
    assert env_disk(("A100", "8.0"))[0] == "warning"
