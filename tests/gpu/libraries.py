"""Which loaders this Python can run, and what some tests need besides torch."""

from importlib.util import find_spec

MODULES = {
    "pytorch": "torch",
    "dali": "nvidia.dali",
    "datasets": "datasets",
    "deeplake": "deeplake",
    "ffcv": "ffcv",
    "grain": "grain",
    "hub": "hub",
    "litdata": "litdata",
    "loaderkit": "torch",
    "mosaic": "streaming",
    "ray": "ray",
    "spdl": "spdl",
    "squirrel": "squirrel",
    "tfdata": "tensorflow",
    "torchdata": "torchdata",
    "webdataset": "webdataset",
}
# The export and `profile` need most of loaderbench's own dependencies.
OWN_DEPENDENCIES = [
    "braceexpand",
    "hatchling",
    "jinja2",
    "jsonschema",
    "numpy",
    "psutil",
    "pyarrow",
    "ruamel",
    "scipy",
    "tabulate",
    "tqdm",
]
NEEDS = {
    "test_commands.py": OWN_DEPENDENCIES,
    "test_video.py": ["av"],
}
INSTALLED = [name for name, module in MODULES.items() if find_spec(module.split(".")[0]) and find_spec(module)]
