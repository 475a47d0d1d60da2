"""Huge lines, long media, links in circles, deep folders and an ASCII locale."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from layouts import image
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from test_media_sources import read, write
from workspace import PROBES, PYTHONPATH, ROOT

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
OWN_CODE = {"PYTHONPATH": PYTHONPATH}
GOOD = '{"text": "one fish, two fish"}\n' * 60
READ_EACH = """
import json, re, sys
from loaderbench.errors import UserError
from loaderbench.inspect.recognising import recognise
from loaderbench.study.datasets import resolve_source

for path, keys in json.loads(sys.argv[1]):
    try:
        index = resolve_source(recognise(path, keys)[0]).index
        said = [sample.fault or sample.name for sample in index.images()] + index.classes
    except UserError as error:
        said = [str(error)]
    peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([said, int(peak_kb) / 1000]))
"""


def read_elsewhere(cases, **variables):
    """In a new process. For each path and its keys: its samples' faults or names, its classes, and the peak in MB."""
    command = [sys.executable, "-c", READ_EACH, json.dumps([(str(path), keys) for path, keys in cases])]
    output = subprocess.check_output(command, env=os.environ | OWN_CODE | variables)
    return [json.loads(line) for line in output.splitlines()]


def zstd(start, repeated, megabytes, end):
    frame = pa.compress((repeated * (10**6 // len(repeated))).encode(), "zstd", asbytes=True)
    start, end = (pa.compress(text.encode(), "zstd", asbytes=True) for text in (start, end))
    return start + frame * megabytes + end


def test_a_small_file_that_unpacks_to_a_huge_document_takes_little_memory(tmp_path):
    cases = {
        "endless.jsonl.zst": (zstd(GOOD + '{"text": "', "a", 600, '"}\n'), {}),
        "long.jsonl.zst": (zstd(GOOD + '{"text": "', "a", 70, '"}\n' + GOOD), {}),
        "array.json.zst": (zstd("[", '{"text": "a fish"}, ', 600, "{}]"), {"kind": "text"}),
        "line.txt.zst": (zstd("one\n", "a", 600, "\n"), {"documents": "lines"}),
        "paragraph.txt.zst": (zstd("one\n\n", "a" * 999 + "\n", 300, "\ntwo\n"), {"documents": "paragraphs"}),
        "whole.txt.zst": (zstd("", "a", 600, ""), {}),
    }
    write(tmp_path, {name: content for name, (content, _) in cases.items()})
    results = read_elsewhere([(tmp_path / name, keys) for name, (_, keys) in cases.items()])
    for name, (said, peak_mb) in zip(cases, results, strict=True):
        assert peak_mb < 450, name
        assert sum(" has over " in each for each in said) == 1, name
    assert "long.jsonl.zst: 121" in results[1][0]


def test_a_table_past_its_limits_is_refused(tmp_path):
    write(tmp_path, {"0.jpg": "-", "l.csv": "file,label\n" + "0.jpg,cat\n" * 9000 + "0.jpg," + "a" * 73_000_000})
    with pytest.raises(UserError, match="line 9002: it has over 64 MB"):
        read(tmp_path)
    os.truncate(tmp_path / "l.csv", 2_000_000_001)
    with pytest.raises(UserError, match=r"l\.csv has over 2 GB"):
        read(tmp_path)


PETS = {f"{name}/{number}.jpg": image(number) for name in ("cat", "dog") for number in range(2)}


@pytest.mark.parametrize(
    ("link", "target"),
    [("again", "."), ("above", ".."), ("cat/again", "."), ("cat/up", ".."), ("cat/circle", "circle"), ("ring", "ring")],
)
def test_a_link_in_a_circle_adds_nothing(tmp_path, link, target):
    write(tmp_path / "other", PETS)
    (write(tmp_path / "pets", PETS) / link).symlink_to(target)
    _, index, samples = read(tmp_path / "pets")
    assert (index.classes, [each.name for each in samples]) == (["cat", "dog"], list(PETS))
    assert (link in "".join(index.warnings)) == target.startswith(".")


def test_a_path_that_is_such_a_link_is_named(space):
    (space.folder / "ring").symlink_to("ring")
    for path in ("ring", "ring/labels.csv"):
        assert "ring is a link to ring" in space.command("inspect", path, "--json", "out.json", status=2)


@pytest.fixture
def deepen(tmp_path):
    def deepen(folder, depth):
        """Puts an image so many folders below it."""
        script = "import os, sys\nfor _ in range(int(sys.argv[1])): os.mkdir('d'); os.chdir('d')\n"
        script += "open('deep.jpg', 'wb').write(sys.stdin.buffer.read())"
        subprocess.run([sys.executable, "-c", script, str(depth)], cwd=folder, input=image(9), check=True)

    yield deepen
    subprocess.run(["rm", "-rf", *tmp_path.iterdir()], check=True)  # pytest's own removal is recursive


def test_very_deep_folders(tmp_path, deepen):
    deepen(write(tmp_path / "pets", PETS) / "cat", 1200)
    assert survey(str(tmp_path / "pets")).samples == 5
    deepen(tmp_path / "pets" / "dog", 2100)
    with pytest.raises(UserError, match=r"nested [\d,]+ deep") as refused:
        survey(str(tmp_path / "pets"))
    assert len(str(refused.value)) < 500


ACCENTED = {f"{name}/é{number}.jpg": image(number) for name in ("blé", "猫") for number in range(2)}


def test_the_commands_in_an_ascii_locale(space):
    write(space.folder / "données", ACCENTED)
    space.variables |= ASCII
    assert "2: blé, 猫" in space.command("inspect", "données", "--json", "ré.json")
    assert json.loads((space.folder / "ré.json").read_bytes())["classes"] == ["blé", "猫"]
    space.command("init", "etude", "--from", "données")
    [study] = space.folder.rglob("etude.yaml")
    assert "données" in study.read_text("utf-8")


def test_the_sources_that_an_export_has_in_an_ascii_locale(tmp_path):
    table = "file,label\n" + "".join(f"{name},côte {number % 2}\n" for number, name in enumerate(ACCENTED))
    folders, listed = write(tmp_path / "ä", ACCENTED), write(tmp_path / "ö", ACCENTED | {"é.csv": table})
    as_python_has_them = [name.encode().decode("ascii", "surrogateescape") for name in ACCENTED]
    paths = [os.fsencode(path).decode("ascii", "surrogateescape") for path in (folders, listed)]
    (of_folders, _), (of_table, _) = read_elsewhere(zip(paths, [{}, {"kind": "table"}], strict=True), **ASCII)
    assert of_folders == [*as_python_has_them, "blé", "猫"]
    assert of_table == [*as_python_has_them, "côte 0", "côte 1"]


def probe(python, folder, what):
    return json.loads(subprocess.check_output([python, PROBES / "long_media.py", what], cwd=folder, env=OWN_CODE))


@pytest.mark.slow
def test_a_long_recording_takes_little_memory(media_python, tmp_path):
    found = probe(media_python, tmp_path, "recording")  # its file has 106 MB, its samples 212, and its waveform 38
    (tmp_path / "long.wav").unlink()
    assert (found["length"], found["error"]) == (600 * 16_000, pytest.approx(0, abs=1e-3))
    assert found["checking"] < 30
    assert found["loading"] < 70


@pytest.mark.slow
def test_inspect_decodes_only_the_start_of_a_long_video(media_python, tmp_path, space):
    (videos := tmp_path / "videos").mkdir()
    assert isinstance(probe(media_python, videos, "video"), str)  # the scan finds the damage at its end
    (decoder := tmp_path / "decoder").mkdir()
    for path in Path(media_python).parents[1].glob("lib/python3.11/site-packages/av*"):
        (decoder / path.name).symlink_to(path)
    space.wrapper = [sys.executable, "-m", "loaderbench"]
    space.variables["PYTHONPATH"] = f"{ROOT / 'scripts'}:{decoder}"
    assert "Frames   3,000\n" in space.command("inspect", videos)
    os.truncate(videos / "long.mp4", (videos / "long.mp4").stat().st_size * 9 // 10)
    assert "it is cut off" in space.command("inspect", videos, status=2)
