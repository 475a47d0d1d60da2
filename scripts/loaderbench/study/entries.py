"""Resolving the names in a grid: loaders and storages."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from loaderbench.envs.environments import with_medium, with_version
from loaderbench.errors import UserError, unknown
from loaderbench.locations import ENVS, library_name, shipped_adapters
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.parts import About, Storage
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import LoaderEntry
from loaderbench.study.own_code import constant, defined_names
from loaderbench.study.paths import missing_path
from loaderkit.media.traits import TRAITS, USUAL_MEDIUM, about_for

# The features that an adapter's ABOUT can list as `unsupported`. Those in MODES are also columns of `loaderbench list`.
MODES = ("detection", "filter", "ranks", "s3", "png", "raw")
ALL_MODES = (*MODES, "mjpeg", "images", "cpu")
# What an adapter can declare may change between saving its state and resuming.
MAY_DIFFER = ("rank", "workers", "ranks")
LINK_KEYS = {"rtt_ms", "bandwidth_mb_s"}  # of the emulated link to the embedded server
SHIPPED_STORAGES: dict[str, Json] = {
    "s3": {},
    "lan": {"rtt_ms": 1, "bandwidth_mb_s": 125},
    "wan": {"rtt_ms": 30, "bandwidth_mb_s": 25},
}


@dataclass(frozen=True)
class Loader:
    """A loader of a study: its adapter, its env file and its options."""

    name: str
    adapter: Path
    env: Path
    options: Json
    about: About
    shipped_env: bool = False

    @property
    def library(self) -> str:
        """The name of its adapter's module, which several loaders of a study may share."""
        return library_name(self.adapter)

    @property
    def format(self) -> str:
        """The name of the store that it reads."""
        return self.about.format or self.library

    @property
    def node_starter(self) -> Path:
        """The file that starts its library on each node of a cell with loading nodes, if its ABOUT names one."""
        return self.adapter.parent / self.about.loading_nodes

    def for_medium(self, medium: str) -> "Loader":
        """Returns the loader with the settings and the env that its ABOUT gives for this medium, if it gives any."""
        if medium not in self.about.media:
            return self
        about = About(**about_for(vars(self.about), medium))
        return replace(self, about=about, env=with_medium(self.env, medium), options=about.options | self.options)

    def set_up(self, to_resume: bool, exported: bool) -> "Loader":
        """Returns the loader with the options that resuming or an export needs, so that it is timed with them."""
        needed: Json = {}
        if to_resume:
            needed |= self.about.resume_options
        if exported:
            needed |= self.about.export_options
        return replace(self, options=needed | self.options)

    def options_for(self, recipe: str) -> Json:
        """Returns the recipe's options, with the study's own on top."""
        of_recipe = {"tuned": self.about.tuned_options, "nvjpeg": self.about.nvjpeg_options}
        return of_recipe.get(recipe, {}) | self.options


def all_loaders() -> list[str]:
    """Returns the names of the shipped loaders."""
    return sorted(shipped_adapters())


def shipped_loaders(medium: str = USUAL_MEDIUM) -> list[str]:
    """Returns the names of the shipped loaders that read this medium."""
    return sorted(name for name, adapter in shipped_adapters().items() if not _read_about(adapter).refusal_of(medium))


def resolve_loader(name: str, entries: dict[str, LoaderEntry]) -> Loader:
    """Returns what a grid's `loader` stands for: one of the study's `entries`, or a shipped loader."""
    shipped = all_loaders()
    if name not in (*shipped, *entries):
        raise UserError(unknown("loader", name, (*shipped, *entries)))
    entry = entries.get(name, LoaderEntry(name))
    is_shipped = entry.adapter in shipped
    if not is_shipped and not entry.adapter.endswith(".py"):
        raise UserError(unknown("adapter", entry.adapter, shipped))
    adapter = shipped_adapters()[entry.adapter] if is_shipped else Path(entry.adapter)
    if not adapter.is_file():
        raise UserError(missing_path("file", adapter))
    about = _read_about(adapter)
    if about.loading_nodes:
        _require_node_starter(adapter, about.loading_nodes)

    usual_env = (about.env or entry.adapter) if is_shipped else "pytorch"
    env = Path(entry.env) if entry.env else ENVS / f"{usual_env}.yaml"
    if not env.is_file():
        raise UserError(missing_path("file", env))
    if env.suffix not in (".yaml", ".yml"):
        raise UserError(f"{env}: an env file's name must end in .yaml")
    if entry.version:
        env = with_version(env, about.packages, entry.version)
    return Loader(name, adapter=adapter, env=env, options=entry.options, about=about, shipped_env=env.parent == ENVS)


