"""Writes a corpus of distinct real documents for media.py: ./run python benchmarks/documentation_corpus.py FOLDER

They are the sources of Linux's and Python's manuals. On Debian, `apt-get install linux-doc python3-doc` installs those.
"""

import argparse
import gzip
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MANUALS = Path("/usr/share/doc")
SOURCES = {"linux-doc": "linux-doc-*/Documentation/**/*.gz", "python3-doc": "python3.*/html/_sources/**/*.txt"}


def documents_of(package: str) -> Iterator[str]:
    files = sorted(MANUALS.glob(SOURCES[package]))
    if not files:
        sys.exit(f"{MANUALS} has no {SOURCES[package]}; run `apt-get install {package}`")
    for file in files:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        with suppress(UnicodeDecodeError):  # a few are pictures
            yield content.decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    distinct = dict.fromkeys(text for package in SOURCES for text in documents_of(package) if text.strip())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manuals.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in distinct))
    print(f"{len(distinct):,} documents, of {sum(len(text.encode()) for text in distinct) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
