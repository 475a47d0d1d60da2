"""What an export is made of: its script, its requirements and the copy of the user's transform."""

import ast
import itertools
import re
import sys
from dataclasses import replace
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

import standins
from exports import imported, settings_for, wheel_in, write_export
from loaderbench.advise import exporting
from loaderbench.advise.export_requirements import requirements_of
from loaderbench.advise.export_script import literal, script_text
from loaderbench.envs.cuda_builds import FALLBACK, NEWEST
from loaderbench.envs.environments import pins, with_cuda_build
from loaderbench.locations import ENVS, preset_transforms
from loaderbench.study.entries import all_loaders, resolve_loader, shipped_loaders
from loaderbench.study.own_code import constant
from loaderbench.study.transforms import resolve_transform
from loaderkit.media.traits import TRAITS

MOST_LINES = 80
HOSTILE = "it's \"\"\" '''\\ é \udcff {{ 1 }} {% if %}\n\r\u2028import os  # "


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return standins.photo_folder(tmp_path_factory.mktemp("photos"), count=3)


@pytest.fixture(scope="module")
def usual(photos):
    return settings_for(photos)


def for_medium(export, medium, loader, transform=None):
    source = export.source if medium == "image" else replace(export.source, kind=medium)
    task = "language" if medium == "text" else source.task
    reference = resolve_transform(transform or TRAITS[medium].transform, task, medium)
    return replace(export, source=source, loader=resolve_loader(loader, {}).for_medium(medium), transform=reference)


def pip_lines(export):
    text = requirements_of(export).files["loading/requirements.txt"]
    return [line.partition("  #")[0] for line in text.splitlines() if not line.startswith("#")]


def test_it_is_a_script_and_five_files(photos, tmp_path):
    write_export(photos, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"load_data.py", "loading"}
    names = {"classes.json", "environment.yaml", "exported.json", "requirements.txt", wheel_in(tmp_path).name}
    assert {path.name for path in (tmp_path / "loading").iterdir()} == names


@pytest.mark.parametrize("preset", [*preset_transforms(), "own"])
def test_the_script_is_short_whatever_it_is_for(usual, preset):
    medium = "image" if preset == "own" else constant(preset_transforms()[preset], "MEDIUM") or "image"
    many = {f"key {number}": [HOSTILE] * 9 for number in range(50)}
    source = replace(usual.source, path="/" + HOSTILE * 40, classes=list(map(str, range(21_000))), split=HOSTILE)
    large = replace(usual, source=replace(source, own=many, levels=many), storage=f"s3://{HOSTILE}")
    for loader, shrink in itertools.product(shipped_loaders(medium), ("none", "tokens", "raw:256")):
        export = for_medium(large, medium, loader, None if preset == "own" else preset)
        export = replace(export, shrink=shrink, loader=replace(export.loader, options=many))
        if preset == "own":
            export = replace(export, transform=replace(export.transform, attribute="train"))
        text = script_text(export, "steps" if preset == "own" else None, "pip install")
        assert len(text.splitlines()) <= MOST_LINES
    assert text.isascii()
    assert ast.parse(text)


def test_the_users_text_stays_text(usual, tmp_path):
    source = replace(usual.source, path=f"/{HOSTILE}", split=HOSTILE, own={HOSTILE: HOSTILE}, classes=[HOSTILE])
    loader = replace(usual.loader, options={HOSTILE: [HOSTILE]})
    exporting.export(replace(usual, source=source, loader=loader, storage=f"s3://{HOSTILE}"), tmp_path)
    recipe = imported(tmp_path).RECIPE
    assert (recipe.data, recipe.split, recipe.reading) == (source.path, HOSTILE, source.own)
    assert (recipe.options, recipe.storage) == (loader.options, f"s3://{HOSTILE}")


def containers_of(values):
    return st.lists(values) | st.dictionaries(st.text(), values)


@given(st.recursive(st.text() | st.integers() | st.none(), containers_of))
def test_a_literal_is_one_line_that_reads_back_as_its_value(value):
    assert literal(value).isprintable()
    assert ast.literal_eval(literal(value)) == value


@pytest.mark.parametrize("preset", ["imagenet", "jitter", "randaugment"])
def test_a_preset_is_written_out_as_the_compose_that_was_measured(photos, tmp_path, preset):
    source = write_export(photos, tmp_path, transform=preset).source
    measured = import_module(f"loaderkit.media.image.presets.{preset}").build(source)
    written = imported(tmp_path).TRANSFORM
    assert [(type(step), vars(step)) for step in written.transforms] == [
        (type(step), vars(step)) for step in measured.transforms
    ]
    assert "        transforms.RandomResizedCrop(SIZE),\n" in (tmp_path / "load_data.py").read_text()


