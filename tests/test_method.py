"""Measuring code changes only with a decision on whether the results that it made still hold."""

import ast
import json
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from loaderbench.planning.identity import file_digest, is_method, with_imports
from loaderbench.planning.layout import PACKAGE
from loaderbench.planning.syntax import needed_by
from loaderbench.portable.fingerprint import essence

DECIDED = Path(__file__).with_name("method.json")
STAGES = ("download", "dataset", "convert", "upload", "audit", "resume", "measure", "ceiling")
FOLDERS = (
    "audits",
    "ceilings",
    "consumers",
    "loaders",
    "measuring",
    "media",
    "portable",
    "resuming",
    "sources",
    "storage",
    "toolkit",
)
DECIDE = """These files have changed. If that can change a result, raise its version in planning/method.py.
Either way, then record the decision: ./run python tests/test_method.py"""


def measuring_code():
    files = [PACKAGE / "job.py", PACKAGE / "planning" / "jobs.py", *(PACKAGE / f"stages/{name}.py" for name in STAGES)]
    found = {*files, *with_imports(*files[2:], *(path for name in FOLDERS for path in PACKAGE.glob(f"{name}/*.py")))}
    return {str(path.relative_to(PACKAGE)): file_digest(path) for path in sorted(found) if is_method(path)}


def test_every_change_to_measuring_code_has_been_decided_on():
    now, decided = measuring_code(), json.loads(DECIDED.read_text())
    assert "measuring/window.py" in now
    assert sorted({name for name, _ in now.items() ^ decided.items()}) == [], DECIDE


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("def f(a):\n    'Doc.'\n    return (a +\n 1)  # why", "def f(a,):\n  return a + 1", True),
        ("x = u'a' 'b'; y = 0x10", 'x = "ab"\ny = 16', True),
        ("class A:\n    'Doc.'", "class A: pass", True),
        ("x = 1", "x = 1.0", False),
        ("x = 1", "x = True", False),
        ("x = None", "x = []", False),
        ("x = 'a # b'", "x = 'a # c'", False),
        ("x[1:]", "x[:1]", False),
        ("f = {**a, b: c}", "f = {b: a, **c}", False),
        ("if a:\n  b()\nc()", "if a:\n  b()\n  c()", False),
    ],
)
def test_only_what_can_change_behaviour_counts(one, other, same):
    assert (essence(ast.parse(one)) == essence(ast.parse(other))) == same


def test_a_writer_needs_what_it_leads_to_and_whatever_has_an_effect():
    needed = ["import a", "SIZE = 1", "a.level = 2", "made = a.make()", "def pack(): SIZE", "def write(): pack()"]
    module = ast.parse("\n".join(["OTHER = 2", *needed, "def build(): OTHER, pack()", "class Reader: ..."]))
    assert essence(needed_by("write", module)) == essence(ast.parse("\n".join(needed)).body)


if __name__ == "__main__":
    DECIDED.write_text(json.dumps(measuring_code(), indent=2) + "\n")
