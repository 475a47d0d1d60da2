"""Starting Snakemake on the workflow, from any folder."""

import ctypes
import io
import os
import re
import signal
import subprocess
import sys
from collections import deque
from contextlib import closing, redirect_stderr, suppress
from datetime import datetime
from pathlib import Path

from loaderbench.cli.display import Display
from loaderbench.cli.options import given, with_settings
from loaderbench.envs.bootstrap import path_with_conda
from loaderbench.errors import UserError
from loaderbench.host.writable import require_writable_folder
from loaderbench.interrupts import ending_signals
from loaderbench.locations import ACTIVE_PROFILE, SNAKEFILE, WORKFLOW
from loaderbench.schema.parts import Cluster
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import Json
from loaderbench.study.paths import expanded
from loaderbench.study.plan import Amendment, make_plan, read_settings
from loaderbench.study.yaml_files import read_yaml
from loaderbench.workflow.telling import LISTENER_VARIABLE, Message, heard

PR_SET_PDEATHSIG = 1
LOGS = Path(".snakemake", "log")
LAST_LINES = 100


def command(study: object, options: list[str], *first: str, **settings: object) -> list[str]:
    """`first` are targets and flags of our own. Of two equal options Snakemake takes the later, the user's."""
    profile = WORKFLOW / "profiles" / "default"
    own = ["--snakefile", str(SNAKEFILE), "--workflow-profile", str(profile), "--cores", "all"]
    if given(options, "--workflow-profile"):
        del own[2:4]
    options = with_settings(options, {"study": str(study), **settings})
    return [sys.executable, "-P", "-m", "snakemake", *first, *own, *options]


def require_working_folder() -> None:
    """Snakemake keeps its state in the current folder, even for a dry run."""
    for folder in (LOGS.parent, LOGS):
        require_writable_folder(folder)


def snakemake(study: object, options: list[str], *first: str, verbose: bool = False, **settings: object) -> int:
    """Shows the pipeline's own lines. Snakemake's go to a file, and are shown if nothing else explains a failure."""
    arguments = command(study, options, *first, **settings)
    log_path = LOGS / f"{datetime.now():%Y-%m-%dT%H%M%S.%f}.loaderbench.log"
    require_working_folder()
    LOGS.mkdir(parents=True, exist_ok=True)
    log = log_path.open("w", buffering=1, errors="backslashreplace")
    variables = os.environ | {LISTENER_VARIABLE: "1"}
    if not any(Path(option).name == ACTIVE_PROFILE.name for option in options):
        variables["PATH"] = path_with_conda(Path(sys.executable))
    process = subprocess.Popen(
        arguments,
        env=variables,
        stderr=subprocess.PIPE,
        text=True,
        errors="backslashreplace",
        preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    received, last_lines, explained = list[int](), deque[str](maxlen=LAST_LINES), False

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        # Snakemake would die of SIGHUP, and leave its cluster jobs queued.
        process.send_signal(signal.SIGINT if number == signal.SIGHUP else number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, *ending_signals())}
    with log, process, closing(Display(plain=verbose)) as display:
        for line in process.stderr or ():
            if message := heard(line):
                display.show(message)
                explained = explained or message.text.startswith(("loaderbench: ", "FAILED "))
                line = f"{message.plain()}\n" * bool(message.text)
            elif verbose:
                display.show(Message(line.rstrip("\n")))
            else:
                last_lines.append(line)
            with suppress(OSError):  # a full disk is for the jobs to report
                log.write(line)
    for number, handler in before.items():
        signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
    if process.returncode and not (verbose or explained):
        print(f"{_cause(''.join(last_lines))}\nSnakemake's log: {log_path}", file=sys.stderr)
    return process.returncode


def _cause(said: str) -> str:
    """Snakemake answers some mistakes in its options with a traceback, which stays in the log."""
    said = re.sub(r"(?m)^(?:Traceback .*|  File .*(?:\n    .*)*|Using .*profile .*|Config file .*)\n", "", said)
    return said.strip()


def plan_of(study: str | Path, options: list[str], amend: Amendment | None = None, **own: object) -> Plan:
    """The plan that Snakemake will make with these options. It raises what is wrong with the study."""
    return make_plan(*_configured(study, options, **own), Path.cwd(), amend)


def cluster_of(options: list[str]) -> Cluster | None:
    return read_settings(_configured("any", options)[0]).cluster if options else None


def results_dir_of(options: list[str]) -> Path:
    settings = _configured("any", options)[0] if options else {}
    return expanded(read_settings(settings).results_dir)


def _configured(study: str | Path, options: list[str], **own: object) -> tuple[Json, bool]:
    """The settings, and whether conda is used."""
    from loaderbench.workflow.private import parse_args, parse_config

    try:
        with redirect_stderr(said := io.StringIO()):  # it names the profiles
            _, arguments = parse_args(command(study, options, **own)[4:])
    except SystemExit:
        raise UserError(said.getvalue().strip().rpartition("\n")[2]) from None
    settings: Json = {}
    for file in arguments.configfile or ():
        settings |= read_yaml(Path(file))
    return settings | parse_config(arguments.config), bool(arguments.software_deployment_method)
