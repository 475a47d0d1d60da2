"""Starting Snakemake on the workflow, from any folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

from loaderbench.bootstrap import path_with_conda
from loaderbench.model.plan import Plan
from loaderbench.model.serial import Json
from loaderbench.planning.layout import SNAKEFILE, WORKFLOW
from loaderbench.planning.plan import Amendment, make_plan
from loaderbench.planning.study import read_yaml


def command(study: object, options: list[str], *first: str) -> list[str]:
    """`first` are targets and flags of our own. Of two equal options Snakemake takes the later, the user's."""
    profile = WORKFLOW / "profiles" / "default"
    own = ["--snakefile", str(SNAKEFILE), "--workflow-profile", str(profile), "--cores", "all"]
    if given(options, "--workflow-profile"):
        del own[2:4]
    options = [part for option in options for part in (option.split("=", 1) if "--config=" in option else [option])]
    at = next((place for place, option in enumerate(options) if option in ("--config", "-C")), len(options))
    settings = ["--config", f"study={json.dumps(str(study), ensure_ascii=False)}"]
    return [sys.executable, "-P", "-m", "snakemake", *first, *own, *options[:at], *settings, *options[at + 1 :]]


def given(options: list[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def variables() -> dict[str, str]:
    return os.environ | {"PATH": path_with_conda(Path(sys.executable))}


def snakemake(study: object, options: list[str], *first: str) -> int:
    with subprocess.Popen(command(study, options, *first), env=variables()) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:  # it got the signal too, and is stopping its jobs
            process.wait()
            raise


def plan_of(study: Path, options: list[str], amend: Amendment | None = None) -> Plan:
    """The plan that Snakemake will make with these options. It raises what is wrong with the study."""
    from snakemake.cli import parse_args, parse_config

    _, arguments = parse_args(command(study, options)[4:])
    settings: Json = {}
    for file in arguments.configfile or ():
        settings |= read_yaml(Path(file))
    use_conda = bool(arguments.software_deployment_method)
    return make_plan(settings | parse_config(arguments.config), use_conda, Path.cwd(), amend)
