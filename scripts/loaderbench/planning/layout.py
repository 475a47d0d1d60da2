"""Where the pipeline's own files are."""

from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE.parents[1]
STUDIES = ROOT / "config" / "studies"
SCHEMA = ROOT / "config" / "schema.yaml"
ENVS = ROOT / "envs"
ADAPTERS = PACKAGE / "loaders"


def user_cache() -> Path:
    return platformdirs.user_cache_path("loaderbench")
