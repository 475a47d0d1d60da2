"""Starting Snakemake on the workflow, from any folder."""

import ctypes
import io
import os
import re
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from loaderbench.cli.display import Display
from loaderbench.cli.options import given, with_settings
from loaderbench.envs.bootstrap import path_with_conda
from loaderbench.errors import UserError
from loaderbench.host.writable import require_writable_folder
from loaderbench.interrupts import ending_signals
from loaderbench.locations import ACTIVE_PROFILE, SNAKEFILE, WORKFLOW
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import Json
from loaderbench.study.plan import make_plan
from loaderbench.study.yaml_files import read_yaml
from loaderbench.workflow.conda_answers import remembering_conda
from loaderbench.workflow.telling import LISTENER_VARIABLE, Message, heard

SNAKEMAKE = (sys.executable, "-P", "-m", "snakemake")
ON_THIS_MACHINE = ("--executor", "local", "--retries", "0")
# The weights are in other libraries' caches, which may have been emptied, so their jobs always run again.
FETCH = ("fetch", "--forcerun", "fetch_weights")
PR_SET_PDEATHSIG = 1
LOGS = Path(".snakemake", "log")
LAST_LINES = 100


def command(study: object, options: list[str], *first: str, **settings: object) -> list[str]:
    """Returns Snakemake's command line. `first` are targets and flags of our own, and `settings` go into --config.

    The user's options come last, as Snakemake takes the later of two equal ones.
    """
    ours = ["--snakefile", str(SNAKEFILE), "--cores", "all"]
    if not given(options, "--workflow-profile"):
        ours += ["--workflow-profile", str(WORKFLOW / "profiles" / "default")]
    return [*SNAKEMAKE, *first, *ours, *with_settings(options, {"study": str(study), **settings})]


def require_working_folder() -> None:
    """Raises if Snakemake can't keep its state in the current folder, which it does even for a dry run."""
    for folder in (LOGS.parent, LOGS):
        require_writable_folder(folder)


def snakemake(study: object, options: list[str], *first: str, verbose: bool = False, **settings: object) -> int:
    """Runs Snakemake on a study, and returns its exit status."""
    return run_command(command(study, options, *first, **settings), verbose)


def run_command(
    arguments: list[str],
    verbose: bool,
    listen: Callable[[Message], Message] | None = None,
    conda_answers: Path | None = None,
) -> int:
    """Runs a Snakemake command line, shows the pipeline's own messages, and returns the exit status.

    `listen` gets each message first, and returns the message to show. Snakemake's own lines go to a log file, and are
    shown only if nothing else explains a failure. `conda_answers` is a folder that caches the output of `conda info`
    and `conda config` from one start to the next.
    """
    require_working_folder()
    LOGS.mkdir(parents=True, exist_ok=True)
    log_path = LOGS / f"{datetime.now():%Y-%m-%dT%H%M%S.%f}.loaderbench.log"
    last_lines = deque[str](maxlen=LAST_LINES)
    is_explained = verbose
    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("w", buffering=1, errors="backslashreplace"))
        process = stack.enter_context(_start(arguments, conda_answers))
        display = stack.enter_context(closing(Display(plain=verbose)))
        signals = stack.enter_context(_passing_signals_to(process))
        for line in process.stderr or ():
            message = heard(line)
            if message:
                message = listen(message) if listen else message
                if not message.envs:
                    display.show(message)
                is_explained = is_explained or message.text.startswith(("loaderbench: ", "FAILED "))
                line = f"{message.plain()}\n" if message.text else ""
            elif verbose:
                display.show(Message(line.rstrip("\n")))
            else:
                last_lines.append(line)
            with suppress(OSError):  # a full disk is for the jobs to report
                log.write(line)
        process.wait()
    if signals:
        raise KeyboardInterrupt
    if process.returncode and not is_explained:
        print(f"{_cause(''.join(last_lines))}\nSnakemake's log: {log_path}", file=sys.stderr)
    return process.returncode


def _start(arguments: list[str], conda_answers: Path | None) -> subprocess.Popen[str]:
    """Starts Snakemake so that it ends when this process does, even by SIGKILL."""
    variables = os.environ | {LISTENER_VARIABLE: "1"}
    if not any(Path(argument).name == ACTIVE_PROFILE.name for argument in arguments):
        variables["PATH"] = path_with_conda(Path(sys.executable))
        if conda_answers:
            variables["PATH"] = remembering_conda(variables["PATH"], conda_answers)
    return subprocess.Popen(
        arguments,
        env=variables,
        stderr=subprocess.PIPE,
        text=True,
        errors="backslashreplace",
        preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    )


@contextmanager
def _passing_signals_to(process: subprocess.Popen[str]) -> Iterator[list[int]]:
    """Within the block, Ctrl-C and the signals that ask us to end go to Snakemake, and into the list."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        # Snakemake would die of SIGHUP, and leave its cluster jobs queued.
        process.send_signal(signal.SIGINT if number == signal.SIGHUP else number)

    handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, *ending_signals())}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _cause(said: str) -> str:
    """Returns Snakemake's last lines without any traceback. Snakemake prints one for some mistakes in its options."""
    said = re.sub(r"(?m)^(?:Traceback .*|  File .*(?:\n    .*)*|Using .*profile .*|Config file .*)\n", "", said)
    return said.strip()


@dataclass(frozen=True)
class Configured:
    """What Snakemake will make of some options."""

    config: Json
    use_conda: bool


def configured(study: object, options: list[str], **settings: object) -> Configured:
    """Reads the options as Snakemake will, with its profiles and config files."""
    from loaderbench.workflow.private import parse_args, parse_config  # here, as it takes a second

    said = io.StringIO()
    try:
        with redirect_stderr(said):  # the parser prints which profiles it uses
            _, arguments = parse_args(command(study, options, **settings)[len(SNAKEMAKE) :])
    except SystemExit:
        raise UserError(said.getvalue().strip().rpartition("\n")[2]) from None
    config: Json = {}
    for file in arguments.configfile or ():
        config |= read_yaml(Path(file))
    return Configured(config | parse_config(arguments.config), use_conda=bool(arguments.software_deployment_method))


def plan_of(study: str | Path, options: list[str], **settings: object) -> Plan:
    """Returns the plan that Snakemake will make with these options. It raises what is wrong with the study."""
    setup = configured(study, options, **settings)
    return make_plan(setup.config, setup.use_conda, Path.cwd())
