"""Watch your training script as it is: where its time goes, whether its data is right, and what would help."""

import json
import re
import signal
import tempfile
import time
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from loaderbench.cli import reading
from loaderbench.cli.quantities import seconds
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.profile.analysis.advise_command import add_advise_commands
from loaderbench.profile.cure.patch import patch_beside, remove_earlier_patch, write_patch
from loaderbench.profile.cure.plan import make_plan
from loaderbench.profile.cure.verification import Verifier
from loaderbench.profile.failures import noting_failure
from loaderbench.profile.output.page import render_page
from loaderbench.profile.output.text import format_profile
from loaderbench.profile.session import Options, Session
from loaderbench.schema.serial import to_json

PAGE = Path("results/profile/report.html")
FAULT_STATUS = 3
# The default of --wait.
WAIT_IN_BUDGETS = 5
SHORTEST_WAIT_S = 30


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    budget = "how long to watch, from the first batch; trying changes takes about as long again; default: 1m"
    parser.add_argument("--budget", type=seconds, default="1m", metavar="1m", help=budget)
    wait = f"how long the script may take to its first batch; default: {WAIT_IN_BUDGETS} budgets, or {SHORTEST_WAIT_S}s"
    parser.add_argument("--wait", type=seconds, metavar="5m", help=wait)
    parser.add_argument("--watch-only", action="store_true", help="try no changes: only the script reads its Dataset")
    verify = (
        "run the script a second time, with the change and in a copy of the project, and compare speed and losses; "
        "what it writes outside the project is written twice"
    )
    parser.add_argument("--verify", action="store_true", help=verify)
    parser.add_argument("--strict", action="store_true", help=f"exit with {FAULT_STATUS} if a fault is found")
    function = "for a script with no DataLoader: the function that returns a batch, as NAME or MODULE:NAME"
    parser.add_argument("--batch-function", type=function_name, metavar="NAME", help=function)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the profile here too")
    parser.add_argument("--page", type=Path, default=PAGE, metavar="FILE", help=f"default: {PAGE}")
    parser.add_argument("--no-samples", action="store_true", help="show no sample of your data on the page")
    parser.add_argument("words", nargs=REMAINDER, metavar="COMMAND", help="as you run it, such as python train.py")


def function_name(text: str) -> str:
    """Checks the value of --batch-function."""
    if not re.fullmatch(r"([\w.]+:)?(\w+\.)?\w+", text):
        raise ArgumentTypeError(f"{text!r} is not a name such as get_batch, Loader.next_batch or data:get_batch")
    return text


def main(arguments: Namespace) -> int:
    command = arguments.words
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise UserError("give the command to watch, as in: loaderbench profile -- python train.py")
    if not arguments.budget:
        raise UserError("--budget must be more than 0")
    if arguments.verify and arguments.watch_only:
        raise UserError("--verify needs a change to run with, and --watch-only tries none; leave one of them out")
    if arguments.json:
        reading.require_writable(arguments.json)
    reading.require_makeable(arguments.page, "--page")
    options = Options(
        budget_s=arguments.budget,
        wait_s=arguments.wait or max(WAIT_IN_BUDGETS * arguments.budget, SHORTEST_WAIT_S),
        tries_changes=not arguments.watch_only,
        batch_function=arguments.batch_function,
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    patch = patch_beside(arguments.page)
    with _temporary_folder() as folder, _temporary_folder() as second_folder:
        verifier = _prepare_to_verify(command, Path(folder), Path(second_folder)) if arguments.verify else None
        began = time.time()
        session = Session(command, Path(folder), options)
        remove_earlier_patch(patch)
        profile = session.run()
        with noting_failure(profile.notes, "Naming the `advise` command"):
            add_advise_commands(session.conclusions.loaders, session.conclusions.profiles, arguments.page.parent)
        plan = make_plan(session.conclusions.loaders, session.conclusions.profiles, began)
        write_patch(plan, patch, profile)
        if verifier:
            profile.verification = verifier.verify(profile, plan, options)
    page = render_page(profile, session.conclusions, shows_samples=not arguments.no_samples)  # it may add a note
    _show(format_profile(profile))
    if arguments.json:
        write_atomically(arguments.json, json.dumps(profile, default=to_json, indent=2, allow_nan=False) + "\n")
    if profile.loaders:
        write_atomically(arguments.page, page.html)
        _show(f"The page{', which holds samples of your data' if page.has_samples else ''}: {arguments.page}")
    if arguments.strict and any(loader.findings for loader in profile.loaders):
        return FAULT_STATUS
    return profile.exit_status


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="loaderbench-", ignore_cleanup_errors=True)


def _prepare_to_verify(command: list[str], folder: Path, second_folder: Path) -> Verifier:
    try:
        return Verifier(command, folder, second_folder)
    except OSError as error:
        raise UserError(f"--verify cannot copy the project to {second_folder}: {error}; set TMPDIR") from None


def _show(text: str) -> None:
    with suppress(OSError):  # the terminal may have been closed, and the files are still wanted
        print(f"\n{text}", flush=True)
