"""Where each job's files go: paths that a person can read and type, which end in the job's digest."""

import re
import unicodedata
from functools import cache
from pathlib import Path

from loaderbench.schema.jobs import Job

WORD = r"\w[\w.-]*"
DIGEST = "[0-9a-f]{14}"
LONGEST_WORD = 100

Wildcards = dict[str, str]


@cache
def word(text: str) -> str:
    """Returns the text in a form that is safe in a path and in a command."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "-", plain)[:LONGEST_WORD].strip(".-") or "unnamed"


def _existing(kind: type[Job], folder: Path) -> dict[str, Wildcards]:
    """Returns the wildcards of each output of this kind that lies in the folder, by its digest."""

    def as_group(wildcard: re.Match[str]) -> str:
        name = wildcard[1]
        return f"(?P<{name}>{DIGEST if name == 'digest' else WORD})"

    pattern = kind.pattern.removesuffix("/r{repeat}")
    expression = re.sub(r"{(\w+)}", as_group, pattern) + r"(\.json)?"
    by_digest = {}
    for path in sorted(folder.glob(re.sub(r"{\w+}", "*", pattern))):
        match = re.fullmatch(expression, str(path.relative_to(folder)))
        if match:
            by_digest[match["digest"]] = match.groupdict()
    return by_digest


class Places:
    """Gives jobs their paths.

    If an output with the same digest exists under other names, the job takes that path. So renaming a dataset or a
    loader reruns nothing.
    """

    def __init__(self, data_dir: str, results_dir: str) -> None:
        self.data_dir = data_dir
        self.results_dir = results_dir
        self._taken: dict[type[Job], dict[str, Wildcards]] = {}

    def assign(self, job: Job, digest: str, names: Wildcards) -> None:
        """Sets the job's wildcards, its output and its log."""
        if not job.pattern:  # a study has only one job of this kind, and the planner sets its paths
            return
        parent = self.data_dir if job.owns_folder else f"{self.results_dir}/records"
        folder = f"{parent}/{job.folder_name}"
        kind = type(job)
        if kind not in self._taken:
            self._taken[kind] = _existing(kind, Path(folder))

        wildcards = {name: word(text) for name, text in names.items()} | {"digest": digest}
        of_all_repeats = {name: value for name, value in wildcards.items() if name != "repeat"}
        job.wildcards = wildcards | self._taken[kind].setdefault(digest, of_all_repeats)
        place = job.pattern.format_map(job.wildcards)
        job.output = f"{folder}/{place}/record.json" if job.owns_folder else f"{folder}/{place}.json"
        job.log = f"{self.results_dir}/logs/{job.stage}/{place}.log"
