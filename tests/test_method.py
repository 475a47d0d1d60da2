"""Which changes of code count as changes of what it does."""

import ast

import pytest

from loaderbench.study.syntax import needed_by
from loaderkit.dataset.fingerprint import essence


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
