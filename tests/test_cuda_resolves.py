"""Every CUDA env resolves, and its script works. No torch is fetched: benchmarks/cuda_envs.py does that."""

import asyncio
import os
import re
import subprocess
import venv
import zipfile
from functools import cache

import psutil
import pytest
import rattler

from loaderbench.envs import install_wheels
from loaderbench.envs.cuda import CudaEnv, for_cuda
from loaderbench.envs.cuda_builds import BUILDS, FALLBACK
from loaderbench.envs.environments import with_cuda_build
from loaderbench.host.driver import dotted
from loaderbench.study.entries import resolve_loader, shipped_loaders
from workspace import TOOLS_PACKAGES, require

pytestmark = [pytest.mark.slow, pytest.mark.network]

# FFCV tells its requirements only once it finds OpenCV to compile against.
UV_SETTINGS = """
[[dependency-metadata]]
name = "ffcv"
version = "1.0.2"
requires-dist = [
  "assertpy", "fastargs", "numba", "opencv-python", "psutil", "pytorch_pfn_extras", "terminaltables", "tqdm",
]
"""
CASES = [(name, medium) for medium in ("image", "text", "audio") for name in shipped_loaders(medium)]
CASES += [("dali", "video")]  # the other envs for video are those for audio
IN_BOTH = ("numpy", "pillow", "psutil", "botocore", "numba")  # from conda; the wheels must do with these versions


@pytest.fixture(scope="module", autouse=True)
def network():
    require(psutil.net_if_addrs().keys() - {"lo"}, "a network")


@pytest.fixture(scope="module")
def resolve_wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uv")
    uv = install_wheels.fetch_uv(folder)
    pip = install_wheels.pip_settings()
    (folder / "uv.toml").write_text(UV_SETTINGS)

    def resolve(requirements, python):
        command = [uv, "pip", "compile", "-", "--config-file=uv.toml", "--cache-dir=cache", "--no-python-downloads"]
        command += [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28"]
        answer = subprocess.run(
            [*command, *install_wheels.uv_options(pip)],
            input="\n".join(requirements),
            env=install_wheels.uv_variables(pip),
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert answer.returncode == 0, answer.stderr
        return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", answer.stdout))

    return resolve


@cache
def resolve_conda(channels, specs):
    specs = [rattler.MatchSpec(spec, strict=False) for spec in specs]  # as conda reads them
    records = asyncio.run(rattler.solve(channels, specs, virtual_packages=rattler.VirtualPackage.detect()))
    return {record.name.normalized: str(record.version) for record in records}


# Not `loader`, so that `-k ffcv` still needs no network.
@pytest.mark.parametrize(("name", "medium"), CASES)
@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build.torch)
def test_a_cuda_env_resolves(resolve_wheels, build, name, medium):
    env = for_cuda(with_cuda_build(resolve_loader(name, {}).for_medium(medium).env, build))
    conda = resolve_conda(tuple(env.conda["channels"]), tuple(env.conda["dependencies"]))
    assert "pytorch" not in conda

    held = [f"{package}=={conda[package]}" for package in IN_BOTH if package in conda]
    wheels = resolve_wheels([*env.shared, *env.own, *held], conda["python"])
    assert wheels["torch"] == build.torch
    runtime = "nvidia-cuda-runtime-cu12" if build == FALLBACK else "nvidia-cuda-runtime"
    assert wheels[runtime].startswith(f"{dotted(build.cuda)}.")


def write_wheel(folder, name, version, files):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        files = files | {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        for path, text in (files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}).items():
            wheel.writestr(path, text)


def test_the_script_links_torch_and_copies_the_rest(tmp_path):
    """With the real uv and made-up wheels, in a folder that only pip is told of."""
    wheels = tmp_path / "wheels"
    subprocess.run([*install_wheels.PIP, "download", "--quiet", "--dest", wheels, install_wheels.UV], check=True)
    write_wheel(wheels, "torch", "1.0", {"torch/version.py": "__version__, cuda = '1.0', '12.8'"})
    write_wheel(wheels, "torch", "2.0", {"torch/version.py": "__version__, cuda = '2.0+cpu', None"})
    write_wheel(wheels, "library", "1.0", {"library.py": ""})
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}

    def make(name, torch):
        env = tmp_path / "envs" / name
        venv.create(env)
        [packages] = env.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(str(TOOLS_PACKAGES))  # for pip, which is slow to install
        script = tmp_path / "script"
        script.write_text(CudaEnv({}, [torch], ["library"]).script())
        done = subprocess.run([env / "bin/python", "-I", script], env=variables, capture_output=True, text=True)
        return done, packages

    first, one = make("one", "torch==1.0.*")
    second, other = make("other", "torch==1.0.*")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert (one / "torch/version.py").samefile(other / "torch/version.py")
    assert not (one / "library.py").samefile(other / "library.py")
    assert list(one.glob("torch/__pycache__/*.pyc"))
    assert install_wheels.mark(tmp_path / "envs", "torch==1.0").exists()
    refused, _ = make("cpu", "torch==2.0.*")
    assert (refused.returncode, "torch 2.0+cpu, which has no CUDA" in refused.stderr) == (1, True)
