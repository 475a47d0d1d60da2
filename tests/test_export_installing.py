"""Installing loaderkit with pip, and training with an export outside the checkout."""

import difflib
import json
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from torchvision import datasets, transforms

import loaderkit
import standins
from exports import TORCHRUN, export, pip, run_outside, wheel_in, write_export
from workspace import PROBES, PYTHONPATH, ROOT, TOOLS_PYTHON

EXAMPLES = ROOT / "docs" / "examples"
REQUIREMENTS = ["-r", "loading/requirements.txt"]
USUAL_LOADERS = re.compile(r"    train_dataset = .*?    val_loader = [^\n]*\n", re.DOTALL)
EXPORTED_LOADERS = """\
    train_loader = make_loader(folder / "train", batch_size=BATCH_SIZE, num_workers=WORKERS)
    val_loader = make_loader(folder / "val", train=False, batch_size=BATCH_SIZE, num_workers=WORKERS)
    train_sampler = train_loader.sampler
"""
BUILD_ANOTHER_EXPORT = """
import sys
from pathlib import Path
from exports import write_export
write_export(Path(sys.argv[1]), Path(sys.argv[2]))
"""


@pytest.fixture
def index():
    """A package index on loopback that has nothing, and notes in `asked` what it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.option = f"--index-url=http://127.0.0.1:{server.server_port}/simple"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def venv_on(python, folder):
    """Returns the Python of a new venv that sees that Python's packages, and stands for a user's training env."""
    subprocess.run([python, "-m", "venv", "--system-site-packages", "--without-pip", folder], check=True)
    return folder / "bin" / "python"


def succeeded(process):
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def photos_with_splits(folder, train, val):
    standins.photo_folder(folder / "train", count=train)
    standins.photo_folder(folder / "val", count=val)
    return folder


def reports_of_ranks(folder):
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


def test_the_public_names_exist_and_the_package_imports_without_torch():
    assert all(getattr(loaderkit, name) for name in loaderkit.__all__)
    code = "import loaderkit; from loaderkit import UserError, require_version; print(loaderkit.__version__)"
    assert succeeded(run_outside(TOOLS_PYTHON, ROOT, "-c", code, PYTHONPATH=PYTHONPATH)) == f"{loaderkit.__version__}\n"


def test_the_wheel_has_only_loaderkit_and_never_names_itself_as_a_requirement(tmp_path):
    write_export(standins.photo_folder(tmp_path / "photos", count=3), tmp_path / "out")
    with zipfile.ZipFile(wheel_in(tmp_path / "out")) as wheel:
        names = wheel.namelist()
        [metadata] = [wheel.read(name).decode() for name in names if name.endswith("/METADATA")]
    assert "loaderkit/py.typed" in names
    assert all(name.startswith("loaderkit") and "__pycache__" not in name for name in names)
    required = re.findall(r"(?m)^Requires-Dist: ([\w-]+)(.*)", metadata)
    assert {name for name, rest in required if "extra" not in rest} == {"numpy", "pillow", "torch", "torchvision"}
    assert "loaderkit" not in dict(required)


def test_the_readmes_examples_run(tmp_path, monkeypatch):
    for split in ("train", "val"):
        standins.photo_folder(tmp_path / "pets" / split, ("cats", "dogs"), 4)
    drop_in, with_recipe = re.findall(r"```python\n(.*?)```", (ROOT / "loaderkit" / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(with_recipe, names)
    names["train_loader"].close()
    assert names["images"].shape == (4, 3, 224, 224)

    names = {"dataset": range(100)}
    exec(drop_in, names)
    assert len(names["loader"]) == 2


@pytest.mark.slow
def test_pip_installs_the_wheel_without_asking_an_index_and_a_newer_export_replaces_it(tmp_path, torch_python, index):
    photos = standins.photo_folder(tmp_path / "photos", count=3)
    python = venv_on(torch_python, tmp_path / "env")
    new = tmp_path / "new"
    write_export(photos, new)
    assert "run: pip install -r loading/requirements.txt" in run_outside(python, new, "load_data.py").stderr

    elsewhere = pip(tmp_path, "install", index.option, "-r", new / "loading" / "requirements.txt", python=python)
    assert elsewhere.returncode != 0
    assert "loading/loaderkit-" in elsewhere.stderr

    # An export by a loaderbench whose loaderkit has the same release number, and other code.
    checkout = tmp_path / "checkout"
    for name in ("scripts", "loaderkit", "envs", "config"):
        shutil.copytree(ROOT / name, checkout / name)
    (checkout / "loaderkit" / "src" / "loaderkit" / "earlier.py").touch()
    path = f"{checkout}/scripts:{checkout}/loaderkit/src:{ROOT}/tests"
    old = tmp_path / "old"
    succeeded(run_outside(TOOLS_PYTHON, tmp_path, "-c", BUILD_ANOTHER_EXPORT, photos, old, PYTHONPATH=path))
    succeeded(pip(old, "install", "--no-compile", index.option, *REQUIREMENTS, python=python))
    refusal = run_outside(python, new, "load_data.py").stderr.splitlines()[-1]
    assert refusal.endswith(f"{python} -m pip install --force-reinstall --no-deps {wheel_in(new)}")

    succeeded(pip(new, "install", "--no-compile", index.option, *REQUIREMENTS, python=python))
    assert "epoch 2: 3 samples" in succeeded(run_outside(python, new, "load_data.py"))
    assert index.asked == []


@pytest.mark.slow
def test_it_replaces_the_loaders_of_an_imagenet_script_in_ten_lines(tmp_path, torch_python):
    photos = photos_with_splits(tmp_path / "photos", train=18, val=9)  # one rank validates on a batch more
    out = tmp_path / "out"
    source = write_export(photos / "train", out).source
    succeeded(pip(out, "install", "--no-index", "--no-deps", "--no-compile", "--target=../installed", *REQUIREMENTS))

    usual = (PROBES / "imagenet_like.py").read_text()
    changed = USUAL_LOADERS.sub(EXPORTED_LOADERS, usual)
    changed = changed.replace("from torch import nn\n", "from load_data import make_loader\nfrom torch import nn\n")
    difference = difflib.ndiff(usual.splitlines(), changed.splitlines())
    assert 0 < sum(line.startswith(("+", "-")) for line in difference) <= 10
    (out / "main.py").write_text(changed)
    succeeded(run_outside(torch_python, out, "main.py", photos, PYTHONPATH=str(tmp_path / "installed")))

    steps = [transforms.Resize(37), transforms.CenterCrop(32), transforms.ToTensor()]
    validation = datasets.ImageFolder(photos / "val", transforms.Compose(steps))
    normalise = transforms.Normalize(source.mean, source.std)
    expected = sorted((label, normalise(image).mean().item()) for image, label in validation)
    first, second = reports_of_ranks(out)
    for epoch in range(2):
        trained = first[epoch]["trained"] + second[epoch]["trained"]
        assert sorted(trained) == datasets.ImageFolder(photos / "train").targets
        for report in (first, second):
            assert report[epoch]["validated"] == [pytest.approx(list(image), abs=0.01) for image in expected]
    assert first[0]["trained"] != first[1]["trained"]


@pytest.mark.slow
def test_lightning_fabric_and_accelerate_neither_lose_nor_repeat_samples(space):
    space.study.write_text(f"extends: {PROBES / 'users.yaml'}")
    photos = space.folder / "photos"
    names = [f"class {number:02d}" for number in range(20)]  # so each label stands for one image
    standins.photo_folder(photos / "train", names, 20)
    standins.photo_folder(photos / "val", names[:17], 17)
    out = space.folder / "out"
    export(photos, out)
    script = shutil.copy(PROBES / "in_frameworks.py", out)
    succeeded(run_outside(space.pythons()["trainers"], out, *TORCHRUN, script))
    first, second = reports_of_ranks(out)
    for use in first:
        count = 17 if use.startswith(("validate", "predict")) else 20
        assert sorted(first[use] + second[use]) == list(range(count)), use


@pytest.mark.parametrize(
    "launcher",
    [pytest.param([], marks=pytest.mark.release), pytest.param(TORCHRUN, marks=pytest.mark.slow)],
    ids=["alone", "torchrun"],
)
def test_the_docs_script_trains_and_validates(tmp_path, torch_python, launcher):
    photos = photos_with_splits(tmp_path / "photos", train=16, val=7)
    out = tmp_path / "out"
    export(photos / "train", out, transform=f"{EXAMPLES}/augment.py:train_transform")
    assert (EXAMPLES / "train.py").read_text() in (ROOT / "docs" / "export.md").read_text()
    script = shutil.copy(EXAMPLES / "train.py", out)
    said = succeeded(run_outside(torch_python, out, *launcher, script, photos / "val"))
    assert sum(map(int, re.findall(r"of (\d+) right", said))) == 3 * 7


@pytest.mark.release
@pytest.mark.parametrize("source", ["clone", "git URL"])
def test_it_installs_from_its_sources_as_the_code_that_an_export_accepts(tmp_path, source):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "loaderkit", repository / "loaderkit", ignore=shutil.ignore_patterns("__pycache__"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *arguments], check=True)
    where = repository / "loaderkit" if source == "clone" else f"git+file://{repository}#subdirectory=loaderkit"
    succeeded(pip(tmp_path, "install", "--no-index", "--no-deps", "--no-build-isolation", "--target=installed", where))
    write_export(standins.photo_folder(tmp_path / "photos", count=3), tmp_path / "out")
    ran = run_outside(sys.executable, tmp_path / "out", "load_data.py", PYTHONPATH=str(tmp_path / "installed"))
    assert "epoch 2: 3 samples" in succeeded(ran)


@pytest.mark.release
@pytest.mark.parametrize("recipe", ["default", "tuned"])
def test_it_trains_on_the_oldest_python_and_torch(space, recipe):
    space.study.write_text(f"extends: {PROBES / 'release.yaml'}")
    python = venv_on(space.pythons()["python310"], space.folder / "env")
    photos = photos_with_splits(space.folder / "photos", train=16, val=7)
    out = space.folder / "out"
    write_export(photos / "train", out, recipe=recipe, transform="randaugment")
    succeeded(pip(out, "install", "--no-index", *REQUIREMENTS, python=python))  # which compiles every module
    said = succeeded(run_outside(python, out, shutil.copy(EXAMPLES / "train.py", out), photos / "val"))
    assert said.count("of 7 right") == 3
