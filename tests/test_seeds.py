"""Each real library keeps the promises about random numbers that its ABOUT makes, but for those that it excepts."""

import json
import os
import subprocess

import pytest

from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderkit.feeding.promises import seed_limits
from workspace import PROBES, PYTHONPATH

pytestmark = pytest.mark.slow

# Each case is recipe:transform:workers. probes/seeds.py has the transforms.
IN_CI = {
    "pytorch": ["default:own:0", "default:imagenet:2", "tuned:heavy:2"],
    "torchdata": ["default:own:2", "tuned:imagenet:2", "tuned:heavy:2", "tuned:own:2"],
    "loaderkit": ["default:heavy:2", "tuned:own:2"],
    "dali": ["tuned:imagenet:2"],
    "ffcv": ["tuned:imagenet:2"],
    "tfdata": ["tuned:heavy:2"],
}
IMAGES = ["default:heavy:0", "default:paper:2", "default:own:2", "tuned:heavy:2", "tuned:own:2"]
FOR_OPERATORS = ["default:imagenet:2", "tuned:paper:2", "tuned:unknown:2", "tuned:boxes:2"]
OTHER_MEDIA = {
    "audio": ["default:waveform:0", "tuned:waveform:2"],
    "video": ["default:clip:0", "tuned:clip:2"],
}


def library_cases():
    params = [pytest.param(name, "image", cases, id=f"{name} briefly") for name, cases in IN_CI.items()]
    release = pytest.mark.release
    for name in shipped_loaders():
        cases = IMAGES + FOR_OPERATORS if name in ("dali", "ffcv", "tfdata") else IMAGES
        params.append(pytest.param(name, "image", cases, id=name, marks=release))
    for medium, cases in OTHER_MEDIA.items():
        for name in set(shipped_loaders(medium)) - {"dali"}:  # DALI decodes video only on a GPU
            params.append(pytest.param(name, medium, cases, id=f"{name} on {medium}", marks=release))
    return sorted(params, key=lambda param: param.id)


def declared(about, case):
    """Returns the promises that the library says it breaks in this case."""
    recipe, transform, _ = case.split(":")
    broken = set()
    for limit in seed_limits(vars(about), recipe, own_steps=transform == "own"):
        broken.update(limit["breaks"])
    if "pixels" in broken:  # the probe then can't tell
        broken -= {"later", "resumed"}
    return sorted(broken)


@pytest.mark.parametrize(("loader", "medium", "cases"), library_cases())
def test_it_breaks_just_the_promises_that_it_declares(space, loader, medium, cases):
    about = resolve_loader(loader, {}).for_medium(medium).about
    datasets = {"noise": {"kind": "random", "medium": medium, "samples": 8}}
    pythons = space.write({"e": {"dataset": "noise", "loader": loader}}, datasets=datasets).pythons()
    env = resolve_loader(loader, {}).for_medium(medium).env
    variables = os.environ | about.variables_for(workers=2) | {"PYTHONPATH": PYTHONPATH, "HOME": str(space.folder)}
    command = [pythons[env.stem], "-P", PROBES / "seeds.py", loader, *cases]
    process = subprocess.run(command, cwd=space.folder, env=variables, capture_output=True, text=True, timeout=1800)
    assert process.returncode == 0, process.stderr[-3000:]
    assert about.seeded
    assert json.loads(process.stdout.splitlines()[-1]) == {case: declared(about, case) for case in cases}
