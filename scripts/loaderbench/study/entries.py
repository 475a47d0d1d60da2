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
from loaderkit.media.traits import TRAITS, about_for

MODES = ("detection", "filter", "ranks", "s3", "png", "raw")  # each is a column of `list`
ALL_MODES = (*MODES, "mjpeg", "images", "cpu")
MAY_DIFFER = ("rank", "workers", "ranks")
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

    def for_medium(self, medium: str) -> "Loader":
        if medium == "image" or self.about.refusal_of(medium):
            return self
        about = About(**about_for(vars(self.about), medium))
        return replace(self, about=about, env=with_medium(self.env, medium), options=about.options | self.options)

    def set_up(self, to_resume: bool, exported: bool) -> "Loader":
        """With the options that those need, so that what is timed is what resumes, and what is trained with."""
        needed = (self.about.resume_options if to_resume else {}) | (self.about.export_options if exported else {})
        return replace(self, options=needed | self.options)

    def options_for(self, recipe: str) -> Json:
        of_recipe = {"tuned": self.about.tuned_options, "nvjpeg": self.about.nvjpeg_options or {"decoder": "nvjpeg"}}
        return of_recipe.get(recipe, {}) | self.options


def all_loaders() -> list[str]:
    return sorted(shipped_adapters())


def shipped_loaders(medium: str = "image") -> list[str]:
    return [name for name in all_loaders() if not _read_about(shipped_adapters()[name]).refusal_of(medium)]


def resolve_loader(name: str, entries: dict[str, LoaderEntry]) -> Loader:
    shipped = all_loaders()
    if name not in (*shipped, *entries):
        raise UserError(unknown("loader", name, (*shipped, *entries)))
    entry = entries.get(name, LoaderEntry(name))
    if entry.adapter not in shipped and not entry.adapter.endswith(".py"):
        raise UserError(unknown("adapter", entry.adapter, shipped))
    adapter = shipped_adapters()[entry.adapter] if entry.adapter in shipped else Path(entry.adapter)
    if not adapter.is_file():
        raise UserError(missing_path("file", adapter))
    about = _read_about(adapter)
    usual_env = (about.env or entry.adapter) if entry.adapter in shipped else "pytorch"
    if not (env := Path(entry.env or ENVS / f"{usual_env}.yaml")).is_file():
        raise UserError(missing_path("file", env))
    if env.suffix not in (".yaml", ".yml"):
        raise UserError(f"{env}: an env file's name must end in .yaml")
    if entry.version:
        env = with_version(env, about.packages, entry.version)
    return Loader(name, adapter, env, entry.options, about, env.parent == ENVS)


def require_adapter(loader: Loader) -> None:
    for function in sorted({"read", "read" if loader.format == "files" else "write"} - defined_names(loader.adapter)):
        raise UserError(f"{loader.adapter} defines no function `{function}`")


def _read_about(adapter: Path) -> About:
    """An adapter's ABOUT, read without running it, as its library isn't installed here."""
    try:
        literal: Any = constant(adapter, "ABOUT")
        about, defaults = (
            {key: value for key, value in dict(literal or {}).items() if (key, value) != ("format", None)},
            vars(About()),
        )
    except (TypeError, ValueError):
        raise UserError(f"{adapter}: ABOUT must be a dictionary of plain values") from None
    for key, value in about.items():
        if key not in defaults:
            raise UserError(f"{adapter}: ABOUT: {unknown('key', key, defaults)}")
        if not isinstance(value, kind := type(defaults[key])):
            raise UserError(f"{adapter}: ABOUT: {key!r} must be a {kind.__name__}")
    for mode in about.get("unsupported", {}).keys() - set(ALL_MODES):
        raise UserError(f"{adapter}: ABOUT: unsupported: {unknown('mode', mode, ALL_MODES)}")
    for what in (what for what in about.get("resumes_with_other", []) if what not in MAY_DIFFER):
        raise UserError(f"{adapter}: ABOUT: resumes_with_other: {unknown('value', what, MAY_DIFFER)}")
    for medium, own in about.get("media", {}).items():
        if medium not in (others := [name for name in TRAITS if name != "image"]):
            raise UserError(f"{adapter}: ABOUT: media: {unknown('medium', medium, others)}")
        if not (isinstance(own, dict) and all(isinstance(own[key], type(defaults.get(key))) for key in own)):
            raise UserError(f"{adapter}: ABOUT: media: {medium!r} must be a dictionary of ABOUT's own keys, or {{}}")
    if about.get("tuned_api") and not about.get("tuned"):
        raise UserError(f"{adapter}: ABOUT has 'tuned_api' but no 'tuned', so it has no tuned recipe")
    return About(**about)


def resolve_storage(name: str, entries: dict[str, Json]) -> Storage | None:
    """None for the local disk, which is also where `source` keeps the stores of loaders that need one."""
    storages = SHIPPED_STORAGES | entries
    if name == "local" or (name == AS_IS and name not in storages):
        return None
    if name not in storages:
        raise UserError(unknown("storage", name, ["local", AS_IS, *storages]))
    entry = storages[name]
    if "bucket" not in entry:
        if stray := entry.keys() - {"rtt_ms", "bandwidth_mb_s"}:
            raise UserError(f"storage {name!r} has `{min(stray)}` but no `bucket`")
        return Storage(**entry)
    if stray := entry.keys() & {"rtt_ms", "bandwidth_mb_s"}:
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
