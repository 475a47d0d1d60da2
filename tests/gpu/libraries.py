"""Which loaders this Python can run."""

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
    "mosaic": "streaming",
    "spdl": "spdl",
    "squirrel": "squirrel",
    "torchdata": "torchdata",
    "webdataset": "webdataset",
}
INSTALLED = [name for name, module in MODULES.items() if find_spec(module.split(".")[0]) and find_spec(module)]
