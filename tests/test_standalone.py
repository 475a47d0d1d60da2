"""The scripts that `advise` writes, each run by its loader's own Python, which has no loaderbench."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageDraw

import standins
from loaderbench.advice import sampling, standalone
from loaderbench.planning.entries import shipped_loaders
from workspace import Workspace

pytestmark = pytest.mark.slow

COLOURS = ("blue", "lime", "red")  # so label n is brightest in channel 2 - n
CASES = [(loader, *case) for loader in shipped_loaders() for case in (("tuned", "folder"), ("default", "coco"))]
CASES += [("pytorch", "default", "folder"), ("pytorch", "tuned", "coco")]
# Appended to the script's main block: each label, and the brightest channel where it should be.
PROBE = """
    import json
    seen = []
    for images, targets in epoch(2):
        assert images.dtype == torch.float32 and images.shape[1:] == (3, SIZE, SIZE), images.shape
        for image, target in zip(images, targets):
            image = image * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)
            if isinstance(target, dict):
                (x0, y0, x1, y1), target = target["boxes"][0].round().int().tolist(), target["labels"][0]
                image = image[:, y0:y1, x0:x1]
            assert target.dtype == torch.int64
            seen.append([int(target), int(image.mean((1, 2)).argmax()), float(image.mean((1, 2)).max())])
    Path("seen.json").write_text(json.dumps(seen))
"""


def write_datasets(root):
    """75 images each. The folder has a PNG and a hidden file too, and a name that would break out of a string."""
    folder, coco, images, boxes = {".thumbnails/0.jpg": b""}, {}, [], []
    for index in range(75):
        colour, size, kind = COLOURS[index % 3], (50 + index, 60), "JPEG" if index else "PNG"
        folder[f"{colour}/{index}.{kind}"] = standins.encoded(Image.new("RGB", size, colour), kind)
        picture = Image.new("RGB", size)
        ImageDraw.Draw(picture).rectangle((4, 10, 28, 40), colour)
        coco[f"val/{index}.jpg"] = standins.encoded(picture)
        images.append({"id": 7 * index, "file_name": f"{index}.jpg", "width": size[0], "height": 60})
        boxes.append({"image_id": 7 * index, "category_id": 5 + 2 * (index % 3), "bbox": [4, 10, 25, 31]})
    categories = [{"id": 5 + 2 * label, "name": name} for label, name in enumerate(COLOURS)]
    document = {"images": images, "annotations": boxes, "categories": categories}
    coco["annotations/instances_val.json"] = json.dumps(document).encode()
    return {
        "folder": standins.write_files(root / 'it\'s "é" {{1}}', folder),
        "coco": standins.write_files(root / "coco", coco),
    }


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("scripts")).write(
        {"e": {"dataset": "noise", "loader": shipped_loaders()}}
    )
    pythons, datasets = space.pythons(), write_datasets(space.folder)

    def run(case):
        loader, recipe, dataset = case
        (folder := space.folder / "-".join(case)).mkdir()
        script = standalone.script(sampling.survey(datasets[dataset], None), 32, loader, recipe, 2, 8, "cpu")
        (folder / "load_data.py").write_text(script + PROBE)
        variables = {"HOME": str(folder), "TMPDIR": str(space.folder), "PATH": "/usr/bin:/bin"}
        command = [pythons[loader], "load_data.py"]
        return folder, subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)

    # A loader's scripts go one after another, as two of Mosaic's would claim the same shared memory.
    with ThreadPoolExecutor(2) as pool:
        by_loader = pool.map(lambda name: {case: run(case) for case in CASES if case[0] == name}, shipped_loaders())
        return {case: outcome for outcomes in by_loader for case, outcome in outcomes.items()}


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_a_script_delivers_every_image_with_its_target(ran, case):
    folder, process = ran[case]
    assert process.returncode == 0, process.stderr[-3000:]
    assert "epoch 2: 75 samples" in process.stdout
    seen = json.loads((folder / "seen.json").read_text())
    labels = [label for label, _, _ in seen]
    assert sorted(labels) == sorted([0, 1, 2] * 25) != labels
    assert all(channel == 2 - label and 0.8 < level < 1.02 for label, channel, level in seen), seen