def test_a_users_transform_comes_with_its_modules_and_packages(photos, tmp_path):
    files = {
        "my steps.py": b"from helpers.crops import train\n",
        "helpers/crops.py": b"from helpers.sizes import train\n",
        "helpers/sizes.py": b"train = 1\n",
        "other.py": b"",
    }
    standins.write_files(tmp_path / "code", files)
    out = tmp_path / "out"
    write_export(photos, out, transform=f"{tmp_path}/code/my steps.py:train", packages=["kornia"])
    assert {path.name for path in out.iterdir()} == {"load_data.py", "loading", "my_my_steps.py", "helpers"}
    assert (out / "helpers" / "sizes.py").exists()
    assert "from my_my_steps import train as" in (out / "load_data.py").read_text()
    assert all("kornia" in (out / "loading" / name).read_text() for name in ("requirements.txt", "environment.yaml"))


@pytest.mark.parametrize("name", ["datasets", "loaderkit"])
def test_a_transform_file_does_not_hide_a_library(photos, tmp_path, name):
    standins.write_files(tmp_path, {f"{name}.py": b"train = 1\n"})
    write_export(photos, tmp_path / "out", "datasets", transform=f"{tmp_path}/{name}.py:train")
    assert {path.name for path in (tmp_path / "out").glob("*.py")} == {"load_data.py", f"my_{name}.py"}


def test_a_shrunk_choice_comes_with_its_own_loader_and_goes_with_the_next_export(photos, tmp_path):
    write_export(photos, tmp_path, "grain", shrunk=("ffcv", "raw:37"))
    lossless = imported(tmp_path)
    shrunk = imported(tmp_path, "load_data_shrunk.py")
    assert (lossless.RECIPE.library, lossless.RECIPE.shrink) == ("grain", "none")
    assert (shrunk.RECIPE.library, shrunk.RECIPE.shrink) == ("ffcv", "raw:37")
    assert "pip install -r loading/requirements.txt" in lossless.__doc__
    assert "--file loading/environment-shrunk.yaml" in shrunk.__doc__
    assert "pip install" not in shrunk.__doc__
    assert "ffcv" in (tmp_path / "loading" / "environment-shrunk.yaml").read_text()
    write_export(photos, tmp_path, "grain")
    assert not list(tmp_path.rglob("*shrunk*"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_list_names_loaderkit_by_the_path_of_its_wheel(usual, photos, tmp_path, device):
    write_export(photos, tmp_path)
    wheel = wheel_in(tmp_path).name
    for name in all_loaders():
        export = replace(usual, loader=resolve_loader(name, {}), device=device)
        for file, text in requirements_of(export).files.items():
            if file.endswith(".yaml"):
                assert YAML(typ="safe").load(text)["dependencies"][-1]["pip"][-1] == f"./{wheel}"
            else:
                assert f"./loading/{wheel}" in text.splitlines()
            assert text.count("loaderkit") == 1


def test_pip_is_given_no_build_of_tensorflow_that_would_overwrite_the_users(usual):
    timed = pins(ENVS / "tfdata.yaml")["tensorflow-cpu"]
    assert pip_lines(for_medium(usual, "image", "tfdata"))[1:] == [f"tensorflow=={timed}"]


def test_pip_is_given_pins_only_where_the_library_needs_them(usual):
    def names_and_pins(export):
        return [re.sub(r"[\d.*]+$", "", line) for line in pip_lines(export)[1:]]

    assert names_and_pins(usual) == []
    assert names_and_pins(for_medium(usual, "image", "torchdata")) == ["torchdata=="]
    assert names_and_pins(for_medium(usual, "image", "hub")) == ["hub==", "numpy<="]
    assert names_and_pins(replace(usual, storage="s3://ours")) == ["s3torchconnector==", "botocore"]
    assert names_and_pins(replace(usual, formats=["HEIF"])) == ["pillow-heif"]
    assert names_and_pins(for_medium(usual, "video", "pytorch")) == ["av==", "torchcodec==", "torch>="]


@pytest.mark.parametrize(
    ("build", "torch"), [(None, "torch>=2.11"), (NEWEST, "torch>=2.11"), (FALLBACK, "torch==2.10.0.*")]
)
def test_pip_leaves_any_torch_that_torchcodec_runs_with(usual, build, torch):
    export = for_medium(usual, "audio", "pytorch")
    loader = replace(export.loader, env=with_cuda_build(export.loader.env, build))
    assert torch in pip_lines(replace(export, loader=loader))


def test_the_lines_to_paste_install_and_train(usual, tmp_path, monkeypatch):
    folder = exporting.export(replace(usual, workers=0), tmp_path / "my advice").folder
    lines = exporting.lines_to_paste(usual, folder)
    assert lines.shell == [f"cd '{folder}'", "pip install -r loading/requirements.txt"]
    monkeypatch.setitem(sys.modules, "load_data", imported(folder))
    names = {"__name__": "__main__", "epochs": 1}
    exec("\n".join(lines.python), names)
    assert names["images"].shape == (3, 3, 32, 32)
