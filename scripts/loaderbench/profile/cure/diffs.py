"""Writing changed files as a diff that `git apply` takes."""

import difflib
import io
import os
import re
from pathlib import Path
from typing import NamedTuple

CONTEXT_LINES = 1  # `git apply` needs some, and any line of the user's may hold a credential
NO_NEWLINE = b"\n\\ No newline at end of file\n"
NEEDS_QUOTING = re.compile(rb'["\\\x00-\x1f]')
ADDRESS_PASSWORD = r"""(?<=://)[^/@\s"']+(?=@)"""
ADDRESS_QUERY = r"""(?<=\?)[\w.-]+=[^\s"']+"""
NAMED_SECRET = r"""(?P<name>(?:token|secret|password|key)\w*["']?\s*[=:]\s*["'])[^"']+"""
SECRETS = re.compile(f"{ADDRESS_PASSWORD}|{ADDRESS_QUERY}|{NAMED_SECRET}", re.IGNORECASE)


class ChangedFile(NamedTuple):
    path: Path
    before: bytes
    after: bytes
    encoding: str


def unified_diff(files: list[ChangedFile], folder: Path) -> bytes:
    """Returns the diff, to be applied in `folder`.

    It has no `diff --git` lines. With those, git takes paths to start at the repository's top, and in a subfolder it
    silently skips them.
    """
    diff = b""
    for file in files:
        name = os.fsencode(file.path.relative_to(folder))
        diff += b"--- %b\n+++ %b\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))
        for line in _hunks(file, CONTEXT_LINES):
            diff += line if line.endswith(b"\n") else line + NO_NEWLINE
    return diff


def changed_lines(files: list[ChangedFile], folder: Path) -> list[str]:
    """Returns each file's name and its changed lines for showing, with what looks like a credential left out."""
    lines = []
    for file in files:
        lines.append(str(file.path.relative_to(folder)))
        for line in _hunks(file, context=0):
            if not line.startswith(b"@@"):
                text = line.decode(file.encoding, "replace").replace("\ufeff", "").rstrip()
                lines.append(SECRETS.sub(lambda match: f"{match['name'] or ''}…", text))
    return lines


def _hunks(file: ChangedFile, context: int) -> list[bytes]:
    before = io.BytesIO(file.before).readlines()  # which, like git, ends a line only at \n
    after = io.BytesIO(file.after).readlines()
    _, _, *lines = difflib.diff_bytes(difflib.unified_diff, before, after, n=context)
    return lines


def _quoted(name: bytes) -> bytes:
    if NEEDS_QUOTING.search(name):
        return b'"%b"' % NEEDS_QUOTING.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name
