"""Resolving the names in a grid: loaders and storages."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from loaderbench.errors import UserError, unknown
from loaderbench.planning.environments import with_version
from loaderbench.planning.identity import parse
from loaderbench.planning.layout import ADAPTERS, ENVS
from loaderbench.planning.study import missing_path
from loaderbench.records import Json

ABOUT_DEFAULTS: Json = {
    "packages": [],
    "s3_packages": [],
    "format": None,
    "workers": "processes",
    "unsupported": {},
    "variables": {},
    "notes": [],
    "synthetic": False,
    "tuned": "",
    "tuned_options": {},
}
MODES = ("detection", "filter", "ranks", "s3", "png")
SHIPPED_STORAGES: dict[str, Json] = {
    "s3": {},
    "lan": {"rtt_ms": 1, "bandwidth_mb_s": 125},
    "wan": {"rtt_ms": 30, "bandwidth_mb_s": 25},
}


@dataclass(frozen=True)
class Loader:
    name: str
    adapter: Path
    env: Path
    options: Json
    about: Json

    @property
    def format(self) -> str:
        """The name of the store that it reads."""
        return self.about["format"] or self.adapter.stem

    def options_for(self, recipe: str) -> Json:
        return (self.about["tuned_options"] if recipe == "tuned" else {}) | self.options


def shipped_loaders() -> list[str]:
    return sorted(path.stem for path in ADAPTERS.glob("[!_]*.py"))


def resolve_loader(name: str, study: Json) -> Loader:
    shipped = shipped_loaders()
    if name not in (*shipped, *study["loaders"]):
        raise UserError(unknown("loader", name, (*shipped, *study["loaders"])))
    entry = study["loaders"].get(name, {"adapter": name})
    if entry["adapter"] in shipped:
        adapter, env = ADAPTERS / f"{entry['adapter']}.py", ENVS / f"{entry['adapter']}.yaml"
    elif entry["adapter"].endswith(".py"):
        adapter, env = Path(entry["adapter"]), ENVS / "pytorch.yaml"
    else:
        raise UserError(unknown("adapter", entry["adapter"], shipped))
    env = Path(entry.get("env", env))
    for path in (adapter, env):
        if not path.is_file():
            raise UserError(missing_path("file", path))
    if env.suffix not in (".yaml", ".yml"):
        raise UserError(f"{env}: an env file's name must end in .yaml")
    about = _read_about(adapter)
    if "version" in entry:
        env = with_version(env, about["packages"], entry["version"])
    return Loader(name, adapter, env, entry.get("options", {}), about)


def _read_about(adapter: Path) -> Json:
    """An adapter's ABOUT, read without running it, as its library isn't installed here."""
    about: Json = {}
    try:
        for node in parse(adapter).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "ABOUT":
                about = dict(ast.literal_eval(node.value))
    except (TypeError, ValueError):
        raise UserError(f"{adapter}: ABOUT must be a dictionary of plain values") from None
    for key in about.keys() - ABOUT_DEFAULTS.keys():
        raise UserError(f"{adapter}: ABOUT: {unknown('key', key, ABOUT_DEFAULTS)}")
    for key, value in about.items():
        if not isinstance(value, kind := type(ABOUT_DEFAULTS[key] if key != "format" else value)):
            raise UserError(f"{adapter}: ABOUT: {key!r} must be a {kind.__name__}")
    for mode in about.get("unsupported", {}).keys() - set(MODES):
        raise UserError(f"{adapter}: ABOUT: unsupported: {unknown('mode', mode, MODES)}")
    return ABOUT_DEFAULTS | about


def resolve_storage(name: str, study: Json) -> Json | None:
    """None for the local disk."""
    storages = SHIPPED_STORAGES | study["storages"]
    if name == "local":
        return None
    if name not in storages:
        raise UserError(unknown("storage", name, ["local", *storages]))
    entry = storages[name]
    if "bucket" not in entry:
        if stray := entry.keys() - {"rtt_ms", "bandwidth_mb_s"}:
            raise UserError(f"storage {name!r} has `{min(stray)}` but no `bucket`")
        return {"bucket": None, "rtt_ms": 0, "bandwidth_mb_s": None} | entry
    if stray := entry.keys() & {"rtt_ms", "bandwidth_mb_s"}:
        raise UserError(f"storage {name!r}: `{min(stray)}` shapes the embedded server, and can't go with `bucket`")
    endpoint = entry.get("endpoint") or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and (urlsplit(endpoint).scheme not in ("http", "https") or "@" in endpoint):
        raise UserError(f"storage {name!r}: the endpoint must be an http or https URL without credentials")
    prefix = "/".join([*filter(None, entry.get("prefix", "").split("/")), "loaderbench"])
    return {"region": None} | entry | {"prefix": prefix, "endpoint": endpoint and endpoint.rstrip("/")}
