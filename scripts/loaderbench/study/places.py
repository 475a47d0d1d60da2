"""Where each job's files go: paths that a person can read and type, which end in the job's digest."""

import re
import unicodedata
from functools import cache
from pathlib import Path

from loaderbench.schema.jobs import Job

WORD, DIGEST = r"\w[\w.-]*", "[0-9a-f]{14}"
LONGEST_WORD = 100


@cache
def word(text: str) -> str:
    """Safe in a path and in a command."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "-", plain)[:LONGEST_WORD].strip(".-") or "unnamed"


def existing(kind: type[Job], folder: Path) -> dict[Path, dict[str, str]]:
    """Each file or folder in there that has a digest in its name, with its wildcards."""
    pattern = kind.pattern.removesuffix("/r{repeat}")
    glob = re.sub(r"{\w+}", "*", pattern)
    named = re.sub(r"{(\w+)}", lambda name: f"(?P<{name[1]}>{DIGEST if name[1] == 'digest' else WORD})", pattern)
    matches = {path: re.fullmatch(rf"{named}(\.json)?", str(path.relative_to(folder))) for path in folder.glob(glob)}
    return {path: found.groupdict() for path, found in matches.items() if found}


class Places:
    def __init__(self, data_dir: str, results_dir: str) -> None:
        self.data_dir, self.results_dir = data_dir, results_dir
        self._by_digest: dict[type[Job], dict[str, dict[str, str]]] = {}

    def assign(self, job: Job, digest: str, names: dict[str, str]) -> None:
        """What was made under other names stays where it is, so that renaming a dataset reruns nothing."""
        kind = type(job)
        folder = f"{self.data_dir if job.owns_folder else f'{self.results_dir}/records'}/{job.folder_name}"
        if not job.pattern:  # there is one such job, and its study places it
            return
        if kind not in self._by_digest:
            self._by_digest[kind] = {each["digest"]: each for _, each in sorted(existing(kind, Path(folder)).items())}
        own = {name: word(text) for name, text in names.items()} | {"digest": digest}
        job.wildcards = own | self._by_digest[kind].setdefault(
            digest, {key: own[key] for key in own.keys() - {"repeat"}}
        )
        place = job.pattern.format_map(job.wildcards)
        job.output = f"{folder}/{place}{'/record' if job.owns_folder else ''}.json"
        job.log = f"{self.results_dir}/logs/{job.stage}/{place}.log"