def require_adapter(loader: Loader) -> None:
    """Raises unless the adapter defines `read`, and `write` if it has a format of its own."""
    functions = ["read"] if loader.format == "files" else ["read", "write"]
    defined = defined_names(loader.adapter)
    for function in functions:
        if function not in defined:
            raise UserError(f"{loader.adapter} defines no function `{function}`")


def _require_node_starter(adapter: Path, name: str) -> None:
    starter = adapter.parent / name
    if not starter.is_file():
        raise UserError(f"{adapter}: ABOUT: 'loading_nodes': {missing_path('file', starter)}")
    if "start" not in defined_names(starter):
        raise UserError(f"{starter} defines no function `start`")


def _read_about(adapter: Path) -> About:
    """Returns an adapter's ABOUT. The file is read and not run, as its library isn't installed here."""
    try:
        literal: Any = constant(adapter, "ABOUT")
        keys = dict(literal or {})
    except (TypeError, ValueError):
        raise UserError(f"{adapter}: ABOUT must be a dictionary of plain values") from None
    if keys.get("format", "") is None:
        del keys["format"]
    fault = _fault_of_about(keys)
    if fault:
        raise UserError(f"{adapter}: ABOUT: {fault}")
    if keys.get("tuned_api") and not keys.get("tuned"):
        raise UserError(f"{adapter}: ABOUT has 'tuned_api' but no 'tuned', so it has no tuned recipe")
    return About(**keys)


def _fault_of_about(keys: Json) -> str | None:
    """Returns the first key or value of an ABOUT that is not known or has the wrong type."""
    types = {key: type(default) for key, default in vars(About()).items()}
    for key, value in keys.items():
        if key not in types:
            return unknown("key", key, types)
        if not isinstance(value, types[key]):
            return f"{key!r} must be a {types[key].__name__}"
    for mode in keys.get("unsupported", {}):
        if mode not in ALL_MODES:
            return f"unsupported: {unknown('mode', mode, ALL_MODES)}"
    for difference in keys.get("resumes_with_other", []):
        if difference not in MAY_DIFFER:
            return f"resumes_with_other: {unknown('value', difference, MAY_DIFFER)}"
    further_media = [medium for medium in TRAITS if medium != USUAL_MEDIUM]
    for medium, overrides in keys.get("media", {}).items():
        if medium not in further_media:
            return f"media: {unknown('medium', medium, further_media)}"
        if not (
            isinstance(overrides, dict) and all(isinstance(overrides[key], types.get(key, ())) for key in overrides)
        ):
            return f"media: {medium!r} must be a dictionary of ABOUT's own keys, or {{}}"
    return None


def resolve_storage(name: str, entries: dict[str, Json]) -> Storage | None:
    """Returns the storage that a name in a grid stands for, or None for the local disk.

    The storage `source` also gives None, because a loader that can't read the user's files directly gets a local store.
    """
    storages = SHIPPED_STORAGES | entries
    if name == "local" or (name == AS_IS and name not in storages):
        return None
    if name not in storages:
        raise UserError(unknown("storage", name, ["local", AS_IS, *storages]))
    entry = storages[name]
    if "bucket" not in entry:
        stray = entry.keys() - LINK_KEYS
        if stray:
            raise UserError(f"storage {name!r} has `{min(stray)}` but no `bucket`")
        return Storage(**entry)
    stray = entry.keys() & LINK_KEYS
    if stray:
        raise UserError(f"storage {name!r}: `{min(stray)}` shapes the embedded server, and can't go with `bucket`")
    endpoint = entry.get("endpoint") or _endpoint_in_variables()
    if endpoint and (urlsplit(endpoint).scheme not in ("http", "https") or "@" in endpoint):
        raise UserError(f"storage {name!r}: the endpoint must be an http or https URL without credentials")
    prefix = "/".join([*filter(None, entry.get("prefix", "").split("/")), "loaderbench"])
    return from_json(Storage, entry | {"prefix": prefix, "endpoint": endpoint and endpoint.rstrip("/")})


def _endpoint_in_variables() -> str | None:
    if os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "").lower() == "true":
        return None
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
